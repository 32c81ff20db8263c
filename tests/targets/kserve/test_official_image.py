"""Target `kserve` with no image and no registry: the real CLI, and real pods of a look-alike of the official image."""

import pytest

from inferstack.kubernetes.client.diagnosis import is_leaving
from inferstack.kubernetes.client.port_forward import forwarded
from tests.support.cli import assert_runs_our_kernels
from tests.support.cluster_stacks import cluster_stack, official_image
from tests.support.conformance import assert_conforms
from tests.support.rented.rental import status_with

pytestmark = pytest.mark.lab

NEW_KEY = "rotated-key-0123456789"


def test_it_serves_and_a_rotation_reaches_every_pod_and_replaces_none(
    tmp_path, kube, namespace, docker, model_urls, request
):
    def pods():
        return [pod for pod in kube.all("v1", "Pod", namespace) if not is_leaving(pod)]

    def statuses(keys):
        for pod in pods():
            with forwarded(kube.cluster, lambda pod=pod: pod, 8080) as port:
                yield [status_with({**first, "baseUrl": f"http://127.0.0.1:{port}/v1"}, key) for key in keys]

    with cluster_stack("kserve", tmp_path / "project", request) as project:
        official = official_image("kserve", request)
        project.configure(
            official, model=model_urls[0], concurrency=1, minReplicas=2, maxReplicas=2, rollout="recreate"
        )
        project.up()
        first, before = project.outputs(), {pod["metadata"]["uid"] for pod in pods()}
        with forwarded(kube.cluster, lambda: pods()[0], 8080) as port:
            assert_conforms({**first, "baseUrl": f"http://127.0.0.1:{port}/v1"})
        assert_runs_our_kernels(project)
        project.up("--expect-no-changes")

        project.set_secret("apiKey", NEW_KEY)
        assert "Downtime" not in project.pulumi("up", "--yes")
        assert {pod["metadata"]["uid"] for pod in pods()} == before
        assert list(statuses((first["apiKey"], NEW_KEY))) == [[401, 200]] * 2
        project.up("--expect-no-changes")

        project.destroy()
    assert kube.all("v1", "Secret", namespace) == []
    assert not [key for key in (first["apiKey"], NEW_KEY) if key in project.stored_text()]
