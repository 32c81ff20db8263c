"""The real Pulumi CLI, Kubernetes API, image and engine, on a cluster like stock Kubeflow."""

import json
import os
import re
import signal

import pytest
import requests

from inferstack.targets.civo.operations import CivoOperations
from tests.lab.kserve import KSERVE
from tests.lab.processes import until
from tests.support.cli import assert_commands_work, assert_runs_our_kernels, inferstack
from tests.support.conformance import assert_conforms
from tests.support.project import Project, shipped_config

pytestmark = pytest.mark.lab

NAMESPACE = "kubeflow-user-example-com"
PROMPT = "In two sentences, explain what Kubernetes is to a new developer."


@pytest.fixture
def project(tmp_path, kube, kserve, civo_cloud, docker, base_image, model_urls, lab_environment, monkeypatch):
    kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    for name in ("kubeflow-demo-old", "another", "kubeflow-demo"):
        civo_cloud.add_cluster(name)
    for name, value in civo_cloud.environment.items():
        monkeypatch.setenv(name, value)
    environment = lab_environment | civo_cloud.environment | docker.environment | {"KUBECONFIG": ""}
    project = Project(tmp_path, "civo-cpu", environment, forked=False)
    project.configure({"civo.registry": f"{docker.registry}/lab", "civo.baseImage": base_image}, model=model_urls[0])
    yield project
    for service in kube.all(KSERVE, "InferenceService", NAMESPACE):
        kube.remove(service)


def predictions(project, max_tokens=8):
    """The tutorial's request, through the tunnel of `inferstack connect`."""
    outputs = project.outputs()
    with CivoOperations(outputs["deployment"]).connect(outputs["url"]) as root:
        url = outputs["predictUrl"].replace(outputs["url"], root)
        body = {"instances": [{"prompt": PROMPT, "max_tokens": max_tokens, "temperature": 0.7}]}
        assert requests.post(url, json=body, timeout=200).status_code == 401
        reply = requests.post(url, json=body, headers={"Authorization": f"Bearer {outputs['apiKey']}"}, timeout=200)
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


def test_the_stack_previews_as_it_is_shipped(project, civo_cloud):
    project.configure({"civo.baseImage": None, "civo.registry": None, **shipped_config("civo-cpu")})
    project.environment["HF_HUB_OFFLINE"] = "1"
    preview = project.preview()
    for part in ("Uses the existing cluster kubeflow-demo", "$43 a month", "KubernetesNodePool", "InferenceService"):
        assert part in preview
    assert not [part for part in ("docker:", "KubernetesCluster", "Ingress") if part in preview]
    assert civo_cloud.pools() == []


def test_a_rule_for_the_api_is_refused_where_the_cluster_is_found(project, civo_cloud):
    unset = {"civo.baseImage": None, "civo.registry": None}
    project.configure({**unset, **shipped_config("civo-cpu"), "civo.allowFrom": "203.0.113.7"})
    project.environment["HF_HUB_OFFLINE"] = "1"
    assert "civo.allowFrom: would guard nothing, since cluster kubeflow-demo exists" in project.up(fails=True)
    assert civo_cloud.pools() == []


def test_life_of_the_shipped_stack(project, kube, civo_cloud, model_urls):
    def only_pod():
        return until(lambda: len(pods := kube.all("v1", "Pod", NAMESPACE)) == 1 and pods[0], "one pod")

    assert "Waiting for" in project.up()
    outputs, first_pod = project.outputs(), only_pod()
    assert outputs["predictUrl"] == f"http://llama3.{NAMESPACE}.svc.cluster.local/v1/models/llama3:predict"
    assert re.fullmatch(r".*@sha256:[0-9a-f]{64}", first_pod["spec"]["containers"][0]["image"])
    assert {cluster["name"] for cluster in civo_cloud.clusters.values() if cluster["pools"]} == {"kubeflow-demo"}
    [text] = predictions(project, 200)
    assert text.strip()
    assert_commands_work(project)
    assert_runs_our_kernels(project)
    tunnel = inferstack(project, "connect", "--minutes=5")
    try:
        exported = dict(re.findall(r"export (\w+)=(\S+)", tunnel.stdout))
        assert exported["OPENAI_API_KEY"] == outputs["apiKey"]
        assert_conforms({**outputs, "baseUrl": exported["OPENAI_BASE_URL"]})
    finally:
        os.kill(int(re.search(r"kill (\d+)", tunnel.stderr)[1]), signal.SIGTERM)

    project.up("--expect-no-changes")

    project.configure(model=model_urls[1])
    assert "Downtime" not in project.up()
    assert model_urls[1] in json.dumps(only_pod()["spec"])

    project.configure(hardware="g4s.kube.medium")
    assert re.search(r"KubernetesNodePool \S+ replace", project.preview())
    project.up()
    [pool] = civo_cloud.pools()
    assert pool["size"] == "g4s.kube.medium"
    serving_pod = only_pod()
    assert pool["id"][:8] in serving_pod["spec"]["nodeName"]

    project.configure(engineArgs=["--no-such-flag"])
    failure = project.up(fails=True)
    assert "keeps crashing" in failure
    assert "--no-such-flag" in failure
    assert "Traceback" not in failure
    assert kube.find("v1", "Pod", NAMESPACE, serving_pod["metadata"]["name"])
    assert len(predictions(project)) == 1

    stored = project.stored_text()
    admin_token = re.search(r"token: (\w+)", kube.kubeconfig.read_text())[1]
    for secret in (outputs["apiKey"], admin_token, civo_cloud.environment["CIVO_TOKEN"]):
        assert secret not in stored

    project.destroy()
    assert (project.resources(), civo_cloud.pools(), len(civo_cloud.clusters)) == ([], [], 3)
    for kind in ((KSERVE, "InferenceService"), ("v1", "Secret"), ("v1", "Pod")):
        assert kube.all(*kind, NAMESPACE) == []
