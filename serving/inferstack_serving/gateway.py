"""Keeps one proven engine behind the routes: starts it, restarts it, and swaps it without losing a request."""

import asyncio
import hmac
import logging
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import aiohttp

from inferstack_serving.admission import Admission
from inferstack_serving.engine import Engine
from inferstack_serving.launch import LAUNCH_VARIABLE, LaunchError, LaunchSpec
from inferstack_serving.refusal import Refusal, engine_stopped
from inferstack_serving.validation import Call

log = logging.getLogger("gateway")

_NO_TOOLS = (
    "tool_choice requires a tool call, and this model's chat template has no tools. "
    "Serve a model that has, or give one with --chat-template-file in engineArgs."
)
_SECONDS_TO_AWAIT_RESTART = 15
_LONGEST_PAUSE = 30


class Gateway:
    def __init__(self) -> None:
        self.launch: LaunchSpec | None = None
        self.admission = Admission()
        self.restarts = 0
        self._keys: tuple[bytes, ...] = ()
        self._engine: Engine | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._retiring: set[asyncio.Task[None]] = set()
        self._has_served = False

    @property
    def ready(self) -> bool:
        return self._engine is not None and self._engine.alive

    def accepts(self, key: bytes) -> bool:
        return any([hmac.compare_digest(key, known) for known in self._keys])  # noqa: C419 (no early exit)

    async def apply(self, launch: LaunchSpec, keys: Sequence[str], make_room: bool = False) -> None:
        """On `LaunchError` what served before still serves. With `make_room` the old engine ends first."""
        if launch.auth and not any(keys):
            raise LaunchError("The launch spec asks for a key, but none was given.")
        if not self._has_served:
            self._adopt(launch, keys)
        if not (self.ready and self.launch and _same_engine(self.launch, launch)):
            located = await _with_model_on_disk(launch)
            engine = await (self._start_instead(located) if make_room else Engine.start(located))
            await self._switch_to(engine)
            log.info("%s has answered", launch.model_name)
        self._adopt(launch, keys)

    async def close(self) -> None:
        await self._switch_to(None)
        await asyncio.sleep(0)
        for task in self._retiring:
            task.cancel()
        await asyncio.gather(*self._retiring, return_exceptions=True)

    @asynccontextmanager
    async def exchange(self, call: Call) -> AsyncIterator[aiohttp.ClientResponse]:
        """The engine's answer to `call`, whatever its status. Leaving the context frees the slots."""
        async with self.admission.slots(call.choices, len(call.payload)):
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

    def _adopt(self, launch: LaunchSpec, keys: Sequence[str]) -> None:
        self.launch, self._keys = launch, tuple(key.encode() for key in keys if key)
        self.admission.resize(launch.concurrency)

    async def _send(self, call: Call) -> tuple[Engine, int | None, aiohttp.ClientResponse]:
        """A request that never reached the engine waits for its restart instead of failing."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + _SECONDS_TO_AWAIT_RESTART
        while self._has_served and clock() < deadline:
            if (engine := self._engine) and engine.alive:
                if call.needs_tool_call and not engine.calls_tools:
                    raise Refusal(400, _NO_TOOLS, "unsupported_parameter", "tool_choice")
                slot = engine.slots.take(call.blocks, call.choices)
                payload = call.payload if slot is None else b'{"id_slot": %d, %b' % (slot, call.payload[1:])
                try:
                    headers = {"Content-Type": "application/json"}
                    return engine, slot, await engine.client.post(call.path, data=payload, headers=headers)
                except BaseException as error:
                    engine.slots.release(slot)
                    if not isinstance(error, aiohttp.ClientError):
                        raise
                    # A Unix socket is reset if its request was never read, and only closed if it was.
                    if not isinstance(error, aiohttp.ClientOSError | aiohttp.ClientConnectionResetError):
                        raise engine_stopped() from None
            await asyncio.sleep(0.05)
        raise Refusal(503, "The model is loading. Try again shortly.", "model_loading")

    async def _start_instead(self, launch: LaunchSpec) -> Engine:
        previous = self._engine.launch if self._engine else None
        await self._switch_to(None)
        await asyncio.gather(*self._retiring)
        try:
            return await Engine.start(launch)
        except BaseException:
            if previous:
                self._keeper = asyncio.create_task(self._keep_running(previous))
            raise

    async def _switch_to(self, engine: Engine | None) -> None:
        old, old_keeper = self._engine, self._keeper
        self._engine = engine
        self._has_served |= engine is not None
        self._keeper = asyncio.create_task(self._keep_running(engine.launch)) if engine else None
        if old:
            task = asyncio.create_task(_retire(old))
            self._retiring.add(task)
            task.add_done_callback(self._retiring.discard)
        if old_keeper:
            old_keeper.cancel()
            await asyncio.wait([old_keeper])

    async def _keep_running(self, launch: LaunchSpec) -> None:
        pause = 0.5
        while True:
            if engine := self._engine:
                log.error("The engine %s; restarting it", await engine.failure())
                self._engine = None
                self.restarts += 1
                await asyncio.shield(engine.stop())
            try:
                self._engine = await Engine.start(launch)
                pause = 0.5
            except (LaunchError, OSError) as error:
                log.error("%s", error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)


def _same_engine(old: LaunchSpec, new: LaunchSpec) -> bool:
    return replace(old, auth=new.auth, start_timeout_seconds=new.start_timeout_seconds) == new


async def _retire(engine: Engine) -> None:
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(engine.launch.drain_seconds):
                while engine.slots.in_flight:
                    await asyncio.sleep(0.05)
    finally:
        await asyncio.shield(engine.stop())


async def _with_model_on_disk(launch: LaunchSpec) -> LaunchSpec:
    if launch.model_path or not launch.download:
        return launch
    environment = {**os.environ, LAUNCH_VARIABLE: launch.to_json()}
    command = (sys.executable, "-m", "inferstack_serving.weights")
    child = await asyncio.create_subprocess_exec(*command, env=environment, stdout=asyncio.subprocess.PIPE)
    try:
        answer = (await child.communicate())[0].decode().strip()
    finally:
        with suppress(ProcessLookupError):
            child.kill()
    if child.returncode:
        raise LaunchError(answer or f"The download ended with status {child.returncode}.")
    return replace(launch, model_path=answer)
