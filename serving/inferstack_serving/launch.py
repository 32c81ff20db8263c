"""The one message from the infrastructure code to the serving code. It holds no secret."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

LAUNCH_VARIABLE = "INFERSTACK_LAUNCH"
API_KEY_VARIABLE = "INFERSTACK_API_KEY"
PREVIOUS_API_KEY_VARIABLE = "INFERSTACK_PREVIOUS_API_KEY"
# Names a rented machine.
MACHINE_VARIABLE = "INFERSTACK_MACHINE"
# Say what a model was made from. They stand in a launch's `environment`, which a gateway of any release takes.
REFERENCE_VARIABLE = "INFERSTACK_MODEL_REFERENCE"
REVISION_VARIABLE = "INFERSTACK_MODEL_REVISION"
# Written only when they are set, so that an older gateway is asked for nothing that it lacks.
_SINCE_FORMAT_ONE = ("folder", "passthrough", "silence_seconds", "linger_seconds")


class LaunchError(Exception):
    """The model cannot be served. The message names the cause and the way out."""


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size: int | None = None
    sha256: str | None = None
    # Unset for a file of a hub repository.
    url: str | None = None


@dataclass(frozen=True)
class Download:
    """The first file is the one that the engine opens."""

    files: tuple[RemoteFile, ...]
    repo: str | None = None
    revision: str | None = None
    # Within the cache. Given, it holds the files side by side, without their own folders.
    folder: str | None = None


@dataclass(frozen=True)
class LaunchSpec:
    model_name: str
    engine: Literal["llama.cpp", "vllm"]
    # The program and its arguments, without the model, the address and llama.cpp's threads.
    command: tuple[str, ...]
    context: int
    concurrency: int
    environment: dict[str, str] = field(default_factory=dict)
    # Either the model is on disk, or it is downloaded into `cache_dir` first.
    model_path: str | None = None
    # Differs when the file at `model_path` was replaced.
    model_stamp: str = ""
    download: Download | None = None
    cache_dir: str = "/models"
    host: str = "127.0.0.1"
    port: int = 8080
    auth: bool = True
    start_timeout_seconds: float = 600
    drain_seconds: float = 120
    # What clients of the bare engine count on: llama.cpp's own routes and fields, media by address, large bodies.
    passthrough: bool = False
    # The longest that a client is left without a byte, for a proxy that cuts silent requests. 0 is no limit.
    silence_seconds: float = 0
    # The longest that a container goes on accepting after SIGTERM, until routers have forgotten it.
    linger_seconds: float = 30

    @property
    def origin(self) -> dict[str, str | None]:
        """As `/v1/models` tells it."""
        return {"model": self.environment.get(REFERENCE_VARIABLE), "revision": self.environment.get(REVISION_VARIABLE)}

    def to_json(self) -> str:
        values = _without_later_defaults(LaunchSpec, asdict(self))
        if self.download:
            values["download"] = _without_later_defaults(Download, values["download"])
        return json.dumps(values, sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Raises `LaunchError` for a field of a later release: leaving it out would serve something else."""
        values = _known(cls, json.loads(text))
        if download := values.get("download"):
            files = tuple(RemoteFile(**_known(RemoteFile, file)) for file in download["files"])
            values["download"] = Download(**{**_known(Download, download), "files": files})
        return cls(**{**values, "command": tuple(values["command"])})


def gave_up(machine_name: str) -> str:
    """How the line starts that a machine logs when its engine cannot run."""
    return f"inferstack: {machine_name} gave up: "


def _without_later_defaults(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    return {name: it for name, it in values.items() if name not in _SINCE_FORMAT_ONE or it != getattr(kind, name)}


def _known(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    if unknown := sorted(values.keys() - {item.name for item in fields(kind)}):
        raise LaunchError(f"This gateway does not understand {', '.join(unknown)}. Run `inferstack upgrade`.")
    return values
