"""Status, logs, tunnels and orphans of a RayService."""

from typing import ClassVar

from inferstack.cluster.client import CLAIMS, JOBS, PODS, Kind
from inferstack.cluster.diagnosis import is_ready
from inferstack.cluster.names import Manifest
from inferstack.cluster.operations import ClusterOperations
from inferstack.targets.rbln.ray_service import ROLE_LABEL, SERVE_PORT
from inferstack.targets.rbln.survey import RAY_SERVICES
from inferstack.targets.rbln.workload import ENDPOINT_LABEL


class RblnOperations(ClusterOperations):
    kinds: ClassVar[dict[str, Kind]] = {"RayService": RAY_SERVICES, "compile Job": JOBS, "volume claim": CLAIMS}
    pod_port = SERVE_PORT

    def pod_selector(self, role: str = "worker") -> str:
        return f"{ENDPOINT_LABEL}={self.locator['name']},{ROLE_LABEL}={role}"

    def ready_pod(self) -> Manifest:
        """A head, whose proxy also wakes a model that has scaled to zero. The oldest is the one that serves."""
        heads = filter(is_ready, self.cluster.items(PODS, self.namespace, self.pod_selector("head")))
        return self._first(sorted(heads, key=lambda pod: pod["metadata"]["creationTimestamp"]), "ready head")
