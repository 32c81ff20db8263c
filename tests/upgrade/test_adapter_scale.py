"""An adapter that the last release served at a wrong scale."""

import json
import math

import pytest

from tests.support.local import ask, local_project
from tests.support.models import REPO, write_adapter
from tests.support.releases import python_path


def logprob_of(project, model):
    """From no cache: a prompt that is read in other pieces is rounded otherwise, which a random adapter enlarges."""
    ask(outputs := project.outputs(), model=outputs["modelName"])
    reply = ask(outputs, model=model, max_tokens=1, temperature=0, logprobs=True).json()
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    return reply["choices"][0]["logprobs"]["content"][0]["logprob"]


@pytest.mark.long
def test_the_next_up_gives_rslora_its_scale(tmp_path, format_two, llama_server, gguf_model):
    plain, stabilized = (write_adapter(tmp_path / it) for it in ("plain", "stabilized"))
    # The same scale for PEFT.
    config = json.loads((file := stabilized / "adapter_config.json").read_text())
    file.write_text(
        json.dumps(config | {"use_rslora": True, "lora_alpha": config["lora_alpha"] / math.sqrt(config["r"])})
    )
    settings = {"adapters.plain": str(plain), "adapters.stabilized": str(stabilized)}

    with local_project(tmp_path / "project", REPO, environment=python_path(format_two)) as project:
        project.configure({**settings, "local.serverPath": str(llama_server)})
        project.up()
        assert logprob_of(project, "stabilized") != pytest.approx(logprob_of(project, "plain"), abs=0.05)

        project.environment |= python_path()
        project.up()

        assert logprob_of(project, "stabilized") == pytest.approx(logprob_of(project, "plain"), abs=1e-3)
        assert project.steps() == []
