"""What llama.cpp needs changed in a request, and what it would pass over in silence."""

from typing import Any

from inferstack_serving.grammar import Grammars
from inferstack_serving.launch import LaunchSpec
from inferstack_serving.refusal import Refusal


def adapt(body: dict[str, Any], launch: LaunchSpec) -> set[str]:
    """Changes `body` in place. Returns the keywords of its schemas that a reply may break."""
    if body.pop("echo", False):
        reason = "llama.cpp returns neither the prompt nor its log-probabilities"
        raise Refusal(400, f"echo is not supported: {reason}. Leave it out, or use engine vllm.", param="echo")
    body.setdefault("max_tokens", launch.context)
    if "repetition_penalty" in body:
        body["repeat_penalty"] = body.pop("repetition_penalty")
    _require_tool(body)
    if body.get("logprobs") is True:
        # With 0 alternatives the engine leaves out the chosen token's figure too.
        body["top_logprobs"] = max(1, body.get("top_logprobs", 1))
    # A busy engine notices a hang-up only when it writes, so it always streams. It cannot with tools and logprobs.
    if not body.get("stream") and not (body.get("logprobs") and body.get("tools")):
        body.update(stream=True, stream_options={"include_usage": True})
    return _prepare_schemas(body)


def _require_tool(body: dict[str, Any]) -> None:
    if isinstance(body.get("tool_choice"), dict):
        # The engine would ignore a named tool. Offering only that one has the meaning that the client wants.
        name = body["tool_choice"]["function"]["name"]
        body["tools"] = [tool for tool in body.get("tools", ()) if tool["function"]["name"] == name]
        if not body["tools"]:
            raise Refusal(400, f"tool_choice names {name}, which is not among the tools.", param="tool_choice")
        body["tool_choice"] = "required"
    if body.get("tool_choice") == "required":
        if not body.get("tools"):
            raise Refusal(400, "tool_choice requires a tool call, and there are no tools.", param="tool_choice")
        # With both, the engine follows the format alone.
        body.pop("response_format", None)


def _prepare_schemas(body: dict[str, Any]) -> set[str]:
    form = body.get("response_format", {})
    holders = [("tools", tool["function"], "parameters") for tool in body.get("tools", ())]
    holders += [("response_format", holder, "schema") for holder in (form, form.get("json_schema", {}))]
    if form.get("type") == "json_schema" and "schema" not in form.get("json_schema", {}):
        raise Refusal(400, "response_format needs its schema in json_schema.schema.", param="response_format")
    grammars, loose = Grammars(), set()
    for param, holder, key in holders:
        unenforced = grammars.prepare(holder[key]) if key in holder else set()
        if unenforced and holder.get("strict"):
            names = ", ".join(sorted(unenforced))
            way_out = "Remove that, or set strict to false and check the reply yourself"
            message = f"llama.cpp cannot enforce {names} as this strict schema uses it. {way_out}."
            raise Refusal(400, message, "unsupported_schema", param)
        loose |= unenforced
    return loose
