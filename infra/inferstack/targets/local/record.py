"""The local server's inputs and state."""

import hashlib
import json
from typing import Any

from pydantic import Field, model_validator

from inferstack.contract.deployment import API_KEY, PREVIOUS_API_KEY
from inferstack.records import Record


class ServerRecord(Record):
    deployment_id: str
    # JSON of a `LaunchSpec`, and of the `ModelFacts` that locate the model.
    launch: str
    facts: str
    # Of llama.cpp's source. Format 1 did not record it.
    release: str | None = None
    quant: str | None = None
    server_path: str | None = None
    on_gpu: bool = False
    wanted_port: int | None = None
    paused: bool = False
    keys: dict[str, str] = Field(default_factory=dict, repr=False)
    needed_bytes: int = 0
    available_bytes: int = 0
    # For this run only.
    hf_token: str | None = Field(default=None, exclude=True, repr=False)
    upgrading: bool = Field(default=False, exclude=True)
    # What came of it.
    port: int | None = None
    program: str | None = None
    running: bool = False

    @model_validator(mode="before")
    @classmethod
    def _with_keys_by_name(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Format 1 had a property for each."""
        return {"keys": {name: values[name] for name in (API_KEY, PREVIOUS_API_KEY) if values.get(name)}, **values}

    @property
    def engine(self) -> tuple[object, ...]:
        """Differs when another engine has to start."""
        launch = {**json.loads(self.launch), "auth": None, "start_timeout_seconds": None}
        return launch, self.facts, self.quant, self.server_path

    @property
    def fingerprint(self) -> str:
        """A running gateway holds this, so its form is part of the format."""
        keys = {API_KEY: None, PREVIOUS_API_KEY: None, **dict(sorted(self.keys.items()))}
        served = [self.launch, self.facts, self.quant, self.server_path, *keys.values()]
        return hashlib.sha256(json.dumps(served).encode()).hexdigest()
