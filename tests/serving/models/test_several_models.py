"""One gateway before a chat model with an adapter, two embedders and a reranker."""

import base64
import math
import socket
import struct
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from inferstack_serving.spec import limits
from inferstack_serving.spec.launch import Attachment
from tests.support.gateway import HELLO, events_of, eventually, launch_for, running_gateway
from tests.support.models import small_adapter
from tests.support.task_models import embedder, image_url, reranker, seer

PARIS = ["Cats purr.", "Paris is the capital of France.", "France makes wine."]
QUESTION = {"model": "rank", "query": "What is the capital of France?"}


@pytest.fixture(scope="module")
def gateway(llama_server, gguf_model, tmp_path_factory):
    adapters = (Attachment("garbled", str(small_adapter())),)
    chat = replace(launch_for(llama_server, gguf_model, 1024, 1), aliases=("org/gpt-4o",), adapters=adapters)
    raw = replace(embedder(llama_server, "raw"), normalize=False, on_demand=True)
    others = (embedder(llama_server), reranker(llama_server), raw)
    with running_gateway(chat, tmp_path_factory.mktemp("several"), others=others) as running:
        yield running


def vectors(gateway, texts, model="embed", **options):
    return [it.embedding for it in gateway.openai.embeddings.create(model=model, input=texts, **options).data]


def test_every_name_is_listed_with_its_task(gateway):
    assert [(it.id, it.task, it.images) for it in gateway.openai.models.list()] == [
        ("tiny", "chat", False), ("org/gpt-4o", "chat", False), ("garbled", "chat", False), ("embed", "embed", False),
        ("rank", "rerank", False), ("raw", "embed", False),
    ]  # fmt: skip
    assert gateway.openai.models.retrieve("org/gpt-4o").id == "org/gpt-4o"


@pytest.mark.parametrize(
    ("path", "model", "way_out"),
    [
        ("/v1/chat/completions", "embed", "tiny"),
        ("/v1/completions", "rank", "tiny"),
        ("/v1/responses", "embed", "tiny"),
        ("/v1/messages", "rank", "tiny"),
        ("/v1/messages/count_tokens", "embed", "tiny"),
        ("/v1/models/embed:predict", "embed", "tiny"),
        ("/v1/embeddings", "org/gpt-4o", "embed"),
        ("/v1/embeddings", "rank", "embed"),
        ("/v2/rerank", "embed", "rank"),
    ],
)
def test_the_wrong_task_is_a_400_that_names_the_right_model(gateway, path, model, way_out):
    reply = gateway.post({"model": model}, path)
    assert (reply.status_code, f"Use '{way_out}'" in reply.text) == (400, True)


def test_a_batch_keeps_its_order_over_several_turns_in_either_encoding(gateway):
    texts = [f"Sentence number {it}" for it in range(limits.INPUTS_A_TURN + 3)]
    reply = gateway.post({"input": texts, "encoding_format": "base64"}, "/v1/embeddings").json()
    unpacked = struct.unpack("<384f", base64.b64decode(reply["data"][-1]["embedding"]))
    (alone,) = vectors(gateway, texts[-1], encoding_format="float")

    assert ([it["index"] for it in reply["data"]], reply["model"]) == (list(range(len(texts))), "embed")
    assert unpacked == pytest.approx(alone, abs=2e-3)
    assert reply["usage"]["prompt_tokens"] == 5 * len(texts)


def test_only_a_model_that_normalises_gives_vectors_of_length_one(gateway):
    assert math.hypot(*vectors(gateway, "Hello")[0]) == pytest.approx(1)
    assert math.hypot(*vectors(gateway, "Hello", "raw")[0]) > 2


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"input": []}, "input"),
        ({"input": ["a", ""]}, "input.1 is empty"),
        ({"input": ["a", None]}, "input.1 is not a text"),
        ({"input": ["a"] * (limits.INPUTS + 1)}, "input has 2049 texts, and a request may have 2048"),
        ({"input": [[9906, 1917]]}, "check_embedding_ctx_length"),
        ({"input": "word " * 600}, "maximum context length is 512"),
        ({"input": "a", "dimensions": 64}, "384 dimensions"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
    ],
    ids=lambda it: str(it)[:30],
)
def test_a_mistaken_embedding_request_is_told_why(gateway, fields, words):
    reply = gateway.post(fields, "/v1/embeddings")
    assert (reply.status_code, words in reply.json()["error"]["message"]) == (400, True), reply.text


