"""Status, logs, tunnels and orphans of an LLMInferenceService."""

from collections.abc import Mapping
from typing import Any

from inferstack.cluster.names import selector
from inferstack.cluster.operations import ClusterOperations
from inferstack.targets.openshift import manifests
from inferstack.targets.openshift.survey import services


class OpenShiftOperations(ClusterOperations):
    container = manifests.CONTAINER
    pod_port = manifests.PORT

    def __init__(self, locator: Mapping[str, Any]) -> None:
        super().__init__(locator)
        self.kinds = {"LLMInferenceService": services(locator.get("apiVersion", "v1alpha1"))}  # type: ignore[misc]

    def pod_selector(self) -> str:
        return selector(manifests.workload_labels(self.locator["name"]))
