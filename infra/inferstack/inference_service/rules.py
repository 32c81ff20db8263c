"""What can be said about an InferenceService's settings without a cluster."""

from collections.abc import Iterator

from inferstack.cluster.settings import image_problems, moves, moves_cluster
from inferstack.contract.change import differ, relaunches
from inferstack.contract.target import Planned
from inferstack.errors import Problem
from inferstack.inference_service.settings import ServiceSettings
from inferstack.models.facts import ModelFacts
from inferstack.spec import Reach, Spec


def reach(spec: Spec) -> Reach:
    exposed = isinstance(spec.block, ServiceSettings) and spec.block.exposed_by
    return "public" if exposed else "cluster"


def service_problems(spec: Spec) -> Iterator[Problem]:
    block, target = spec.block_as(ServiceSettings), spec.target
    yield from image_problems(block, target, spec.min_replicas)
    if spec.min_replicas == 0 and block.mode == "standard":
        yield Problem("minReplicas", 0, "needs Knative mode", f"Set {target}.mode to knative, or keep one replica")
    if block.cache_gb and spec.max_replicas > 1:
        reason = "is a volume that one node mounts, but maxReplicas is above 1"
        yield Problem(f"{target}.cacheGb", block.cache_gb, reason, "Remove it; each replica then downloads the model")
    if block.storage_class and not block.cache_gb:
        way_out = f"Set {target}.cacheGb, or remove it"
        yield Problem(f"{target}.storageClass", block.storage_class, "has no volume to apply to", way_out)
    for key, mirror in (("pypiMirror", block.pypi_mirror), ("condaMirror", block.conda_mirror)):
        if mirror and not block.is_inline:
            reason = f"has no effect with {target}.image or {target}.registry, whose image holds the gateway"
            yield Problem(f"{target}.{key}", mirror, reason, "Remove one of the two")
    yield from _expose_problems(spec, block)


def _expose_problems(spec: Spec, block: ServiceSettings) -> Iterator[Problem]:
    expose, key = block.expose, f"{spec.target}.expose"
    if not expose.domain and (expose.issuer or expose.email or (expose.ingress_class and not block.exposed_by)):
        yield Problem(f"{key}.domain", None, "is needed by the other expose settings", "Set it, or remove them")
    if expose.issuer and expose.email:
        yield Problem(f"{key}.email", expose.email, "has no effect with an issuer of yours", "Remove one of the two")
    if expose.ingress_class == "istio":
        reason = "leads through Kubeflow's login, which rejects the API key"
        yield Problem(f"{key}.ingressClass", "istio", reason, "Use another ingress controller, such as traefik")
    if block.is_surely_exposed and spec.min_replicas == 0:
        setting = f"{spec.target}.{block.exposed_by}"
        reason = f"cannot go with {setting}: requests from outside pass Knative by, and would wake no pod"
        yield Problem("minReplicas", 0, reason, "Keep one replica")


def model_needs(spec: Spec, facts: ModelFacts) -> Iterator[str]:
    if facts.format != "gguf":
        yield f"model: {facts.reference} has no GGUF file, and the image converts nothing. Name a GGUF repository."
    # A file system keeps some of the volume for itself.
    least, given = int((facts.stored_bytes or 0) * 1.1 / 2**30) + 1, spec.block_as(ServiceSettings).cache_gb
    if 0 < given < least:
        yield f"{spec.target}.cacheGb: {given} is too small for this model. Use {least} or more."


def consequences(old: Planned, new: Planned, has_new_nodes: bool = False) -> list[str]:
    before, after = (it.spec.block_as(ServiceSettings) for it in (old, new))
    if new.spec.paused:
        return [] if old.spec.paused else ["pods removed", "downtime"]
    # `auto` keeps the mode that the service has.
    other_mode = after.mode not in ("auto", before.mode)
    moved = old.spec.name != new.spec.name or moves(before, after) or (other_mode and before.mode != "auto")
    found = []
    if old.spec.paused:
        found.append("pods started")
    elif moved:
        found += ["InferenceService replaced", "downtime"]
    elif has_new_nodes or _has_other_pods(old, new):
        found += ["pods replaced", *_rollout(old, new, has_new_nodes)]
    if other_mode and not moved:
        found.append(f"downtime and a new URL in the cluster unless it runs in {after.mode} mode already")
    fronts = {(it.exposed_by, it.expose.domain) for it in (before, after)}
    if len(fronts) > 1 or (moved and not after.is_surely_exposed):
        found.append("URL changes")
    if after.expose.domain and (after.expose.domain != before.expose.domain or moves_cluster(before, after)):
        found.append("DNS record must change")
    return found


def _has_other_pods(old: Planned, new: Planned) -> bool:
    before, after = (it.spec.block_as(ServiceSettings) for it in (old, new))
    # Knative makes a revision of every change.
    unseen = ["min_replicas", "max_replicas", "keep_warm_minutes"] if after.mode == "standard" else []
    # The gateway in an image of the user's may be too old to follow the keys.
    keys = ["api_key", "previous_api_key"] if after.image and not new.spec.has_callers else []
    # The first callers lift Knative's cap on requests, and mount the keys into such an image.
    is_first = new.spec.has_callers and not old.spec.has_callers
    is_capped = after.mode != "standard" and not old.spec.other_models
    return (
        relaunches(old, new, but=["mode", *unseen])
        or (is_first and (is_capped or bool(after.image)))
        or differ(old.spec, new.spec, "auth", "hf_token", *keys)
        or differ(before, after, "storage_class", "pull_secret", "registry_username", "registry_password")
        or before.wanted_nodes() != after.wanted_nodes()
    )


def _rollout(old: Planned, new: Planned, has_new_nodes: bool) -> list[str]:
    before, after = (it.spec.block_as(ServiceSettings) for it in (old, new))
    if after.rollout != "auto":
        return ["downtime"] if after.rollout == "recreate" else []
    if after.cache_gb and old.spec.model == new.spec.model and not differ(before, after, "cache_gb", "storage_class"):
        return ["downtime" if has_new_nodes else "downtime unless both fit on the node with the cache volume"]
    return [] if has_new_nodes else ["downtime if no node has room for both"]
