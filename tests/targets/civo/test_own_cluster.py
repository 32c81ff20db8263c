"""`civo.create`, with the real CLI and Helm. The charts are stand-ins, and the pods are scripted."""

import json

import pytest

from tests.lab.kserve import KSERVE
from tests.lab.openai_stand_in import gateway_pods
from tests.support.project import Project

pytestmark = pytest.mark.lab

NAMESPACE = "made-by-the-stack"
CHARTS = {"cert-manager": "v1.17.0", "kserve-crd": "v0.20.0", "kserve-resources": "v0.20.0"}
RECORD_VALUES = """apiVersion: v1
kind: ConfigMap
metadata: {name: "values-of-{{ .Release.Name }}"}
data: {values: {{ .Values | toJson | quote }} }
"""


@pytest.fixture
def project(tmp_path, kube, kubelet, kserve, civo_cloud, lab_environment):
    for name, version in CHARTS.items():
        (templates := tmp_path / "charts" / name / "templates").mkdir(parents=True)
        (templates / "values.yaml").write_text(RECORD_VALUES)
        (templates.parent / "Chart.yaml").write_text(f"apiVersion: v2\nname: {name}\nversion: {version}\n")
    project = Project(tmp_path, "civo-cpu", lab_environment | civo_cloud.environment | {"HF_HUB_OFFLINE": "1"})
    block = {
        "create": True, "namespace": NAMESPACE, "image": "pretend.invalid/ready", "cacheGb": 2,
        "chartMirror": str(tmp_path / "charts"), "allowFrom": "203.0.113.7", "expose.domain": "llm.example.com",
    }  # fmt: skip
    project.configure({f"civo.{key}": value for key, value in block.items()})
    with gateway_pods(kube, "llama3") as answers:
        kubelet.pretend("pretend.invalid/ready", answers)
        yield project
    kubelet.volume_delay_seconds = 0


def test_from_an_empty_account_and_back(project, kube, kubelet, civo_cloud):
    preview = project.preview()
    assert all(kind in preview for kind in ("Firewall", "KubernetesCluster", "Release", "InferenceService"))

    assert "llm.example.com has no certificate yet" in project.up()
    outputs = project.outputs()
    assert (outputs["baseUrl"], outputs["reach"]) == ("https://llm.example.com/v1", "public")
    [firewall] = civo_cloud.firewalls.values()
    opened = {rule["portRange"]: rule["cidrs"] for rule in firewall["rules"]["ingress"]}
    assert opened == {"6443": ["203.0.113.7/32"], "80": ["0.0.0.0/0"], "443": ["0.0.0.0/0"]}
    values = json.loads(kube.find("v1", "ConfigMap", "kserve", "values-of-kserve-resources")["data"]["values"])
    assert values["kserve"]["controller"]["deploymentMode"] == "Standard"
    [pod] = kube.all("v1", "Pod", NAMESPACE)
    assert pod["spec"]["nodeSelector"] == civo_cloud.pools()[1]["labels"]
    [ingress] = kube.all("networking.k8s.io/v1", "Ingress", NAMESPACE)
    backend = ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"]
    assert (
        kube.find("v1", "Service", NAMESPACE, backend)["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    )
    issuer = ingress["metadata"]["annotations"]["cert-manager.io/issuer"]
    assert kube.find("cert-manager.io/v1", "Issuer", NAMESPACE, issuer)

    project.configure(paused=True)
    project.up()
    assert [pool["size"] for pool in civo_cloud.pools()] == ["g4s.kube.medium"]
    assert kube.all(KSERVE, "InferenceService", NAMESPACE) == []
    assert len(kube.all("v1", "PersistentVolumeClaim", NAMESPACE)) == 1
    assert project.outputs()["apiKey"] == outputs["apiKey"]

    # The volume outlasts its claim, and the firewall is still in use just after its cluster has gone.
    kubelet.volume_delay_seconds, civo_cloud.firewall_refusals = 12, 2
    project.destroy()
    assert (civo_cloud.clusters, civo_cloud.firewalls, civo_cloud.networks) == ({}, {}, {})
    assert (civo_cloud.leaked_volumes, civo_cloud.firewall_refusals) == ([], 0)
