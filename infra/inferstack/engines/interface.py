"""What an engine tells the shared code. Importing an engine must not import its sizing."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, ClassVar, Literal

from inferstack.engines.run import Run
from inferstack.spec import Engine as EngineName

if TYPE_CHECKING:
    from inferstack.engines.sizer import Sizer


@dataclass(frozen=True)
class Image:
    """The engine's official one, for NVIDIA GPUs."""

    reference: str
    cuda_version: str
    # The server, in this image and in those that are built on the engine's other official ones.
    program: str


@dataclass(frozen=True)
class Standalone:
    """Where an engine runs in its image, with no gateway in front."""

    host: str
    port: int
    # A folder that outlasts the container.
    storage: str
    # The weights, for an engine that does not download them.
    files: Sequence[str]
    # The import path of ASGI middleware that checks the keys, for an engine without a `key_variable`.
    guard: str


class Owner(Enum):
    """What decides a reserved argument or variable. The value is the way out."""

    MODEL = "Set model instead"
    CONTEXT = "Set context instead"
    CONCURRENCY = "Set concurrency instead"
    NAME = "Set name instead"
    API_KEY = "Set apiKey instead, which stays secret"
    HF_TOKEN = "Set hfToken instead, which stays secret"
    ADDRESS = "Remove it: the target decides where the engine listens"
    ROUTES = "Remove it: it opens routes that control the engine"


class Engine(ABC):
    name: ClassVar[EngineName]
    # Of the files that it loads.
    format: ClassVar[Literal["gguf", "safetensors"]]
    image: ClassVar[Image]
    # Answers 200, without a key, once the model is loaded.
    health_route: ClassVar[str]
    # It can download a given revision of a hub model by itself.
    downloads: ClassVar[bool]
    # Takes the keys, with commas between them. None where the engine's own check leaves routes open.
    key_variable: ClassVar[str | None]
    reserved: ClassVar[Mapping[Owner, tuple[str, ...]]]
    # Arguments and variables that allow a context beyond the model's own limit.
    stretches_context: ClassVar[tuple[str, ...]]

    @abstractmethod
    def sizer(self) -> "type[Sizer]": ...

    @abstractmethod
    def arguments(self, run: Run) -> list[str]:
        """Without the program, the model and the address. The user's come last, and replace ours."""

    @abstractmethod
    def environment(self, run: Run) -> dict[str, str]:
        """The user's `engineEnv` wins."""

    @abstractmethod
    def command(self, run: Run, program: str | None = None, extra: Sequence[str] = ()) -> list[str]:
        """Behind our gateway, which adds the model and the address. `extra` comes before `arguments`."""

    @abstractmethod
    def standalone_command(self, run: Run, place: Standalone) -> list[str]: ...

    @abstractmethod
    def standalone_environment(self, run: Run, place: Standalone) -> dict[str, str]: ...
