"""A request as the engine gets it."""

import json
from dataclasses import dataclass
from typing import Any

from inferstack_serving.protocols import Protocol, protocol_at
from inferstack_serving.refusal import Refusal


@dataclass(frozen=True)
class Call:
    path: str
    payload: bytes
    client_streams: bool
    engine_streams: bool
    # 0 for what generates nothing, and so waits in no queue.
    prompts: int = 1
    choices_per_prompt: int = 1
    # Top-level fields that the engine does not read, and keywords of a schema that the reply may break.
    ignored: tuple[str, ...] = ()
    # None leaves the choice of a slot to the engine.
    blocks: tuple[int, ...] | None = ()
    needs_tool_call: bool = False
    model: str | None = None
    method: str = "POST"
    query: str = ""
    content_type: str = "application/json"
    # The stream ends with the usage for our count alone.
    hides_usage: bool = False
    # Its `max_tokens` is a ceiling that the engine refuses unless there is room for all of it.
    has_ceiling: bool = False

    @property
    def choices(self) -> int:
        return self.prompts * self.choices_per_prompt

    @property
    def protocol(self) -> Protocol:
        return protocol_at(self.path)


def payload_of(body: dict[str, Any]) -> bytes:
    try:
        return json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        raise Refusal(400, "A number in the request is too large.") from None