def test_a_ranking_is_best_first_over_all_turns_and_cuts_a_long_document(gateway):
    documents = [
        *["Dogs bark."] * limits.INPUTS_A_TURN,
        "Paris is the capital of France. " + "It is old. " * 900,
        *PARIS,
    ]
    results = gateway.post({**QUESTION, "documents": documents, "top_n": 3}, "/v1/rerank").json()["results"]

    scores = [it["relevance_score"] for it in results]
    assert [it["index"] - limits.INPUTS_A_TURN for it in results] == [2, 0, 3]
    assert 1 > scores[0] > scores[1] > scores[2] > 0
    too_long = gateway.post({"query": "word " * 600, "documents": PARIS}, "/v1/rerank").json()["error"]
    assert (too_long["code"], too_long["param"]) == ("context_length_exceeded", "query")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_an_adapter_answers_only_under_its_own_name(gateway, path):
    def reply(model):
        asked = [{"role": "user", "content": "What is the capital of France?"}]
        body = {"model": model, "max_tokens": 12, "temperature": 0, "input" if "resp" in path else "messages": asked}
        answer = gateway.post(body, path)
        assert answer.json()["model"] == model
        return "capital of France is Paris" in answer.text

    assert [reply(it) for it in ("tiny", "garbled", "org/gpt-4o", "garbled", "tiny")] == [
        True,
        False,
        True,
        False,
        True,
    ]
    assert '"model":"garbled"' in events_of(gateway.chat(model="garbled", stream=True))[0]


@pytest.mark.long
def test_a_photo_of_many_megabytes_is_seen(llama_server, gguf_model, tmp_path):
    photo = {"type": "image_url", "image_url": {"url": image_url((255, 0, 0), padding=8 * 2**20)}}
    asked = [{"role": "user", "content": [photo, {"type": "text", "text": "What colour is this?"}]}]

    tools = [{"type": "function", "function": {"name": "f", "description": "x" * 2**21}}]

    with running_gateway(launch_for(llama_server, gguf_model), tmp_path, others=[seer(llama_server)]) as gateway:
        assert [it.images for it in gateway.openai.models.list()] == [False, True]
        reply = gateway.chat(model="see", messages=asked, temperature=0).json()
        assert "red" in reply["choices"][0]["message"]["content"].lower()
        assert "takes no images" in gateway.chat(messages=asked).text
        assert gateway.chat(model="see", tools=tools).status_code == 413


def test_no_route_fetches_an_image_or_unpacks_a_huge_one(gateway):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        address = f"http://127.0.0.1:{bait.getsockname()[1]}/x"
        for url, words in ((address, "inline"), (image_url((0, 0, 0), claimed_side=30_000), "megapixels")):
            for path, key, part in (
                ("/v1/chat/completions", "messages", {"type": "image_url", "image_url": {"url": url}}),
                ("/v1/responses", "input", {"type": "input_image", "image_url": url}),
                ("/v1/messages", "messages", {"type": "image", "source": {"type": "url", "url": url}}),
            ):
                reply = gateway.post({key: [{"role": "user", "content": [part]}]}, path)
                assert (reply.status_code, words in reply.text) == (400, True)
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_each_engines_metrics_are_told_apart(gateway):
    families = list(text_string_to_metric_families(gateway.get("/metrics").text))
    (running,) = (it for it in families if it.name == "llamacpp:requests_processing")

    assert len(families) == len({it.name for it in families})
    assert {"tiny", "embed", "rank"} <= {sample.labels["model"] for sample in running.samples}


def test_a_crash_of_the_first_engine_leaves_the_others_serving(gateway):
    embedding = gateway.engine("embed")
    gateway.engine("tiny").kill()
    eventually(lambda: gateway.metric("inferstack_engine_restarts") == 1)

    assert gateway.get("/health/ready").status_code == 200
    assert (len(vectors(gateway, "Hello")), gateway.engine("embed")) == (1, embedding)
    assert gateway.post({"messages": HELLO, "max_tokens": 1}).status_code == 200
