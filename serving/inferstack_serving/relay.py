"""Carries one call to the engine and its reply back, and drops both when the client hangs up."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from inferstack_serving import events
from inferstack_serving.gateway import Gateway
from inferstack_serving.refusal import Refusal, context_exceeded, engine_stopped
from inferstack_serving.validation import Call

# llama.cpp answers 500 whenever it cannot read a request. Only these are faults of its own.
_ENGINE_FAULTS = ("Compute error", "Context size has been exceeded", "Invalid input batch", "bad_alloc")
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class UntilHangUp(Response):
    """A response that is still to be worked out. The work is cancelled if the client goes away."""

    def __init__(self, work: Callable[[Scope, Receive, Send], Awaitable[None]]) -> None:
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        work, watch = asyncio.ensure_future(self._work(scope, receive, send)), asyncio.ensure_future(hang_up())
        try:
            await asyncio.wait([work, watch], return_when=asyncio.FIRST_COMPLETED)
        finally:
            watch.cancel()
            work.cancel()
            await asyncio.wait([work])
        if not work.cancelled():
            work.result()


def openai_response(gateway: Gateway, call: Call) -> Response:
    ignored = ", ".join(name for name in call.ignored[:20] if re.fullmatch(r"[\w.]+", name, re.ASCII))[:400]
    headers = {"X-Ignored-Fields": ignored} if ignored else {}

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if call.client_streams:
            await _stream(gateway, call, headers, send)
        else:
            await JSONResponse(await _whole_reply(gateway, call), headers=headers)(scope, receive, send)

    return UntilHangUp(answer)


def kserve_response(gateway: Gateway, calls: list[Call]) -> Response:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                replies = [group.create_task(_whole_reply(gateway, call)) for call in calls]
        except* Refusal as refusals:
            raise refusals.exceptions[0] from None
        texts = [reply.result()["choices"][0]["message"]["content"] or "" for reply in replies]
        await JSONResponse({"predictions": texts})(scope, receive, send)

    return UntilHangUp(answer)


async def _whole_reply(gateway: Gateway, call: Call) -> Any:
    async with gateway.exchange(call) as reply:
        await _require_success(gateway, reply)
        return await events.joined_reply(reply, call) if call.engine_streams else json.loads(await _body(reply))


async def _stream(gateway: Gateway, call: Call, headers: dict[str, str], send: Send) -> None:
    last = b""
    async with gateway.exchange(call) as reply:
        await _require_success(gateway, reply)
        raw_headers = [(name.lower().encode(), value.encode()) for name, value in (_STREAM_HEADERS | headers).items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw_headers})
        try:
            async for data in events.with_one_usage(reply, call) if call.choices > 1 else events.whole_events(reply):
                await send({"type": "http.response.body", "body": data, "more_body": True})
        except Refusal as refusal:
            last = events.encoded(refusal.for_openai())
    await send({"type": "http.response.body", "body": last})


async def _body(reply: aiohttp.ClientResponse) -> bytes:
    try:
        return await reply.read()
    except aiohttp.ClientError:
        raise engine_stopped() from None


async def _require_success(gateway: Gateway, reply: aiohttp.ClientResponse) -> None:
    if reply.status == 200:
        return
    message = _message_in(await _body(reply))
    is_llama_cpp = gateway.launch is not None and gateway.launch.engine == "llama.cpp"
    unreadable = is_llama_cpp and reply.status in (500, 501) and not any(fault in message for fault in _ENGINE_FAULTS)
    if reply.status >= 500 and not unreadable:
        raise Refusal(503 if reply.status == 503 else 502, f"The engine failed: {message}", "engine_error")
    if gateway.launch and ("context size" in message or "context length" in message):
        raise context_exceeded(gateway.launch.context, f"The engine says: {message}")
    raise Refusal(400, message)


def _message_in(body: bytes) -> str:
    try:
        document = json.loads(body)
        error = document.get("error") or document.get("detail") or document
        return str(error["message"] if isinstance(error, dict) else error)[:1000]
    except (ValueError, KeyError, AttributeError):
        return body[:1000].decode(errors="replace")
