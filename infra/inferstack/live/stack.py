"""A deployed stack, as the Pulumi CLI tells it."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from inferstack.contract.operations import Operations
from inferstack.errors import InferstackError
from inferstack.live.access import Access
from inferstack.targets import find_target
from inferstack.toolchain.commands import own_program

_IDENTITY_TYPE = ":Identity"


def run_pulumi(*arguments: str) -> subprocess.CompletedProcess[str]:
    program = shutil.which(own_program("pulumi"))
    if program is None:
        raise InferstackError("The Pulumi CLI is missing. `make setup` or `inferstack init` installs it.")
    environment = {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
    command = [program, "--non-interactive", "--color=never", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, stdin=subprocess.DEVNULL)


def _ask(stack: str | None, *arguments: str) -> Any:
    done = run_pulumi("stack", *arguments, *([f"--stack={stack}"] if stack else []))
    if done.returncode:
        cause = done.stderr.strip().removeprefix("error: ").rstrip(".")
        raise InferstackError(f"Pulumi says: {cause}. `pulumi stack ls` lists the stacks; name one with -s.")
    return json.loads(done.stdout)


def stack_names(deployed_only: bool) -> list[str]:
    return [stack["name"] for stack in _ask(None, "ls", "--json") if stack.get("resourceCount") or not deployed_only]


def operations_of(locator: dict[str, Any]) -> Operations:
    return find_target(locator["target"]).operations(locator)


@dataclass(frozen=True)
class LiveStack:
    # None is the selected stack.
    name: str | None
    outputs: dict[str, Any] = field(repr=False)

    @classmethod
    def load(cls, name: str | None) -> "LiveStack":
        return cls(name, _ask(name, "output", "--json", "--show-secrets"))

    @property
    def up_command(self) -> str:
        return f"`pulumi up -s {self.name}`" if self.name else "`pulumi up`"

    @property
    def locator(self) -> dict[str, Any]:
        if "deployment" not in self.outputs:
            raise InferstackError(f"The stack has no endpoint yet. {self.up_command} makes one.")
        locator: dict[str, Any] = self.outputs["deployment"]
        return locator

    def access(self, url: str | None = None) -> Access:
        if self.locator.get("paused"):
            raise InferstackError(f"The stack is paused. Set `paused` to false, then run {self.up_command}.")
        outputs = self.outputs
        return Access(url or outputs["url"], outputs["modelName"], outputs.get("apiKey"), outputs.get("caCertificate"))

    @contextmanager
    def connected(self) -> Iterator[Access]:
        """Access that works from this machine, through a tunnel where the endpoint needs one."""
        direct = self.access()
        with operations_of(self.locator).connect(direct.url) as url:
            yield self.access(url)


@dataclass(frozen=True)
class Holdings:
    """What a stack's state holds. It is known even when no `up` has succeeded."""

    deployment_id: str | None
    # A target and its scope, for each place that the deployment has used.
    places: list[dict[str, Any]]
    resource_ids: set[str]

    @classmethod
    def load(cls, name: str | None) -> "Holdings":
        resources = _ask(name, "export")["deployment"].get("resources") or []
        ids = {resource["id"] for resource in resources if "id" in resource}
        identity = next(
            (it for it in resources if "inferstack" in it["type"] and it["type"].endswith(_IDENTITY_TYPE)), None
        )
        if identity is None:
            return cls(None, [], ids)
        places = [{"target": it["target"], **(it.get("scope") or {})} for it in identity["outputs"]["places"]]
        return cls(identity["id"], places, ids)
