"""The shipped stack, as a newcomer's machine meets it. The real Pulumi CLI, converter, stock engine and model."""

from pathlib import Path

import pytest
import requests
from openai import OpenAI

from inferstack.engines.llama_cpp.mix import MIX
from inferstack.engines.llama_cpp.release import TAG
from tests.support import bare
from tests.support.cli import assert_runs_our_kernels
from tests.support.conformance import assert_conforms
from tests.support.engine_releases import engine_releases, stock_archive
from tests.support.gateway import HELLO
from tests.support.hub import Hub
from tests.support.local import processes_of
from tests.support.models import REPO, cache_with_converter, small_safetensors
from tests.support.processes import addresses_of, engines_among, variables_of, words_of
from tests.support.project import PASSPHRASE, Project


class BareProject(Project):
    """Pulumi gets no compiler and none of the tests' variables. Only the system's store knows the lab's authority."""

    def __init__(self, folder, variables):
        self._variables = variables
        super().__init__(folder, forked=False)

    def command(self, *arguments):
        own = {name: it for name, it in self.environment.items() if name.startswith(("PULUMI_", "INFERSTACK_DATA"))}
        return bare.bare(super().command(*arguments), own | self._variables, bare.HOST_PROGRAMS)


@pytest.fixture
def cache(tmp_path):
    return cache_with_converter(tmp_path / "cache")


def test_the_shipped_stack_answers_from_a_downloaded_engine(tmp_path, cache):
    stock_archive()
    with Hub() as hub, engine_releases() as github:
        hub.add(REPO, {it.name: it for it in small_safetensors().glob("[!.]*") if it.suffix != ".lock"})
        places = {"HOME": str(tmp_path), "INFERSTACK_CACHE_DIR": str(cache), "HF_ENDPOINT": hub.url}
        project = BareProject(tmp_path, {**places, **github.variables, "RUNPOD_API_KEY": "a-cloud-key"})
        try:
            preview = project.preview()
            assert ("llama.cpp on" in preview, "LocalServer" in preview, github.requests) == (True, True, [])

            log = project.up()

            outputs = project.outputs()
            assert_answers(outputs)
            processes = processes_of(outputs["deployment"]["id"])
            (program,) = cache.glob("engine/*/bin/llama-server")
            assert (program.parents[1].name.split("-")[0], len(github.downloads)) == (TAG, 1)
            assert [Path(it.exe()) for it in engines_among(processes)] == [program.resolve()]
            assert addresses_of(processes) == {"127.0.0.1"}
            assert_runs_our_kernels(project)
            (weights,) = {Path(word) for it in processes for word in words_of(it) if word.endswith(f"-{MIX}.gguf")}
            assert outputs["plan"]["weightsBytes"] == pytest.approx(weights.stat().st_size, rel=0.02)
            server_log = next((tmp_path / "data").rglob("server.log")).read_text()
            seen = f"{log} {server_log} {project.stored_text()} {[(words_of(p), variables_of(p)) for p in processes]}"
            assert [secret in seen for secret in (outputs["apiKey"], PASSPHRASE, "a-cloud-key")] == [False] * 3

            project.up("--expect-no-changes")
            assert processes_of(outputs["deployment"]["id"]) == processes
        finally:
            project.destroy()

    assert processes_of(outputs["deployment"]["id"]) == []
    assert (project.resources(), list((tmp_path / "data/local").iterdir())) == ([], [])


def assert_answers(outputs):
    client = OpenAI(base_url=outputs["baseUrl"], api_key=outputs["apiKey"])
    request = {"model": outputs["modelName"], "messages": HELLO, "max_tokens": 8, "temperature": 0}
    # The first reply fills the prompt's cache, as the two that are compared then find it.
    client.chat.completions.create(**request)
    text = client.chat.completions.create(**request).choices[0].message.content
    pieces = [it.choices[0].delta.content or "" for it in client.chat.completions.create(**request, stream=True)]
    assert "hello" in text.lower()
    assert "".join(pieces) == text
    body, headers = {"instances": [{"prompt": "Hi", "max_tokens": 4}]}, client.auth_headers
    assert requests.post(outputs["predictUrl"], json=body, headers=headers, timeout=300).json()["predictions"][0]
    assert requests.post(outputs["predictUrl"], json=body, timeout=300).status_code == 401
    assert_conforms(outputs)
    assert (outputs["reach"], outputs["modelName"], outputs["plan"]["fits"]) == ("loopback", "local", True)
