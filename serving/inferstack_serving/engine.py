"""One engine process, on a Unix socket that only this user can open."""

import asyncio
import logging
import os
import shutil
import signal
import tempfile
from collections import deque
from contextlib import AsyncExitStack, suppress
from typing import Self

import aiohttp

from inferstack_serving.engine_command import engine_command, engine_environment
from inferstack_serving.engine_kinds import Abilities, kind_of
from inferstack_serving.launch import LaunchError, LaunchSpec
from inferstack_serving.protocols import CHAT, COMPLETIONS
from inferstack_serving.slots import Slots

log = logging.getLogger("engine")

# Its input closes when the gateway dies, however that happens; then the engine must not live on.
_REAPER = 'read -r _; kill -s KILL -- "-$1"; rm -rf -- "$2"'
_LONGEST_SOCKET_FOLDER = 60
_PROBE_SECONDS = 10
_MISSED_PROBES = 6


class Engine:
    """Made by `start`, which returns only after a real completion."""

    client: aiohttp.ClientSession
    _process: asyncio.subprocess.Process

    def __init__(self, launch: LaunchSpec) -> None:
        self.launch = launch
        self.slots = Slots(kind_of(launch).slot_count(launch))
        self.abilities = Abilities()
        self._last_lines: deque[str] = deque(maxlen=15)
        self._cleanup = AsyncExitStack()

    @classmethod
    async def start(cls, launch: LaunchSpec) -> Self:
        engine = cls(launch)
        try:
            await engine._spawn()
            await engine._prove()
        except BaseException:
            await asyncio.shield(engine.stop())
            raise
        return engine

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    async def stop(self) -> None:
        await self._cleanup.aclose()

    async def failure(self) -> str:
        """Returns when the process has ended or hangs, with what happened."""
        missed = 0
        while missed < _MISSED_PROBES:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _PROBE_SECONDS)
                return self._ending()
            missed = 0 if await self._is_healthy() else missed + 1
        return "stopped answering"

    async def _spawn(self) -> None:
        # A socket's whole path must fit in about 100 bytes.
        parent = None if len(tempfile.gettempdir()) < _LONGEST_SOCKET_FOLDER else "/tmp"
        folder = tempfile.mkdtemp(prefix="inferstack-", dir=parent)
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        socket = f"{folder}/engine.sock"
        command = engine_command(self.launch, socket)
        try:
            self._process = await asyncio.create_subprocess_exec(
                *command,
                env=engine_environment(self.launch),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise LaunchError(f"Cannot run the engine {command[0]}: {error.strerror}.") from None
        self._reader = asyncio.create_task(self._read_output())
        self._cleanup.push_async_callback(self._end_process)
        reaper = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _REAPER, "reaper", str(self._process.pid), folder),
            stdin=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        self._cleanup.push_async_callback(_kill, reaper)
        # No connection is reused: the engine closes idle ones at moments of its own.
        connector = aiohttp.UnixConnector(socket, limit=0, force_close=True)
        session = aiohttp.ClientSession("http://engine", connector=connector, timeout=aiohttp.ClientTimeout())
        self.client = await self._cleanup.enter_async_context(session)

    async def _end_process(self) -> None:
        # No request is left by now, and the engines keep nothing, so there is no point in asking politely.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.wait()
        self._reader.cancel()

    async def _read_output(self) -> None:
        while self._process.stdout and not self._process.stdout.at_eof():
            with suppress(ValueError):  # a line over the reader's limit is dropped
                if line := (await self._process.stdout.readline()).decode(errors="replace").rstrip():
                    self._last_lines.append(line[:400])
                    log.info("%s", line)

    async def _prove(self) -> None:
        try:
            async with asyncio.timeout(self.launch.start_timeout_seconds):
                while not await self._is_healthy():
                    if not self.alive:
                        raise await self._failed(self._ending())
                    await asyncio.sleep(0.05)
                await self._complete_once()
                self.abilities = await kind_of(self.launch).abilities(self.client, self.launch)
        except TimeoutError:
            raise await self._failed(f"gave no reply within {self.launch.start_timeout_seconds:g} s") from None
        except aiohttp.ClientError:
            raise await self._failed("stopped during its first reply") from None

    async def _complete_once(self) -> None:
        common = {"model": self.launch.model_name, "max_tokens": 4, "temperature": 0}
        # A base model has no chat template.
        attempts = ((CHAT, {"messages": [{"role": "user", "content": "Hello"}]}), (COMPLETIONS, {"prompt": "Hello"}))
        for path, prompt in attempts:
            async with self.client.post(path, json=common | prompt) as reply:
                if reply.status == 200 and (await reply.json()).get("usage", {}).get("completion_tokens"):
                    return
                answer = f"{reply.status} {(await reply.text(errors='replace'))[:300]}"
        raise await self._failed(f"cannot complete a prompt ({answer})")

    async def _is_healthy(self) -> bool:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS), self.client.get("/health") as reply:
                return reply.status == 200
        return False

    def _ending(self) -> str:
        status = self._process.returncode or 0
        if status == -signal.SIGKILL:
            return "was killed, as happens when memory runs out"
        return f"ended on signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"

    async def _failed(self, what: str) -> LaunchError:
        await asyncio.wait([self._reader], timeout=0.5)
        lines = "".join(f"\n  {line}" for line in self._last_lines) or " none"
        advice = "Check the model and engineArgs"
        if self._process.returncode == -signal.SIGILL:
            advice = "Its build does not suit this processor: use another build or image"
        return LaunchError(f"The engine {what}. {advice}. Its last lines:{lines}")


async def _kill(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    if process.stdin:
        process.stdin.close()
    await process.wait()
