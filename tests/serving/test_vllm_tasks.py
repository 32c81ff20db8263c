"""Three real vLLM engines behind one gateway."""

import pytest

from inferstack_serving.launch import Attachment, LaunchSpec
from tests.lab.vllm_cpu import vllm_environment, vllm_program
from tests.support.conformance import CAPITAL
from tests.support.gateway import events_of, eventually, running_gateway
from tests.support.models import EMBEDDER, RERANKER, hub_checkpoint, small_safetensors, write_adapter
from tests.support.ports import free_port

pytestmark = [pytest.mark.lab, pytest.mark.long]


def launch_of(name, folder, context, *flags, **fields):
    command = (str(vllm_program()), "serve", "--served-model-name", name, f"--max-model-len={context}", *flags)
    return LaunchSpec(
        name, "vllm", (*command, "--enforce-eager"), context, 2, vllm_environment(), str(folder), **fields
    )


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    adapters = (Attachment("garbled", str(write_adapter(folder / "adapter"))),)
    chat = launch_of(
        "tiny", small_safetensors(), 256, "--enable-lora", aliases=("chat",), adapters=adapters, port=free_port()
    )
    others = (
        launch_of("embed", hub_checkpoint(EMBEDDER), 256, "--runner=pooling", task="embed"),
        launch_of("rank", hub_checkpoint(RERANKER), 512, "--runner=pooling", task="rerank"),
    )
    with running_gateway(chat, folder, ready=False, others=others) as running:
        eventually(lambda: running.health() == 200, 1800)
        yield running


def test_embeddings_and_rankings_have_the_same_form_as_on_llama_cpp(gateway):
    vectors = gateway.openai.embeddings.create(model="embed", input=["a"] * 40).data
    documents = ["Cats purr.", "Paris is the capital of France. " + "It is old. " * 900]
    results = gateway.post({"query": CAPITAL[0]["content"], "documents": documents}, "/v2/rerank").json()["results"]

    assert [(it.index, len(it.embedding)) for it in vectors] == [(index, 384) for index in range(40)]
    assert [(it["index"], round(it["relevance_score"])) for it in results] == [(1, 1), (0, 0)]
    assert gateway.post({"input": "word " * 600}, "/v1/embeddings").json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_an_adapter_and_an_alias_answer_under_their_names(gateway, path):
    def body(model, tokens):
        fields = (
            {"input": CAPITAL, "max_output_tokens": tokens}
            if "resp" in path
            else {"messages": CAPITAL, "max_tokens": tokens}
        )
        return {"model": model, "temperature": 0, **fields}

    base, adapted = gateway.post(body("chat", 32_000), path), gateway.post(body("garbled", 12), path)

    assert (base.json().get("model"), adapted.json().get("model")) == ("chat", "garbled"), base.text
    assert ["capital of France is Paris" in it.text for it in (base, adapted)] == [True, False]
    assert '"model":"chat"' in events_of(gateway.post({**body("chat", 2), "stream": True}, path))[0]
