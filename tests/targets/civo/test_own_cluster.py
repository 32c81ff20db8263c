"""`civo.create`, with the real CLI and Helm. The charts are stand-ins, and the pods are scripted."""

import json

import pytest
import yaml

from inferstack.errors import InferstackError
from inferstack.targets.civo.teardown import await_volumes
from tests.lab.charts import stand_in_charts
from tests.lab.kserve import KSERVE
from tests.lab.openai_stand_in import gateway_pods
from tests.lab.processes import until
from tests.support.project import Project, shipped_config

pytestmark = pytest.mark.lab

NAMESPACE = "made-by-the-stack"


@pytest.fixture
def project(tmp_path, kube, kubelet, kserve, civo_cloud, lab_environment):
    project = Project(tmp_path, "civo-cpu", lab_environment | civo_cloud.environment | {"HF_HUB_OFFLINE": "1"})
    block = {
        "create": True, "namespace": NAMESPACE, "image": "pretend.invalid/ready", "cacheGb": 2,
        "chartMirror": stand_in_charts(tmp_path), "allowFrom": "203.0.113.7", "expose.domain": "llm.example.com",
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
    [cluster] = civo_cloud.clusters.values()
    assert [it["name"] for it in cluster["installed_applications"]] == ["traefik2-nodeport", "metrics-server"]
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

    # Its own cluster has the name by now, and stays its own.
    project.configure({"civo.create": "auto"}, paused=True)
    project.up()
    assert [pool["size"] for pool in civo_cloud.pools()] == ["g4s.kube.medium"]
    assert kube.all(KSERVE, "InferenceService", NAMESPACE) == []
    assert len(kube.all("v1", "PersistentVolumeClaim", NAMESPACE)) == 1
    assert project.outputs()["apiKey"] == outputs["apiKey"]

    # The volume outlasts its claim, and the firewall is still in use just after its cluster has gone.
    kubelet.volume_delay_seconds, civo_cloud.firewall_refusals = 12, 2
    civo_cloud.add_volume(cluster, "of a claim that the user made")
    project.destroy()
    assert (civo_cloud.holdings(), civo_cloud.firewall_refusals) == ({}, 0)


def test_the_shipped_stack_previews_a_whole_cluster_within_the_quota(project, civo_cloud):
    project.stack_file.write_text(
        yaml.safe_dump(yaml.safe_load(project.stack_file.read_text()) | {"config": shipped_config("civo-cpu")})
    )
    preview = project.preview()
    assert all(part in preview for part in ("Makes a new cluster kubeflow-demo", "$65 a month", "HostCertificate"))
    civo_cloud.quota["cpu_core"] = 5
    assert "cores: 6 more needed, 0 of 5 in use" in project.up(fails=True)
    assert civo_cloud.holdings() == {}


def test_a_volume_that_the_user_retains_stops_the_destroy(kube, civo_cloud, namespace, monkeypatch):
    for name, value in civo_cloud.environment.items():
        monkeypatch.setenv(name, value)
    cluster = civo_cloud.add_cluster("ours")
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "notes", "namespace": namespace}
    claim = kube.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": wanted})
    volume = until(lambda: kube.find("v1", "PersistentVolume", None, f"pvc-{claim['metadata']['uid']}"), "its volume")
    kube.merge(volume, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    with pytest.raises(InferstackError, match=f"STILL BILLS.*{volume['metadata']['name']} is marked to be retained"):
        await_volumes("LON1", cluster["id"])
    kube.merge(volume, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    await_volumes("LON1", cluster["id"])
