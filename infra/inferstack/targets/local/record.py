"""The local server's inputs and state."""

import hashlib
import json
from typing import Any

from pydantic import Field, model_validator

from inferstack.contract.deployment import API_KEY, PREVIOUS_API_KEY
from inferstack.probe import Proof
from inferstack.records import Json, Record
from inferstack.targets.local.settings import LOOPBACK
from inferstack_serving.launch import LaunchSpec

# The gateway takes these while an engine runs.
_LIVE = ("aliases", "needed_bytes", "room_bytes")


class ModelRecord(Record):
    # JSON of a `LaunchSpec`, and of the `ModelFacts` that locate the model.
    launch: str
    facts: str
    quant: str | None = None

    @property
    def wanted(self) -> LaunchSpec:
        return LaunchSpec.from_json(self.launch)


class ServerRecord(ModelRecord):
    """It is the first model's record too."""

    deployment_id: str
    # JSON of the other models' records.
    others: str = "[]"
    # Of llama.cpp's source. Format 1 did not record it.
    release: str | None = None
    server_path: str | None = None
    on_gpu: bool = False
    host: str = LOOPBACK
    wanted_port: int | None = None
    paused: bool = False
    keys: dict[str, str] = Field(default_factory=dict, repr=False)
    rules: Json | None = None
    proofs: list[Proof] = Field(default_factory=list)
    needed_bytes: int = 0
    # By name, where there are several.
    model_bytes: dict[str, int] = Field(default_factory=dict)
    available_bytes: int = 0
    # For this run only.
    hf_token: str | None = Field(default=None, exclude=True, repr=False)
    upgrading: bool = Field(default=False, exclude=True)
    # What came of it: the first model's program, and the others' by name.
    port: int | None = None
    program: str | None = None
    other_programs: dict[str, str] = Field(default_factory=dict)
    running: bool = False

    @model_validator(mode="before")
    @classmethod
    def _with_keys_by_name(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Format 1 had a property for each."""
        return {"keys": {name: values[name] for name in (API_KEY, PREVIOUS_API_KEY) if values.get(name)}, **values}

    @property
    def models(self) -> dict[str, ModelRecord]:
        """By name, the first one first."""
        listed = (self, *map(ModelRecord.read, json.loads(self.others)))
        return {json.loads(model.launch)["model_name"]: model for model in listed}

    @property
    def programs(self) -> dict[str, str | None]:
        return {next(iter(self.models)): self.program, **self.other_programs}

    @property
    def engines(self) -> dict[str, tuple[object, ...]]:
        """By name. One differs when another engine has to start."""
        found: dict[str, tuple[object, ...]] = {}
        for name, model in self.models.items():
            launch = {key: value for key, value in json.loads(model.launch).items() if key not in _LIVE}
            launch |= {"auth": None, "start_timeout_seconds": None}
            found[name] = launch, model.facts, model.quant, self.server_path
        return found

    @property
    def fingerprint(self) -> str:
        """A running gateway holds this, so its form is part of the format."""
        keys = {API_KEY: None, PREVIOUS_API_KEY: None, **dict(sorted(self.keys.items()))}
        served: list[object] = [self.launch, self.facts, self.quant, self.server_path, *keys.values()]
        if self.rules or self.models.keys() != {self.wanted.model_name}:
            served += [self.others, json.dumps(self.rules, sort_keys=True)]
        return hashlib.sha256(json.dumps(served).encode()).hexdigest()
