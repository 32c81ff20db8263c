"""images/llama-cpp, built on the lab's look-alike of the official base."""

import pytest
import requests

from inferstack.engines.launch import launch_of
from inferstack.engines.run import sole_run
from tests.lab.containers import KEY, running_image
from tests.support.services import planned, spec_of

pytestmark = pytest.mark.lab


def test_it_adds_under_120_mb_and_holds_no_model_and_no_pulumi(docker, base_image, serving_image):
    assert docker.inspect(serving_image)["Size"] - docker.inspect(base_image)["Size"] < 120e6
    search = ("/", "-xdev", "(", "-name", "*.gguf", "-o", "-iname", "pulumi*", "-o", "-name", "gcc", ")", "-type", "f")
    assert (
        docker.run("run", "--rm", "--network=none", "--user=0", "--entrypoint=find", serving_image, *search).stdout
        == ""
    )


def test_the_engine_loads_and_answers_under_a_random_uid_with_a_read_only_root(docker, serving_image, gguf_model):
    spec = spec_of(model=gguf_model, target="local", context=512, concurrency=1)
    launch = launch_of(sole_run(spec, *planned(spec)), spec.auth, "/app/llama-server")
    with running_image(docker, serving_image, launch, gguf_model, user="1000680000:0") as url:
        body = {"model": "llama3", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}
        reply = requests.post(
            f"{url}/v1/chat/completions", json=body, headers={"Authorization": f"Bearer {KEY}"}, timeout=200
        )
    assert reply.json()["choices"][0]["message"]["content"]
