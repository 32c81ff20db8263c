"""What the day-two commands need from a target. Credentials come from the environment, at call time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Replicas:
    ready: int
    wanted: int
    # Why fewer are ready than wanted.
    trouble: str | None = None


@dataclass(frozen=True)
class Marked:
    """Something that bills and carries inferstack's mark, from this deployment or any other."""

    kind: str
    # The id that the Pulumi resource would have in the state.
    id: str
    name: str
    deployment_id: str
    usd_per_hour: float | None


class Operations(ABC):
    """Failures are raised as `InferstackError`."""

    def __init__(self, locator: Mapping[str, Any]) -> None:
        """`locator` is the stack's `deployment` output; only `target` is in it after a failed first `up`."""
        self.locator = locator

    @abstractmethod
    def replicas(self) -> Replicas: ...

    @abstractmethod
    def logs(self, lines: int, follow: bool) -> Iterator[str]:
        """The engine's last lines, without line ends."""

    def connect(self, url: str, port: int = 0) -> AbstractContextManager[str]:
        """A root URL that works from this machine while the context is open. Port 0 is any free one."""
        return nullcontext(url)

    def marked(self) -> list[Marked]:
        return []

    def remove(self, item: Marked) -> None:
        raise NotImplementedError(f"{type(self).__name__} lists nothing to remove")
