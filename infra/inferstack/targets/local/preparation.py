"""Gets the engine and a GGUF file onto this machine."""

from dataclasses import replace
from pathlib import Path

from inferstack.errors import InferstackError
from inferstack.models.facts import ModelFacts
from inferstack.paths import cache_dir
from inferstack.targets.local import cached
from inferstack.targets.local.record import ServerRecord
from inferstack.toolchain.commands import Progress
from inferstack.toolchain.converter import converted_model
from inferstack.toolchain.engine_choice import choose_server, sees_gpu
from inferstack.toolchain.reuse import is_cached, reusable
from inferstack_serving.launch import LaunchSpec
from inferstack_serving.weights import fetch, model_file


def prepared_for(record: ServerRecord, program: str | None, progress: Progress) -> LaunchSpec:
    """Every cached file in it has just been read whole, and made again if it was damaged."""
    wanted, facts = LaunchSpec.from_json(record.launch), ModelFacts.model_validate_json(record.facts)
    server = engine_for(record, program, progress)
    if model := cached.kept_model(record):
        launch = _with_paths(wanted, server, model)
    else:
        launch = prepared(wanted, facts, record.quant, server, record.hf_token, progress)
    cached.note_use(record, launch, [model_file(wanted.download, cache_dir() / "models")] if wanted.download else [])
    return cached.with_damages_counted(launch)


def engine_for(record: ServerRecord, program: str | None, progress: Progress) -> Path:
    """`program` is the one that has run this launch so far."""
    server = (
        Path(program)
        if program and _is_intact(Path(program), progress)
        else choose_server(record.server_path, progress)
    )
    if record.on_gpu and not sees_gpu(server):
        raise InferstackError(
            f"The plan is for the GPU, but {server} cannot use it. Check the driver and install the CUDA toolkit "
            "(nvcc), or set hardware to CPU."
        )
    return server


def prepared(
    launch: LaunchSpec, facts: ModelFacts, quant: str | None, server: Path, token: str | None, progress: Progress
) -> LaunchSpec:
    """`launch` with the real paths of its program and its model."""
    if launch.download:
        model = fetch(launch.download, cache_dir() / "models", token, progress)
    else:
        model = Path(facts.path or "", facts.files[0].name)
        if not model.is_file():
            raise InferstackError(f"model: {model} does not exist. Put it back, or name another model.")
    if facts.format == "safetensors":
        model = converted_model(model.parent, quant, progress, tools=server.parent)
    return _with_paths(launch, server, model)


def _is_intact(program: Path, progress: Progress) -> bool:
    return program.is_file() and (not is_cached(program) or reusable(program.parent, progress))


def _with_paths(launch: LaunchSpec, server: Path, model: Path) -> LaunchSpec:
    return replace(launch, command=(str(server), *launch.command[1:]), model_path=str(model), download=None)
