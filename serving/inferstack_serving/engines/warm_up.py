"""The real request that an engine must answer before it gets a client's."""

import math
from typing import Any

import aiohttp

from inferstack_serving.api.protocols import CHAT, COMPLETIONS, EMBEDDINGS, RERANK
from inferstack_serving.spec.launch import LaunchSpec

_FEW = {"max_tokens": 4, "temperature": 0}
_PAIRS = {"query": "What is the capital of France?", "documents": ["Paris is the capital of France.", "Cats purr."]}
# By task: what it is said to do, and the requests of which one must work. A base model has no chat template.
_TRIALS: dict[str, tuple[str, dict[str, dict[str, Any]]]] = {
    "chat": (
        "complete a prompt",
        {CHAT: {"messages": [{"role": "user", "content": "Hello"}], **_FEW}, COMPLETIONS: {"prompt": "Hello", **_FEW}},
    ),
    "embed": ("embed a text", {EMBEDDINGS.path: {"input": "Hello"}}),
    "rerank": ("rank documents", {RERANK.path: _PAIRS}),
}


class Unfit(Exception):
    """Its text continues "The engine"."""


async def warm_up(client: aiohttp.ClientSession, launch: LaunchSpec) -> None:
    """The answer must hold real figures: a count of tokens, a vector, or scores."""
    deed, requests = _TRIALS[launch.task]
    for path, body in requests.items():
        async with client.post(path, json={"model": launch.model_name, **body}) as reply:
            figures = _figures(await reply.json(), launch) if reply.status == 200 else []
            if any(figures) and all(isinstance(it, int | float) and math.isfinite(it) for it in figures):
                return
            answer = f"{reply.status} {(await reply.text(errors='replace'))[:300]}"
        # The user's template is there for chats.
        if launch.chat_template:
            break
    raise Unfit(f"cannot {deed} ({answer})")


def _figures(answer: dict[str, Any], launch: LaunchSpec) -> list[Any]:
    if launch.task == "embed":
        return [number for item in answer.get("data", ()) for number in item["embedding"]]
    if launch.task == "rerank":
        return [item["relevance_score"] for item in answer.get("results", ())]
    return [answer.get("usage", {}).get("completion_tokens")]


async def settle_grammars(client: aiohttp.ClientSession, launch: LaunchSpec) -> None:
    """vLLM keeps the grammar backend of its first structured request. With `guidance`, its tool calls would fail."""
    if launch.engine == "vllm" and launch.task == "chat":
        body = {"model": launch.model_name, "prompt": "Hello", "response_format": {"type": "json_object"}, **_FEW}
        # An engine that refuses it still serves all else.
        async with client.post(COMPLETIONS, json=body) as reply:
            await reply.read()
