"""One entry for each token, though llama.cpp has none for what it drafts."""

import json
from dataclasses import replace

import pytest

from tests.support.gateway import events_of, launch_for, running_gateway
from tests.support.task_models import image_url, seer

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
REPEATING = "one two three four five six seven eight nine ten red green blue pink black white " * 4 + "one two"
GREEDY = {"temperature": 0, "max_tokens": 16}


def forcing(text):
    return {"grammar": f"root ::= {json.dumps(text, ensure_ascii=False)}", "temperature": 0}


@pytest.fixture(scope="module")
def gateway(llama_server, gguf_model, tmp_path_factory):
    launch = launch_for(llama_server, gguf_model, 512, 2)
    with running_gateway(launch, tmp_path_factory.mktemp("drafting")) as running:
        yield running


def choice_of(gateway, path, body):
    """With the usage. A stream must come to the same."""
    if not body.get("stream"):
        reply = gateway.post(body, path).json()
        assert "choices" in reply, reply
        return reply["choices"][0], reply["usage"]
    *chunks, last = events_of(gateway.post(body | {"stream_options": {"include_usage": True}}, path, stream=True))
    assert last == "[DONE]"
    return json.loads(chunks[0])["choices"][0], json.loads(chunks[-1])["usage"]


def test_drafted_tokens_have_the_figures_of_an_engine_that_drafts_nothing(gateway, llama_server, gguf_model, tmp_path):
    body = {"prompt": REPEATING, "logprobs": 2, **GREEDY}
    reply = gateway.post(body, COMPLETIONS).json()
    got = reply["choices"][0]["logprobs"]
    plain = launch_for(llama_server, gguf_model, 512, 1, engineArgs="--spec-type none")
    # The gateway passes on the engine's own reply to a list.
    with running_gateway(plain, tmp_path) as reference:
        wanted = reference.post({"prompt": [REPEATING], "n_probs": 2, **GREEDY}, "/completion").json()
    wanted = wanted["completion_probabilities"]

    assert reply["timings"]["draft_n_accepted"] > 5
    assert (got["tokens"], len(wanted)) == ([it["token"] for it in wanted], 16)
    # A batch sums in another order, and rounding each layer's input to eight bits enlarges that.
    alike = pytest.approx([it["logprob"] for it in wanted], rel=0.3, abs=0.03)
    assert got["token_logprobs"] == alike
    second = [[min(top.values()) for top in got["top_logprobs"]], [it["top_logprobs"][1]["logprob"] for it in wanted]]
    assert second[0] == pytest.approx(second[1], abs=0.5)
    assert got["text_offset"] == [len("".join(got["tokens"][:place])) for place in range(16)]
    own = gateway.post({"prompt": REPEATING, "n_probs": 2, **GREEDY}, "/completion").json()["completion_probabilities"]
    assert [it["logprob"] for it in own] == alike
    assert gateway.post({"prompt": ["A", "B"], "n_probs": 2}, "/completion").json()["error"]["param"] == "n_probs"


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_that_repeats_has_an_entry_for_each_token(gateway, stream):
    messages = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": REPEATING}]
    body = {"messages": messages, "logprobs": True, "top_logprobs": 3, "stream": stream, **GREEDY}
    before = gateway.metric("llamacpp:spec_decode_num_accepted_tokens_total")
    choice, usage = choice_of(gateway, CHAT, body)
    entries = choice["logprobs"]["content"]

    assert gateway.metric("llamacpp:spec_decode_num_accepted_tokens_total") > before
    assert [len(it["top_logprobs"]) for it in entries] == [3] * usage["completion_tokens"]
    assert choice["delta" if stream else "message"]["content"].endswith("".join(it["token"] for it in entries))
    assert all(it["logprob"] == it["top_logprobs"][0]["logprob"] < 0 for it in entries)


def test_tokens_that_end_inside_a_character_are_listed_with_their_own_bytes(gateway):
    body = {"messages": [{"role": "user", "content": "Hi"}], "logprobs": True, **forcing("é😘한")}
    choice, usage = choice_of(gateway, CHAT, body)
    entries = choice["logprobs"]["content"]

    assert b"".join(bytes(it["bytes"]) for it in entries).decode() == choice["message"]["content"] == "é😘한"
    assert [it["top_logprobs"] for it in entries] == [[]] * usage["completion_tokens"]
    assert len(entries) > 4


def test_each_prompt_and_choice_has_its_own_figures_even_without_alternatives(gateway):
    reply = gateway.openai.completions.create(model="tiny", prompt=["A", "B c"], n=2, logprobs=0, max_tokens=2, seed=1)

    assert [it.index for it in reply.choices] == [0, 1, 2, 3]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (3, 8)
    for it in (choice.logprobs for choice in reply.choices):
        assert it.top_logprobs == [dict([pair]) for pair in zip(it.tokens, it.token_logprobs, strict=True)]


def test_a_token_that_was_held_back_for_a_stop_sequence_keeps_its_own_text(gateway):
    body = {"prompt": "Say", "logprobs": 1, "stop": ["blue cat"], "stream": True, **forcing(" blue dog")}
    choice, _ = choice_of(gateway, COMPLETIONS, body)

    assert "".join(choice["logprobs"]["tokens"]) == choice["text"] == " blue dog"


def test_the_route_that_has_none_says_so(gateway):
    for field in ({"top_logprobs": 2}, {"include": ["message.output_text.logprobs"]}):
        assert gateway.post({"input": "Hi", **field}, "/v1/responses").json()["error"]["param"] in field


@pytest.mark.long
def test_beside_an_image_drafted_tokens_have_their_figures_too(llama_server, tmp_path):
    content = [{"type": "image_url", "image_url": {"url": image_url((200, 0, 0))}}, {"type": "text", "text": "Count."}]
    messages = [{"role": "user", "content": content}, {"role": "assistant", "content": REPEATING}]
    launch = seer(llama_server)
    with running_gateway(replace(launch, command=(*launch.command, "--spec-type", "ngram-simple")), tmp_path) as it:
        reply = it.post({"messages": messages, "logprobs": True, "top_logprobs": 1, **GREEDY, "max_tokens": 5}).json()

    assert reply["timings"]["draft_n_accepted"] > 0
    assert [len(it["top_logprobs"]) for it in reply["choices"][0]["logprobs"]["content"]] == [1] * 5
