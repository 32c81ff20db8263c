"""What can be said about an InferenceService's settings without a cluster."""

from collections.abc import Iterator

from inferstack.cluster.settings import image_problems
from inferstack.contract.target import Planned
from inferstack.errors import Problem
from inferstack.inference_service.settings import ServiceSettings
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


def consequences(old: Planned, new: Planned) -> list[str]:
    before, after = (it.spec.block_as(ServiceSettings) for it in (old, new))
    if old.spec.paused or new.spec.paused:
        return ["pods removed", "downtime"] if not old.spec.paused else []
    moved = (old.spec.name, before.namespace, before.mode) != (new.spec.name, after.namespace, after.mode)
    found = []
    if moved:
        found += ["InferenceService replaced", "downtime"]
    elif (old.spec.model, old.plan, old.spec.engine_args, old.spec.engine_env, before.image) != (
        (new.spec.model, new.plan, new.spec.engine_args, new.spec.engine_env, after.image)
    ):
        found += ["pods replaced", *(["downtime"] if after.rollout == "recreate" else [])]
    fronts = {(it.exposed_by, it.expose.domain) for it in (before, after)}
    if len(fronts) > 1 or (moved and not after.is_surely_exposed):
        found.append("URL changes")
    return found
