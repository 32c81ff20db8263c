"""A deployed stack, as the Pulumi CLI tells it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from inferstack.contract.operations import Operations
from inferstack.errors import InferstackError
from inferstack.live.access import Access
from inferstack.targets import find_target
from inferstack.toolchain.pulumi_state import ask_stack


def stack_names(deployed_only: bool) -> list[str]:
    return [
        stack["name"] for stack in ask_stack(None, "ls", "--json") if stack.get("resourceCount") or not deployed_only
    ]


def operations_of(locator: dict[str, Any]) -> Operations:
    return find_target(locator["target"]).operations(locator)


@dataclass(frozen=True)
class LiveStack:
    # None is the selected stack.
    name: str | None
    outputs: dict[str, Any] = field(repr=False)

    @classmethod
    def load(cls, name: str | None) -> "LiveStack":
        return cls(name, ask_stack(name, "output", "--json", "--show-secrets"))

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
