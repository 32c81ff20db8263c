"""An InferenceService on any cluster."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from inferstack.cluster.settings import quantity
from inferstack.contract.abilities import KeepsVolume as KeepsVolume
from inferstack.contract.abilities import Pauses as Pauses
from inferstack.contract.abilities import QuotesPrices as QuotesPrices
from inferstack.contract.abilities import ReadsStorage as ReadsStorage
from inferstack.contract.abilities import Scales as Scales
from inferstack.contract.abilities import Sweeps as Sweeps
from inferstack.contract.operations import Operations
from inferstack.contract.target import Planned as Planned
from inferstack.contract.target import Target as Target
from inferstack.errors import Problem as Problem
from inferstack.inference_service.target import ServiceTarget
from inferstack.models.reference import LocalModel as LocalModel
from inferstack.models.reference import StoredModel as StoredModel
from inferstack.planning.terms import Terms
from inferstack.spec import Reach as Reach
from inferstack.spec import Spec
from inferstack.targets.kserve.settings import KserveSettings

if TYPE_CHECKING:
    from inferstack.contract.deployment import Deployment, Served


class KserveTarget(ServiceTarget):
    name = "kserve"
    settings = KserveSettings

    def terms(self, spec: Spec) -> Terms:
        block = spec.block_as(KserveSettings)
        return Terms(
            volume_gb=self.volume_gb(spec),
            cpus=quantity(block.cpus),
            memory_bytes=int(quantity(block.memory)) if block.memory else None,
            memory_setting="kserve.memory",
        )

    def scope(self, spec: Spec) -> dict[str, str]:
        block = spec.block_as(KserveSettings)
        places = {"namespace": block.namespace, "context": block.kube_context}
        return {key: value for key, value in places.items() if value}

    def deploy(self, deployment: "Deployment") -> "Served":
        from inferstack.targets.kserve.component import deploy

        return deploy(deployment)

    def operations(self, locator: Mapping[str, Any]) -> Operations:
        from inferstack.inference_service.operations import ServiceOperations

        return ServiceOperations(locator)


TARGET = KserveTarget()
