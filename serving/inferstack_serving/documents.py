"""A client's JSON, read within bounds. Every fault is a `Refusal`."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import from_json

from inferstack_serving import limits
from inferstack_serving.bodies import Body
from inferstack_serving.refusal import Refusal, too_much_text

_Kind = TypeVar("_Kind", bound=Body)


def body_of(raw: bytes, context: int) -> dict[str, Any]:
    # A larger body is allowed for the media in it. As that many values, it would hold up every other request.
    most = limits.body_bytes(context)
    if len(raw) > most and sum(map(raw.count, (b",", b"[", b"{"))) > most // 2:
        raise too_much_text(most)
    return decoded(raw.removeprefix(BOM_UTF8))


def decoded(raw: bytes | str, what: str = "The body") -> dict[str, Any]:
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
        level = [child for parent in level for child in children(parent) if isinstance(child, dict | list)]
        if not level:
            return document
    raise _too_deep(what)


def _too_deep(what: str) -> Refusal:
    return Refusal(400, f"{what} is nested more than {limits.NESTING} levels deep.", "nested_too_deeply")


def children(value: dict[str, Any] | list[Any]) -> Any:
    return value.values() if isinstance(value, dict) else value


def typed(kind: type[_Kind], document: dict[str, Any]) -> _Kind:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        # Of a union's complaints, the one that got furthest is about what the client meant.
        detail = max(error.errors(include_input=False, include_url=False), key=lambda it: len(it["loc"]))
    param = ".".join(_known_steps(document, detail["loc"]))[:200]
    if param.endswith(("image_url.url", "source.url")):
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
