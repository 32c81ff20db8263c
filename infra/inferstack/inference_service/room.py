"""Whether a new revision can start beside the old one. Where it cannot, waiting for it would never end."""

from collections.abc import Mapping
from dataclasses import dataclass

from inferstack.cluster.client import NODES, PODS, Cluster, RefusedError
from inferstack.cluster.diagnosis import is_ready
from inferstack.cluster.names import DEPLOYMENT_LABEL, Manifest, dig, object_name, selector
from inferstack.cluster.room import ACTIVE_PODS, Demand, staying
from inferstack.inference_service.kinds import INFERENCE_SERVICES, MODE_ANNOTATION, RESTART_ANNOTATION, SERVICE_LABEL
from inferstack.inference_service.manifests import Site, cache_claim_in, revision_of
from inferstack.inference_service.settings import ServiceSettings, mode_named
from inferstack.spec import Spec

_QUEUE_PROXY = {"cpu": "25m"}


@dataclass(frozen=True)
class Change:
    spec: Spec
    site: Site
    # The spec of the new pods.
    pod: Manifest
    # None where the preview cannot know it, which means that it is new.
    revision: str | None
    node_labels: Mapping[str, str]
    # The cache claim's name, without Pulumi's suffix.
    claim: str | None = None


@dataclass(frozen=True)
class Rollout:
    # The value of `RESTART_ANNOTATION`.
    restart: str = "none"
    # Why the endpoint will be down, if it will.
    downtime: str | None = None


def plan_rollout(cluster: Cluster, deployment_id: str | None, change: Change) -> Rollout:
    mine = cluster.items(INFERENCE_SERVICES, change.site.namespace, f"{DEPLOYMENT_LABEL}={deployment_id}")
    if not mine:
        return Rollout()
    live = mine[0]
    if reason := _reason_to_stop(cluster, live, change):
        return Rollout(live["metadata"]["uid"], reason)
    return Rollout(dig(live, "metadata", "annotations", RESTART_ANNOTATION, default=Rollout.restart))


def _reason_to_stop(cluster: Cluster, live: Manifest, change: Change) -> str | None:
    rollout = change.spec.block_as(ServiceSettings).rollout
    if live["metadata"]["name"] != object_name(change.spec.name):
        return "a new name is a new InferenceService, with a new URL inside the cluster"
    if mode_named(dig(live, "metadata", "annotations", MODE_ANNOTATION, default="")) != change.site.mode:
        return "KServe cannot change a service's mode, and its URL inside the cluster changes with it"
    if revision_of(live["spec"]) == change.revision or rollout == "rolling":
        return None
    if rollout == "recreate":
        return f"{change.spec.target}.rollout is recreate"
    old = cluster.items(PODS, change.site.namespace, f"{SERVICE_LABEL}={live['metadata']['name']}")
    shares_volume = change.claim is not None and (cache_claim_in(live) or "").startswith(change.claim)
    try:
        return _lack_of_room(cluster, old, change, shares_volume)
    except RefusedError:
        # This user may not see the nodes. If the pod then finds no room, readiness says what to set.
        return None


def _lack_of_room(cluster: Cluster, old: list[Manifest], change: Change, shares_volume: bool) -> str | None:
    serving = [pod for pod in old if is_ready(pod)]
    if not serving:
        return None
    demand = Demand.of({**change.pod, "overhead": _QUEUE_PROXY})
    nodes = [node for node in cluster.items(NODES, labels=selector(change.node_labels)) if demand.is_admitted(node)]
    if shares_volume and {node["metadata"]["name"] for node in nodes} != {pod["spec"]["nodeName"] for pod in serving}:
        return "the cache volume can be mounted on one node at a time"
    others = staying(cluster.items(PODS, fields=ACTIVE_PODS), old)
    beside, instead = (sum(demand.places(node, pods) for node in nodes) for pods in ([*others, *serving], others))
    # A Deployment replaces one pod at a time. Knative starts the whole new revision first.
    needed = max(change.spec.min_replicas, 1) if change.site.mode == "knative" else 1
    return "no node has room for the new pods beside the old ones" if beside < needed <= instead else None
