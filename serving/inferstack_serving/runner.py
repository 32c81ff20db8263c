"""One model: its queue, and the proven engine that is kept running for it."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import aiohttp

from inferstack_serving.admission import Admission
from inferstack_serving.call import Call
from inferstack_serving.engine import Engine
from inferstack_serving.engine_kinds import Abilities
from inferstack_serving.launch import MACHINE_VARIABLE, LaunchError, LaunchSpec, gave_up
from inferstack_serving.refusal import Refusal, engine_stopped

log = logging.getLogger("gateway")

_NO_TOOLS = (
    "tool_choice requires a tool call, and this model's chat template has no tools. "
    "Serve a model that has, or give one with --chat-template-file in engineArgs."
)
_SECONDS_TO_AWAIT_RESTART = 15
_LONGEST_PAUSE = 30
_RESTARTS_BEFORE_TELLING = 3
# These bear on the gateway alone.
_NOT_OF_THE_ENGINE = ("auth", "start_timeout_seconds", "passthrough", "silence_seconds", "linger_seconds")


class Runner:
    def __init__(self, launch: LaunchSpec) -> None:
        self.launch = launch
        self.admission = Admission()
        self.abilities = Abilities()
        self.restarts = 0
        self._engine: Engine | None = None
        # With the model's path. None until an engine has answered.
        self._proven: LaunchSpec | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._retiring: set[asyncio.Task[None]] = set()

    @property
    def ready(self) -> bool:
        return self._engine is not None and self._engine.alive

    def runs(self, launch: LaunchSpec) -> bool:
        return self.ready and replace(self.launch, **{it: getattr(launch, it) for it in _NOT_OF_THE_ENGINE}) == launch

    def state(self) -> dict[str, Any]:
        load = {"busy": self.admission.busy, "waiting": self.admission.waiting}
        return {"name": self.launch.model_name, "ready": self.ready, "restarts": self.restarts, **load}

    def adopt(self, launch: LaunchSpec, engine: Engine | None) -> None:
        """With a proven `engine`, new requests go to it, and the old one ends after its last."""
        self.launch = launch
        self.admission.resize(launch.concurrency)
        if engine:
            self._let_go()
            self._engine, self._proven, self.abilities = engine, engine.launch, engine.abilities
            self.resume()

    async def suspend(self) -> None:
        """Returns when the engine's memory is free."""
        self._let_go()
        if self._retiring:
            await asyncio.wait(self._retiring)

    def resume(self) -> None:
        if self._proven and not self._keeper:
            self._keeper = asyncio.create_task(self._keep_running(self._proven))

    async def retire(self) -> None:
        """Answers what is queued, and ends."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.launch.drain_seconds):
                while self.admission.busy:
                    await asyncio.sleep(0.05)
        await self.close()

    async def close(self) -> None:
        self._let_go()
        # A task that is cancelled before its first step would skip its cleanup.
        await asyncio.sleep(0)
        for task in self._retiring:
            task.cancel()
        await asyncio.gather(*self._retiring, return_exceptions=True)

    @asynccontextmanager
    async def exchange(self, call: Call) -> AsyncIterator[aiohttp.ClientResponse]:
        """The engine's answer to `call`, whatever its status. Leaving the context frees the slots."""
        async with self.admission.slots(call.choices, len(call.payload)) if call.choices else nullcontext():
            engine, slot, reply = await self._send(call)
            try:
                yield reply
            finally:
                reply.close()
                engine.slots.release(slot)

    async def engine_metrics(self) -> bytes:
        if self._engine and self.ready:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(3), self._engine.client.get("/metrics") as reply:
                    return await reply.read() if reply.status == 200 else b""
        return b""

    async def _send(self, call: Call) -> tuple[Engine, int | None, aiohttp.ClientResponse]:
        """A request that never reached the engine waits for its restart instead of failing."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + _SECONDS_TO_AWAIT_RESTART
        while self._proven and clock() < deadline:
            if (engine := self._engine) and engine.alive:
                if call.needs_tool_call and not engine.abilities.calls_tools:
                    raise Refusal(400, _NO_TOOLS, "unsupported_parameter", "tool_choice")
                slot = engine.slots.take(call.blocks, call.choices)
                payload = call.payload if slot is None else b'{"id_slot": %d, %b' % (slot, call.payload[1:])
                try:
                    headers = {"Content-Type": call.content_type}
                    request = engine.client.request(
                        call.method, call.path, params=call.query, data=payload, headers=headers, allow_redirects=False
                    )
                    return engine, slot, await request
                except BaseException as error:
                    engine.slots.release(slot)
                    if not isinstance(error, aiohttp.ClientError):
                        raise
                    # A Unix socket is reset if its request was never read, and only closed if it was.
                    if not isinstance(error, aiohttp.ClientOSError | aiohttp.ClientConnectionResetError):
                        raise engine_stopped() from None
            await asyncio.sleep(0.05)
        raise Refusal(503, "The model is loading. Try again shortly.", "model_loading")

    def _let_go(self) -> None:
        engine, keeper, self._engine, self._keeper = self._engine, self._keeper, None, None
        if keeper:
            keeper.cancel()
        for task in filter(None, (keeper, asyncio.create_task(_drain(engine)) if engine else None)):
            self._retiring.add(task)
            task.add_done_callback(self._retiring.discard)

    async def _keep_running(self, launch: LaunchSpec) -> None:
        failures = 0
        while True:
            if engine := self._engine:
                log.error("The engine %s; restarting it", await engine.failure())
                self._engine = None
                self.restarts += 1
                await asyncio.shield(engine.stop())
            try:
                self._engine = await Engine.start(launch)
                failures = 0
            except (LaunchError, OSError) as error:
                log.error("%s", error)
                failures += 1
                # It is tried on all the same, but `pulumi up` need not wait for it.
                if failures >= _RESTARTS_BEFORE_TELLING and (machine := os.environ.get(MACHINE_VARIABLE)):
                    log.error("%sits engine failed to start %d times in a row", gave_up(machine), failures)
                await asyncio.sleep(min(0.25 * 2 ** min(failures, 8), _LONGEST_PAUSE))


async def _drain(engine: Engine) -> None:
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(engine.launch.drain_seconds):
                while engine.slots.in_flight:
                    await asyncio.sleep(0.05)
    finally:
        await asyncio.shield(engine.stop())
