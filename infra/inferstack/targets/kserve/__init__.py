"""An InferenceService on any cluster."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from inferstack.contract.operations import Operations
from inferstack.inference_service.target import ServiceTarget
from inferstack.planning.offer import Hardware
from inferstack.planning.terms import Terms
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
