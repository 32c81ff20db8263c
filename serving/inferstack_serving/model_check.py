"""Has a model's files on disk, and sound, before an engine starts on them."""

import asyncio
import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from inferstack_serving.launch import LAUNCH_VARIABLE, LaunchError, LaunchSpec
from inferstack_serving.seals import is_sound, seal_of


async def with_model_on_disk(launch: LaunchSpec) -> LaunchSpec:
    return launch if launch.model_path or not launch.download else await _fetched(launch)


async def checked_again(launch: LaunchSpec) -> LaunchSpec:
    """For a restart. A damaged download is fetched again."""
    if not await has_damaged_model(launch, thorough=True):
        return launch
    if launch.download:
        return await _fetched(launch)
    raise LaunchError(f"{launch.model_path} is damaged. `pulumi up` makes it again.")


async def has_damaged_model(launch: LaunchSpec, thorough: bool = False) -> bool:
    """Only what was sealed is judged: a user's own file may change."""
    sealed = [it for it in parts_of(Path(launch.model_path)) if seal_of(it)] if launch.model_path else []
    return not await asyncio.to_thread(lambda: all(is_sound(it, thorough) or not it.exists() for it in sealed))


def parts_of(model: Path) -> list[Path]:
    """The files that an engine opens when it is given the first."""
    split = re.fullmatch(r"(.*)-00001-of-(\d{5})(\.gguf)", model.name, re.IGNORECASE)
    if not split:
        return [model]
    return [model.with_name(f"{split[1]}-{it + 1:05}-of-{split[2]}{split[3]}") for it in range(int(split[2]))]


async def _fetched(launch: LaunchSpec) -> LaunchSpec:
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
