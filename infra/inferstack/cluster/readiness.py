"""The resource that makes `up` wait. Pulumi's own waiting passes on a stale `Ready` and cannot fail early."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pulumi
from pulumi import dynamic

from inferstack.cluster.access import find_access
from inferstack.cluster.client import Cluster
from inferstack.cluster.target import ClusterTarget
from inferstack.cluster.waiting import Watch, wait
from inferstack.resources.dynamic import Properties

if TYPE_CHECKING:
    from inferstack.cluster.connection import Connection, Object

_COMPARED = ("server", "namespace", "name", "version", "options")


class Readiness(dynamic.Resource, module="inferstack", name="KubernetesReadiness"):
    # What the watch returned with `Ready`.
    found: pulumi.Output[dict[str, Any]]

    def __init__(
        self,
        name: str,
        connection: "Connection",
        workload: "Object",
        watch: type[Watch],
        options: Mapping[str, pulumi.Input[Any]],
        timeout_seconds: float,
        opts: pulumi.ResourceOptions,
        secrets: Mapping[str, pulumi.Input[str] | None] | None = None,
    ) -> None:
        """The watch gets `secrets` among its options; errors mask them."""
        props = {
            "kubeconfig": connection.kubeconfig,
            "context": connection.context,
            "server": connection.server,
            "namespace": connection.namespace,
            "name": pulumi.Output.unsecret(workload.object_name),
            # Going back to the last good settings after a failed update changes nothing else here.
            "version": workload.metadata.apply(lambda it: f"{it.get('uid')}/{int(it.get('generation') or 0)}"),
            "target": connection.deployment.spec.target,
            "watch": watch.__name__,
            "options": options,
            "secrets": pulumi.Output.secret(secrets or {}),
            "timeoutSeconds": timeout_seconds,
            "found": None,
        }
        super().__init__(connection.deployment.providers.readiness, name, props, opts)


class ReadinessLifecycle(dynamic.ResourceProvider):
    def __init__(self, targets: Mapping[str, ClusterTarget]) -> None:
        self._targets = targets

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=olds.get("awaited") != _awaited(news))

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult(f"{props['namespace']}/{props['name']}", _waited(self._targets, props))

    def update(self, _id: str, _olds: Properties, news: Properties) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_waited(self._targets, news))


def _awaited(props: Properties) -> str:
    # What a preview cannot know is no JSON, and counts as a change.
    return json.dumps({key: props.get(key) for key in _COMPARED}, sort_keys=True, default=repr)


def _waited(targets: Mapping[str, ClusterTarget], props: Properties) -> Properties:
    cluster = Cluster(find_access(props.get("kubeconfig"), props["context"], props["server"]))
    secrets = props.get("secrets") or {}
    kind = next(it for it in targets[props["target"]].watches() if it.__name__ == props["watch"])
    watch = kind(cluster, props["namespace"], props["name"], {**(props.get("options") or {}), **secrets})

    def say(line: str) -> None:
        for secret in filter(None, secrets.values()):
            line = line.replace(secret, "[secret]")
        print(line, flush=True)

    return {"awaited": _awaited(props), "found": wait(watch, props["timeoutSeconds"], say)}
