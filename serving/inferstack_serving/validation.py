"""From a client's bytes to a call that is safe to give the engine. Every fault is a `Refusal`."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import from_json

from inferstack_serving import limits, llama_cpp_requests
from inferstack_serving.bodies import Body, Chat, Completion, Generation, Prediction
from inferstack_serving.launch import LaunchSpec
from inferstack_serving.refusal import Refusal, context_exceeded
from inferstack_serving.slots import prompt_blocks

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
_PREDICTION_TOKENS = 256
# Fields that we do not pass on, and without which the reply would be another than the client counts on.
_DEMANDS = {
    **dict.fromkeys(("functions", "function_call"), "Use tools and tool_choice"),
    **dict.fromkeys(
        ("grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex", "guided_choice",
         "guided_grammar"),
        "Use response_format with a JSON schema",
    ),
    **dict.fromkeys(("suffix", "best_of", "echo", "prompt_logprobs", "audio", "web_search_options"), "Leave it out"),
}  # fmt: skip
_HARMLESS = (("best_of", 1), ("function_call", "none"))
_Kind = TypeVar("_Kind", bound=Body)


@dataclass(frozen=True)
class Call:
    path: str
    payload: bytes
    client_streams: bool
    engine_streams: bool
    prompts: int = 1
    choices_per_prompt: int = 1
    # Top-level fields that were dropped, and keywords of a schema that the reply may break.
    ignored: tuple[str, ...] = ()
    blocks: tuple[int, ...] = ()
    needs_tool_call: bool = False

    @property
    def choices(self) -> int:
        return self.prompts * self.choices_per_prompt


def openai_call(path: str, raw: bytes, launch: LaunchSpec) -> Call:
    return _call(path, _decoded(raw.removeprefix(BOM_UTF8)), launch)


def prediction_calls(raw: bytes, launch: LaunchSpec) -> list[Call]:
    """KServe's v1 request: each instance's prompt is one user message."""
    chats = (
        {
            "messages": [{"role": "user", "content": instance.prompt}],
            "max_tokens": instance.max_tokens or min(_PREDICTION_TOKENS, launch.context),
            "temperature": instance.temperature,
        }
        for instance in _typed(Prediction, _decoded(raw.removeprefix(BOM_UTF8))).instances
    )
    return [_call(CHAT, chat, launch) for chat in chats]


def require_model(name: str | None, launch: LaunchSpec) -> None:
    if name not in (None, launch.model_name):
        message = f"The model {str(name)[:80]!r} does not exist. This endpoint serves {launch.model_name!r}."
        raise Refusal(404, message, "model_not_found", "model")


def _call(path: str, document: dict[str, Any], launch: LaunchSpec) -> Call:
    request: Generation = _typed(Chat, document) if path == CHAT else _typed(Completion, document)
    require_model(request.model, launch)
    dropped = [key for key in document if key not in type(request).model_fields]
    _refuse_demands(document, dropped)
    body = request.model_dump(by_alias=True, exclude_none=True) | {"model": launch.model_name}
    if "max_completion_tokens" in body:
        body["max_tokens"] = body.pop("max_completion_tokens")
    if not request.stream:
        body.pop("stream_options", None)
    prompts = _prompts(body)
    _check_sizes(body, prompts, launch)
    _check_schemas(body)
    loose = llama_cpp_requests.adapt(body, launch) if launch.engine == "llama.cpp" else set()
    try:
        payload = json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        raise Refusal(400, "A number in the request is too large.") from None
    ignored = (*dropped, *(f"schema.{keyword.lstrip('$')}" for keyword in sorted(loose)))
    streams = bool(request.stream), bool(body.get("stream"))
    needs_tools = body.get("tool_choice") == "required"
    return Call(path, payload, *streams, len(prompts), request.n or 1, ignored, prompt_blocks(prompts[0]), needs_tools)


def _refuse_demands(document: dict[str, Any], dropped: list[str]) -> None:
    for key in dropped:
        if key in _DEMANDS and document[key] not in (None, False, "", [], {}) and (key, document[key]) not in _HARMLESS:
            raise Refusal(400, f"{key} is not supported here. {_DEMANDS[key]}.", "unsupported_parameter", key)


def _decoded(raw: bytes | str, what: str = "The body") -> dict[str, Any]:
    try:
        document = from_json(raw, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        if "recursion limit" not in str(error):
            raise Refusal(400, f"{what} is not valid JSON in UTF-8: {error}.", "invalid_json") from None
        raise _too_deep(what) from None
    if not isinstance(document, dict):
        raise Refusal(400, f"{what} must be a JSON object.")
    level: list[Any] = [document]
    for _ in range(limits.NESTING):
        level = [child for parent in level for child in _children(parent) if isinstance(child, dict | list)]
        if not level:
            return document
    raise _too_deep(what)


def _too_deep(what: str) -> Refusal:
    return Refusal(400, f"{what} is nested more than {limits.NESTING} levels deep.", "nested_too_deeply")


def _children(value: dict[str, Any] | list[Any]) -> Any:
    return value.values() if isinstance(value, dict) else value


def _typed(kind: type[_Kind], document: dict[str, Any]) -> _Kind:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        # Of a union's complaints, the one that got furthest is about what the client meant.
        detail = max(error.errors(include_input=False, include_url=False), key=lambda it: len(it["loc"]))
    param = ".".join(_known_steps(document, detail["loc"]))[:200]
    if param.endswith("image_url.url"):
        raise Refusal(400, "Send images inline, as data:image/... URLs. This server fetches none.", param=param)
    raise Refusal(400, f"{param}: {detail['msg'][:300]}.", param=param)


def _known_steps(document: Any, location: tuple[int | str, ...]) -> Iterator[str]:
    """Pydantic's location also names the members of unions, which mean nothing to a client."""
    for position, step in enumerate(location):
        if (isinstance(document, dict) and step in document) or (isinstance(document, list) and isinstance(step, int)):
            document = document[step]  # type: ignore[index]
            yield str(step)
        elif isinstance(document, dict) and position == len(location) - 1 and str(step).isidentifier():
            yield str(step)


