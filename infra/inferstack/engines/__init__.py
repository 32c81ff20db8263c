"""The table of engines. Each one's formats, memory facts, image and arguments are in its folder and nowhere else."""

from collections.abc import Iterable, Iterator

from inferstack.core.errors import Problem
from inferstack.engines.interface import Engine
from inferstack.engines.llama_cpp import LlamaCpp
from inferstack.engines.options import flag_name
from inferstack.engines.vllm import Vllm
from inferstack.spec import Engine as EngineName
from inferstack.spec import ModelSettings
from inferstack_serving.engines.llama_cpp.plugin import BEST, STOCK, SWITCH, VARIANTS

ENGINES: dict[EngineName, Engine] = {engine.name: engine for engine in (LlamaCpp(), Vllm())}
# Of every engine: the settings are checked before the model's format has chosen one.
_OWNERS = {name: owner for engine in ENGINES.values() for owner, names in engine.reserved.items() for name in names}


def find_engine(name: EngineName) -> Engine:
    return ENGINES[name]


def reads_only_gguf(names: Iterable[EngineName]) -> bool:
    return all(find_engine(name).format == "gguf" for name in names)


def needs_gpu(name: EngineName | None) -> bool:
    """For the `engine` setting, which may be unset."""
    return name is not None and find_engine(name).needs_gpu


def reserved_problems(model: ModelSettings) -> Iterator[Problem]:
    """Engine arguments and variables that are ours. Passing one that a setting owns would make the plan untrue."""
    if model.engine_env.get(SWITCH, BEST).strip().lower() not in (known := (BEST, STOCK, *VARIANTS)):
        yield Problem("engineEnv", SWITCH, "names no kernels", f"Use one of: {', '.join(known)}")
    flags = (flag_name(argument) for argument in model.engine_args if argument.startswith("-"))
    for key, names in ((f"{model.prefix}engineArgs", flags), ("engineEnv", model.engine_env)):
        for name in names:
            if name in _OWNERS:
                yield Problem(key, name, "is managed by inferstack", _OWNERS[name].value)
