"""The models by name. A change proves every new engine first, then switches all at once, then drains the old."""

import asyncio
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from inferstack_serving.engine import Engine
from inferstack_serving.engine_kinds import kind_of
from inferstack_serving.launch import LAUNCH_VARIABLE, LaunchError, LaunchSpec
from inferstack_serving.refusal import Refusal, no_such_model
from inferstack_serving.runner import Runner

log = logging.getLogger("gateway")


class Registry:
    def __init__(self) -> None:
        self.has_served = False
        self._runners: dict[str, Runner] = {}
        self._leaving: dict[asyncio.Task[None], Runner] = {}

    @property
    def runners(self) -> list[Runner]:
        return list(self._runners.values())

    def find(self, name: object = None) -> Runner:
        """The first one for a request that names none. Raises `Refusal`."""
        if not self._runners:
            raise Refusal(503, "The server is starting. Try again shortly.", "model_loading")
        for runner in self._runners.values():
            if name in (None, "", runner.launch.model_name, *runner.abilities.other_names):
                return runner
        first, *others = self._runners.values()
        if kind_of(first.launch).takes_any_name(first.launch) and not others:
            return first
        raise no_such_model(name, list(self._runners))

    async def apply(self, launches: Sequence[LaunchSpec], make_room: bool) -> None:
        """On `LaunchError` what served before serves again. With `make_room` the old engines end first."""
        wanted = {launch.model_name: launch for launch in launches}
        if len(wanted) < len(launches):
            raise LaunchError("Two models have the same name. Give each its own.")
        runners = {name: self._runners.get(name) or Runner(launch) for name, launch in wanted.items()}
        if not self.has_served:
            self._runners = runners
        changed = {name: await _with_model_on_disk(it) for name, it in wanted.items() if not runners[name].runs(it)}
        giving_way = [it for name, it in self._runners.items() if name in changed or name not in wanted]
        engines = await _started(changed, giving_way if make_room and changed else ())
        for name, runner in runners.items():
            runner.adopt(wanted[name], engines.get(name))
        for name in self._runners.keys() - runners.keys():
            task = asyncio.create_task(self._runners[name].retire())
            self._leaving[task] = self._runners[name]
            task.add_done_callback(self._leaving.pop)
        self._runners, self.has_served = runners, True

    async def close(self) -> None:
        everyone = (*self._runners.values(), *self._leaving.values())
        for task in self._leaving:
            task.cancel()
        await asyncio.gather(*(runner.close() for runner in everyone))


async def _started(launches: dict[str, LaunchSpec], giving_way: Sequence[Runner]) -> dict[str, Engine]:
    engines = {}
    async with AsyncExitStack() as undo:
        for runner in giving_way:
            undo.callback(runner.resume)
            await runner.suspend()
        for name, launch in launches.items():
            engines[name] = await Engine.start(launch)
            undo.push_async_callback(engines[name].stop)
            log.info("%s has answered", name)
        undo.pop_all()
    return engines


async def _with_model_on_disk(launch: LaunchSpec) -> LaunchSpec:
    if launch.model_path or not launch.download:
        return launch
    environment = {**os.environ, LAUNCH_VARIABLE: launch.to_json()}
    # In an engine's image, PYTHONPATH is the engine's.
    command = (sys.executable, *["-I"] * sys.flags.isolated, "-m", "inferstack_serving.weights")
    child = await asyncio.create_subprocess_exec(*command, env=environment, stdout=asyncio.subprocess.PIPE)
    try:
        answer = (await child.communicate())[0].decode().strip()
    finally:
        with suppress(ProcessLookupError):
            child.kill()
    if child.returncode:
        raise LaunchError(answer or f"The download ended with status {child.returncode}.")
    return replace(launch, model_path=answer)
