"""Comparing on a machine whose speed drifts."""

import math
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import mean, median, stdev

import psutil

from inferstack.core.errors import InferstackError

# Two-sided 95% points of Student's t, by degrees of freedom.
_STUDENT = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447}
_LOOK_SECONDS = 0.1


def in_turn(names: list[str], round_number: int) -> list[str]:
    """Each round starts with another name, so that none always goes first."""
    first = round_number % len(names)
    return names[first:] + names[:first]


def wait_until_quiet(servers: Iterable[psutil.Process], most_seconds: float = 60) -> None:
    """vLLM keeps a core busy for a second after its reply, which would be held against whoever comes next."""
    members = [it for server in servers for it in (server, *server.children(recursive=True))]
    deadline, before = time.monotonic() + most_seconds, _busy_seconds(members)
    while time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
        now = _busy_seconds(members)
        if now - before < _LOOK_SECONDS / 4:
            return
        before = now
    raise InferstackError("A server stays busy without work, and would slow the others. Leave it out with --without.")


def _busy_seconds(processes: list[psutil.Process]) -> float:
    seconds = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system
    return seconds


@contextmanager
def one_core_busy() -> Iterator[None]:
    """With another program's work, which ends by itself if nobody ends it."""
    work = "import time\nend = time.monotonic() + 900\nprint(flush=True)\nwhile time.monotonic() < end: pass"
    with subprocess.Popen([sys.executable, "-c", work], stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdout and process.stdout.readline()
            yield
        finally:
            process.kill()


def paired_ratio(ours: Iterable[float], theirs: Iterable[float]) -> float:
    """The median of each round's own ratio, which a slow minute of the machine does not move."""
    return median(one / other for one, other in zip(ours, theirs, strict=True))


@dataclass(frozen=True)
class Ratio:
    """The geometric mean of each round's own ratio, and its 95% confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, ours: Iterable[float], theirs: Iterable[float]) -> "Ratio":
        """Takes at least two rounds."""
        logs = [math.log(one / other) for one, other in zip(ours, theirs, strict=True)]
        freedom = len(logs) - 1
        # Beyond the table, this is within 1% of Student's t.
        margin = _STUDENT.get(freedom, 1.96 + 2.6 / freedom) * stdev(logs) / math.sqrt(len(logs))
        return cls(*(math.exp(mean(logs) + side * margin) for side in (0, -1, 1)))

    def __str__(self) -> str:
        return f"{self.value:.2f}x ({self.low:.2f} to {self.high:.2f})"
