"""What an update disturbs."""

from inferstack.contract.target import Planned
from inferstack.targets.rbln.settings import RblnSettings

_RESTART = {
    "replace": "the endpoint is down until the new replicas have loaded",
    "surge": "new replicas start beside the old ones, which needs as many free NPUs",
    "auto": "the replicas are replaced; without as many free NPUs, the endpoint is down while they load",
}


def consequences(old: Planned, new: Planned) -> list[str]:
    before, after = old.spec.block_as(RblnSettings), new.spec.block_as(RblnSettings)
    if new.spec.paused:
        return [] if old.spec.paused else ["the NPUs are released; the compiled model and the key stay"]
    found = []
    moved = (old.spec.name, before.namespace) != (new.spec.name, after.namespace)
    if moved:
        found.append("the URL changes")
    if _compiled(old) != _compiled(new):
        found.append("the model is compiled, unless the volume holds that shape already")
    if not old.spec.paused and (_compiled(old), _served(old)) != (_compiled(new), _served(new)):
        found.append(_RESTART["replace" if moved else after.update])
    return found


def _compiled(planned: Planned) -> tuple[object, ...]:
    spec, plan = planned.spec, planned.plan
    # Another name has another volume.
    block = spec.block.model_dump(include={"chip", "partition_length", "namespace", "storage_class", "shared_volume"})
    return spec.name, spec.model, plan.hardware, plan.context, plan.concurrency, block


def _served(planned: Planned) -> tuple[object, ...]:
    spec = planned.spec
    fields = {"image", "base_image", "registry", "pull_secret", "resource_name", "cpus", "memory", "ray_token"}
    return spec.auth, spec.engine_args, spec.engine_env, spec.block.model_dump(include=fields)
