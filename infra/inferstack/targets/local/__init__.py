"""A process on this machine."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from inferstack.contract.abilities import Converts, Pauses, ReadsStorage, Sweeps
from inferstack.contract.change import relaunches
from inferstack.contract.launch import Draft, FormerResources
from inferstack.contract.operations import Operations
from inferstack.contract.target import Planned, Target
from inferstack.models.reference import LocalModel
from inferstack.planning.offer import Hardware
from inferstack.records import Json
from inferstack.spec import Reach, Spec
from inferstack.targets.local.settings import LocalSettings

if TYPE_CHECKING:
    from inferstack.contract.deployment import Deployment, Served


class LocalTarget(Target, Converts, Pauses, ReadsStorage, Sweeps):
    name = "local"
    settings = LocalSettings
    engines = ("llama.cpp",)
    released = "the memory"
    readable = (LocalModel,)

    def reach(self, spec: Spec) -> Reach:
        return "loopback"

    def hardware(self, spec: Spec) -> Hardware:
        from inferstack.targets.local.hardware import this_machine

        return this_machine()

    def render(self, draft: Draft) -> Json:
        from inferstack.targets.local.render import render

        return render(draft)

    def inherit(self, former: FormerResources, draft: Draft) -> Json | None:
        from inferstack.targets.local.render import inherit

        return inherit(former)

    def deploy(self, deployment: "Deployment") -> "Served":
        from inferstack.targets.local.component import deploy

        return deploy(deployment)

    def operations(self, locator: Mapping[str, Any]) -> Operations:
        from inferstack.targets.local.operations import LocalOperations

        return LocalOperations(locator)

    def sweep(self, deployment_id: str, scope: Mapping[str, str]) -> None:
        from inferstack.targets.local.processes import sweep

        sweep(deployment_id, scope)

    def consequences(self, old: Planned, new: Planned) -> list[str]:
        moved = new.spec.block_as(LocalSettings).port not in (None, old.spec.block_as(LocalSettings).port)
        if new.spec.paused:
            return [] if old.spec.paused else ["server stopped", "downtime"]
        found = ["URL changes"] if moved else []
        if not old.spec.paused and (moved or relaunches(old, new)):
            # The memory that counts is that of the machine which runs `up`.
            return ["engine replaced", "downtime if memory cannot hold both", *found]
        return found


TARGET = LocalTarget()
