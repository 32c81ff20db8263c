"""An InferenceService on any cluster."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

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
from inferstack.planning.offer import Hardware
from inferstack.planning.terms import Terms
from inferstack.spec import Reach as Reach
from inferstack.spec import Spec
from inferstack.targets.kserve.hardware import pod
from inferstack.targets.kserve.settings import KserveSettings

if TYPE_CHECKING:
    from inferstack.contract.deployment import Deployment, Served


class KserveTarget(ServiceTarget):
    name = "kserve"
    settings = KserveSettings

    def terms(self, spec: Spec) -> Terms:
        return Terms(volume_gb=self.volume_gb(spec))

    def scope(self, spec: Spec) -> dict[str, str]:
        block = spec.block_as(KserveSettings)
        places = {"namespace": block.namespace, "context": block.kube_context}
        return {key: value for key, value in places.items() if value}

    def hardware(self, spec: Spec) -> Hardware:
        return pod(spec)

    def deploy(self, deployment: "Deployment") -> "Served":
        from inferstack.targets.kserve.component import deploy

        return deploy(deployment)

    def operations(self, locator: Mapping[str, Any]) -> Operations:
        from inferstack.inference_service.operations import ServiceOperations

        return ServiceOperations(locator)


TARGET = KserveTarget()
