"""One cluster as a Pulumi program sees it: the provider, objects made from manifests, and looks at preview."""

from collections.abc import Callable
from typing import Any, TypeVar

import pulumi
import pulumi_kubernetes as kubernetes

from inferstack.cluster.access import Access, find_access
from inferstack.cluster.client import Cluster
from inferstack.cluster.names import Manifest
from inferstack.cluster.settings import ClusterSettings
from inferstack.contract.deployment import Deployment
from inferstack.errors import InferstackError

Value = TypeVar("Value")
_FIELDS = ("metadata", "spec", "type", "immutable", "data", "stringData", "rules", "roleRef", "subjects")


def if_known(value: pulumi.Input[Any]) -> pulumi.Output[Any]:
    """None where a preview cannot know the value, so that an `apply` runs all the same. It is no longer secret."""
    output = pulumi.Output.from_input(value)

    async def resolve() -> Any:
        return await output.future() if await output.is_known() else None

    return pulumi.Output.from_input(resolve())


def plainly(function: Callable[..., Value]) -> Callable[..., Value]:
    """For an `apply`: Pulumi prints a `RunError` without a traceback."""

    def call(*arguments: Any) -> Value:
        try:
            return function(*arguments)
        except InferstackError as error:
            raise pulumi.RunError(str(error)) from None

    return call


class Object(pulumi.CustomResource):
    """Any Kubernetes object. Unlike the SDK's classes, it takes a whole manifest, and that may be an `Output`."""

    metadata: pulumi.Output[Manifest]
    data: pulumi.Output[dict[str, str]]

    def __init__(
        self, name: str, api_version: str, kind: str, manifest: pulumi.Input[Manifest], opts: pulumi.ResourceOptions
    ) -> None:
        whole = pulumi.Output.from_input(manifest)
        fields = {key: whole.apply(lambda it, key=key: it.get(key)) for key in _FIELDS}  # type: ignore[misc]
        if isinstance(manifest, dict):
            fields = {"data": None, **manifest}  # type: ignore[dict-item]
        if kind == "Secret":
            opts = opts.merge(pulumi.ResourceOptions(additional_secret_outputs=["data", "stringData"]))
        group = api_version if "/" in api_version else f"core/{api_version}"
        super().__init__(f"kubernetes:{group}:{kind}", name, {**fields, "apiVersion": api_version, "kind": kind}, opts)

    @property
    def object_name(self) -> pulumi.Output[str]:
        return self.metadata["name"]


class Connection:
    def __init__(
        self,
        deployment: Deployment,
        kubeconfig: pulumi.Input[str] | None,
        context: str | None = None,
        namespace: str | None = None,
        identifier: pulumi.Input[str] | None = None,
    ) -> None:
        """`identifier` tells clusters apart; by default the server's address does."""
        self.deployment = deployment
        self.kubeconfig = None if kubeconfig is None else pulumi.Output.secret(kubeconfig)
        given = pulumi.Output.unsecret(pulumi.Output.from_input(kubeconfig))
        self._access: pulumi.Output[Access] = given.apply(plainly(lambda text: find_access(text, context)))
        self.context = self._access.apply(lambda access: access.context)
        self.server = self._access.apply(lambda access: access.server)
        self.namespace = pulumi.Output.from_input(namespace or self._access.apply(lambda access: access.namespace))
        self.provider = kubernetes.Provider(
            f"{deployment.name}-kubernetes",
            # Left out, the SDK would put this machine's KUBECONFIG path in the state. Empty, it is read at call time.
            kubeconfig="" if self.kubeconfig is None else self.kubeconfig,
            context=self.context,
            cluster_identifier=identifier or self.server,
            # A passing outage must not make `destroy` forget what still runs.
            delete_unreachable=False,
            opts=deployment.opts,
        )
        self.opts = deployment.opts.merge(pulumi.ResourceOptions(provider=self.provider))

    @classmethod
    def of(cls, deployment: Deployment, block: ClusterSettings) -> "Connection":
        kubeconfig = block.kubeconfig.value if block.kubeconfig else None
        return cls(deployment, kubeconfig, block.kube_context, block.namespace)

    def inspect(self, function: Callable[..., Value], *more: pulumi.Input[Any]) -> pulumi.Output[Value]:
        """Calls `function(cluster, namespace, deployment_id, *more)`, at preview too, unless the cluster is unknown.

        The id, and each of `more`, is None where the preview cannot know it.
        """
        parts = pulumi.Output.all(self._access, self.namespace, *map(if_known, (self.deployment.id, *more)))
        return parts.apply(plainly(lambda it: function(Cluster(it[0]), *it[1:])))

    def apply(self, name: str, api_version: str, kind: str, manifest: pulumi.Input[Manifest], **options: Any) -> Object:
        """`options` are `ResourceOptions`. Without `metadata.name`, Pulumi adds a random suffix to `name`."""
        return Object(name, api_version, kind, manifest, self.opts.merge(pulumi.ResourceOptions(**options)))

    def locator(self) -> dict[str, Any]:
        """What `ClusterOperations` needs to find the cluster again."""
        files = self._access.apply(lambda it: it.kubeconfig if it.paths else None)
        return {"server": self.server, "context": self.context, "namespace": self.namespace, "kubeconfigPath": files}
