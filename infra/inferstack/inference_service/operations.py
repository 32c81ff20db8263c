"""Day-two commands for an InferenceService."""

from typing import ClassVar

from inferstack.cluster.client import CLAIMS, Kind
from inferstack.cluster.operations import ClusterOperations
from inferstack.inference_service.kinds import CONTAINER, INFERENCE_SERVICES, PORT, SERVICE_LABEL


class ServiceOperations(ClusterOperations):
    kinds: ClassVar[dict[str, Kind]] = {"InferenceService": INFERENCE_SERVICES, "volume claim": CLAIMS}
    container = CONTAINER
    pod_port = PORT

    def pod_selector(self) -> str:
        return f"{SERVICE_LABEL}={self.locator['name']}"
