"""Carries one call to the engine and its reply back, and counts its tokens."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import aiohttp
from starlette.responses import Response

from inferstack_serving import events
from inferstack_serving.call import Call, payload_of
from inferstack_serving.engine_kinds import kind_of
from inferstack_serving.outlet import EVENT_STREAM, JSON, Outlet, UntilHangUp
from inferstack_serving.protocols import ENGINES_OWN, OPENAI, PREDICT, Tokens
from inferstack_serving.refusal import Refusal, context_exceeded, engine_stopped
from inferstack_serving.runner import Runner

_TOO_LONG = ("context size", "context length", "max_model_len")


class Relay:
    def __init__(self, runner: Runner, count: Callable[[Tokens], None]) -> None:
        self._runner, self._count = runner, count

    def response(self, call: Call) -> Response:
        ignored = ", ".join(name for name in call.ignored[:20] if re.fullmatch(r"[\w.]+", name, re.ASCII))[:400]
        headers = {"X-Ignored-Fields": ignored} if ignored else {}

        async def answer(outlet: Outlet) -> None:
            async with self._exchange(call) as reply:
                if call.engine_streams and not call.client_streams:
                    await outlet.document(await self._joined(reply, call))
                elif reply.content_type == EVENT_STREAM:
                    await self._stream(reply, call, outlet)
                else:
                    body = await _body(reply)
                    self._count_in(body, call)
                    await outlet.whole(body, reply.headers.get("Content-Type", JSON), reply.status)

        return UntilHangUp(answer, call.protocol, self._runner.launch.silence_seconds, call.client_streams, headers)

    def predictions(self, calls: list[Call]) -> Response:
        async def text_of(call: Call) -> str:
            async with self._exchange(call) as reply:
                if call.engine_streams:
                    whole = await self._joined(reply, call)
                else:
                    self._count_in(body := await _body(reply), call)
                    whole = json.loads(body)
            return whole["choices"][0]["message"]["content"] or ""

        async def answer(outlet: Outlet) -> None:
            try:
                async with asyncio.TaskGroup() as group:
                    texts = [group.create_task(text_of(call)) for call in calls]
            except* Refusal as refusals:
                raise refusals.exceptions[0] from None
            await outlet.document({"predictions": [text.result() for text in texts]})

        return UntilHangUp(answer, PREDICT, self._runner.launch.silence_seconds)

    @asynccontextmanager
    async def _exchange(self, call: Call) -> AsyncIterator[aiohttp.ClientResponse]:
        """A reply to pass on. The engine's own routes keep their own errors."""
        async with self._runner.exchange(call) as reply:
            if reply.status == 200 or call.protocol is ENGINES_OWN:
                yield reply
                return
            refusal = self._refusal(reply.status, _message_in(await _body(reply)))
        if refusal.code != "context_length_exceeded" or not call.has_ceiling:
            raise refusal
        # The context is the lower ceiling, unless the prompt alone is too long.
        body = {name: it for name, it in json.loads(call.payload).items() if not re.fullmatch("max_.*tokens", name)}
        async with self._exchange(replace(call, payload=payload_of(body), has_ceiling=False)) as reply:
            yield reply

    def _refusal(self, status: int, message: str) -> Refusal:
        launch = self._runner.launch
        if kind_of(launch).is_own_fault(status, message):
            return Refusal(503 if status == 503 else 502, f"The engine failed: {message}", "engine_error")
        if any(words in message for words in _TOO_LONG):
            return context_exceeded(launch.context, f"The engine says: {message}")
        return Refusal(404 if status == 404 else 400, message)

    async def _joined(self, reply: aiohttp.ClientResponse, call: Call) -> dict[str, Any]:
        whole = await events.joined_reply(reply, call)
        self._count(call.protocol.tokens(whole))
        return whole

    async def _stream(self, reply: aiohttp.ClientResponse, call: Call, outlet: Outlet) -> None:
        reports_each_choice = call.choices > 1 and call.path in OPENAI and self._runner.launch.engine == "llama.cpp"
        runs = events.with_one_usage(reply, call) if reports_each_choice else events.whole_events(reply, call.protocol)
        tokens = Tokens()
        await outlet.start(EVENT_STREAM)
        try:
            async for data in runs:
                for event, report in events.reports_in(data):
                    tokens = Tokens(*map(max, tokens, call.protocol.tokens(report)))
                    if call.hides_usage and not report.get("choices"):
                        data = data.replace(event, b"")
                if data:
                    await outlet.write(data)
        finally:
            self._count(tokens)

    def _count_in(self, body: bytes, call: Call) -> None:
        with suppress(ValueError):
            if b'"usage"' in body and isinstance(document := json.loads(body), dict):
                self._count(call.protocol.tokens(document))


async def _body(reply: aiohttp.ClientResponse) -> bytes:
    try:
        return await reply.read()
    except aiohttp.ClientError:
        raise engine_stopped() from None


def _message_in(body: bytes) -> str:
    try:
        document = json.loads(body)
        error = document.get("error") or document.get("detail") or document
        return str(error["message"] if isinstance(error, dict) else error)[:1000]
    except (ValueError, KeyError, AttributeError):
        return body[:1000].decode(errors="replace")