def _prompts(body: dict[str, Any]) -> list[Any]:
    if "messages" in body:
        return ["".join(text for message in body["messages"] for text in _texts(message))]
    prompt = body["prompt"]
    return prompt if isinstance(prompt, list) and not isinstance(prompt[0], int) else [prompt]


def _texts(message: dict[str, Any]) -> Iterator[str]:
    if "content" not in message and not (message["role"] == "assistant" and message.get("tool_calls")):
        raise Refusal(400, f"A {message['role']} message needs content.", param="messages")
    content = message.get("content", "")
    yield from (content,) if isinstance(content, str) else (part.get("text", "") for part in content)
    for call in message.get("tool_calls", ()):
        # The engine parses this string, so it is held to the body's own rules.
        call["function"]["arguments"] = call["function"]["arguments"] or "{}"
        _decoded(call["function"]["arguments"], "A tool call's `arguments`")
        yield call["function"]["arguments"]


def _check_sizes(body: dict[str, Any], prompts: list[Any], launch: LaunchSpec) -> None:
    for prompt in prompts:
        if len(prompt) > launch.context * (limits.CHARACTERS_PER_TOKEN if isinstance(prompt, str) else 1):
            raise context_exceeded(launch.context)
    # It is a ceiling, and the context is the lower one. Without it, vLLM would end a text completion at 16 tokens.
    if body.get("max_tokens", 0) >= launch.context and ("messages" in body or launch.engine == "llama.cpp"):
        del body["max_tokens"]
    if body.get("n", 1) > launch.concurrency:
        raise Refusal(400, f"n is above this endpoint's concurrency of {launch.concurrency}.", param="n")
    if body.get("n", 1) * len(prompts) > max(limits.INSTANCES, launch.concurrency):
        raise Refusal(400, "Too many prompts for this n. Send several requests.", param="n")


def _check_schemas(body: dict[str, Any]) -> None:
    schemas = [body[key] for key in ("tools", "response_format") if key in body]
    if not schemas:
        return
    if len(json.dumps(schemas)) > limits.SCHEMA_BYTES:
        raise Refusal(400, f"Tools and schemas take more than {limits.SCHEMA_BYTES // 1024} KiB. Send fewer.")
    references = 0
    while schemas:
        node = schemas.pop()
        schemas += [child for child in _children(node) if isinstance(child, dict | list)]
        if isinstance(node, dict):
            references += "$ref" in node
            if isinstance(node.get("$ref"), str) and not node["$ref"].startswith("#"):
                raise Refusal(400, "A schema's $ref must start with #. This server fetches no schema.")
            if isinstance(node.get("pattern"), str) and len(node["pattern"]) > limits.SCHEMA_PATTERN_LENGTH:
                raise Refusal(400, f"A schema's pattern is longer than {limits.SCHEMA_PATTERN_LENGTH} characters.")
    if references > limits.SCHEMA_REFERENCES:
        raise Refusal(400, f"The schemas hold more than {limits.SCHEMA_REFERENCES} references.")
