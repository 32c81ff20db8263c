"""Anthropic's Messages on llama.cpp: the fields that it would pass over, and those that its events lack."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from inferstack_serving.call import Call
from inferstack_serving.refusal import Refusal

Json = dict[str, Any]


def adapt(body: Json) -> list[str]:
    """Changes `body` in place. Returns what it leaves out."""
    if body.pop("output_config", {}).get("format"):
        message = "llama.cpp reads no output format on this route. Require a tool, or use /v1/chat/completions."
        raise Refusal(400, message, "unsupported_parameter", "output_config")
    tools, choice = body.pop("tools", ()), body.get("tool_choice", {})
    if (own := [tool for tool in tools if "input_schema" in tool]) and choice.get("type") != "none":
        body["tools"] = own
    if body.get("thinking", {}).get("type") == "disabled":
        body["chat_template_kwargs"] = {"enable_thinking": False, **body.get("chat_template_kwargs", {})}
    ignored = [f"tools.{tool['name']}" for tool in tools if "input_schema" not in tool]
    return ignored + ["tool_choice.disable_parallel_tool_use"] * choice.get("disable_parallel_tool_use", False)


async def mended(events: AsyncIterator[Json], call: Call) -> AsyncIterator[Json]:
    async for event in events:
        block, delta = event.get("content_block", {}), event.get("delta", {})
        if block.get("type") == "tool_use":
            block.setdefault("input", {})
        elif block.get("type") == "thinking":
            block.setdefault("signature", "")
        if delta.get("stop_sequence") and delta["stop_reason"] == "end_turn":
            delta["stop_reason"] = "stop_sequence"
        yield event


async def joined(events: AsyncIterator[Json]) -> Json:
    """What the engine would have answered without streaming."""
    whole: Json = {"usage": {}}
    blocks: dict[int, Json] = {}
    async for event in events:
        if event["type"] == "message_start":
            whole = event["message"]
        elif event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            block |= {key: block.get(key, "") + text for key, text in event["delta"].items() if key != "type"}
        elif event["type"] == "message_delta":
            whole |= {**event["delta"], "usage": whole["usage"] | event["usage"]}
    for block in blocks.values():
        # A call that `max_tokens` cut off keeps its empty input.
        with suppress(KeyError, ValueError):
            block["input"] = json.loads(block.pop("partial_json"))
    return {**whole, "content": list(blocks.values())}
