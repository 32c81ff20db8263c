"""What can be said about the `civo` block without an account."""

from collections.abc import Iterator

from inferstack.contract.target import Planned
from inferstack.errors import Problem
from inferstack.inference_service import rules
from inferstack.spec import Spec
from inferstack.targets.civo.settings import CivoSettings

_ONLY_WITH_CREATE = {"system_size": "systemSize", "allow_from": "allowFrom", "chart_mirror": "chartMirror"}


def check(spec: Spec) -> Iterator[Problem]:
    yield from rules.service_problems(spec)
    block = spec.block_as(CivoSettings)
    if not block.create:
        for field, key in _ONLY_WITH_CREATE.items():
            if field in block.model_fields_set:
                yield Problem(f"civo.{key}", None, "is for a cluster that the stack creates", "Remove it")
    elif block.create is True:
        yield from own_cluster_problems(spec)


def own_cluster_problems(spec: Spec) -> Iterator[Problem]:
    block = spec.block_as(CivoSettings)
    reason = "needs Knative, and a cluster made by civo.create has none"
    if block.mode == "knative":
        yield Problem("civo.mode", block.mode, reason, "Remove it")
    elif spec.min_replicas == 0:
        yield Problem("minReplicas", 0, reason, "Keep one replica; `paused: true` removes the pool")
    for key, value in (("pullSecret", block.pull_secret), ("expose.issuer", block.expose.issuer)):
        if value:
            yield Problem(f"civo.{key}", value, "cannot exist yet in a cluster that the stack creates", "Remove it")


def consequences(old: Planned, new: Planned) -> list[str]:
    before, after = (it.spec.block_as(CivoSettings) for it in (old, new))
    found = rules.consequences(old, new)
    renamed = before.cluster != after.cluster and True not in (before.create, after.create)
    if renamed or before.region != after.region or {before.create, after.create} == {True, False}:
        fates = {True: "cluster deleted", "auto": "moves to another cluster, and one that it made is deleted"}
        return [fates.get(before.create, "moves to another cluster"), "downtime"]
    if new.spec.paused:
        return found if old.spec.paused else ["node pool removed", *found]
    resized = (old.plan.provider_id, old.spec.max_replicas) != (new.plan.provider_id, new.spec.max_replicas)
    return ["node pool replaced", *found] if resized and not old.spec.paused else found
