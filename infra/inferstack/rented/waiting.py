"""Waits for a machine's first completion, tells how it is going, and ends early when it cannot come."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pulumi

from inferstack import clock
from inferstack.api import Unclear
from inferstack.errors import InferstackError
from inferstack.rented.cloud import Cloud, Machine, Order
from inferstack.rented.container import gave_up
from inferstack.rented.probe import NotYet, Probe
from inferstack.values import MASK

_LINES_READ = 300
_LAST_LINES = 20
_EARLIER_ERRORS = 5
_SECONDS_BETWEEN_REPORTS = 30
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


class HostFailed(InferstackError):
    """The cloud could not start the machine; another host may."""


@dataclass
class Wait:
    cloud: Cloud
    model_name: str
    minutes: int
    # Masked in the engine's log.
    private: Sequence[str] = field(repr=False)
    _log: list[str] = field(default_factory=list)

    def until_ready(self, machine: Machine, order: Order, old_keys: Sequence[str] | None = None) -> Machine:
        probe = Probe(machine.name, self.model_name, order.keys, old_keys)
        self._log, reported_at, trouble = [], 0.0, ""
        for seconds in clock.polls(self.minutes * 60):
            machine = self._current(machine)
            if machine.state == "failed":
                self._read_log(machine, order)
                raise HostFailed(f"{self.cloud.title} could not start it")
            try:
                self._prove(machine, order, probe)
                return machine
            except NotYet as answer:
                trouble = str(answer)
            self._read_log(machine, order)
            for line in self._log:
                if cause := line.partition(gave_up(machine.name))[2]:
                    raise InferstackError(cause)
            # A pod passes through this state while it restarts with other keys.
            if machine.state == "stopped" and (old_keys is None or seconds > 120):
                raise InferstackError("it was stopped, in the console or for want of credit")
            if seconds - reported_at >= _SECONDS_BETWEEN_REPORTS:
                reported_at = seconds
                last_line = f" Log: {self._log[-1]}" if self._log else ""
                pulumi.log.info(f"{machine.id} after {seconds / 60:.1f} min: {trouble}.{last_line}")
        raise InferstackError(
            f"no completion came in {self.minutes} min (last: {trouble}). "
            "If it was still loading, raise startTimeoutMinutes"
        )

    def last_lines(self) -> str:
        """For an error's end. vLLM names the cause far above the end of its traceback."""
        if not self._log:
            return ""
        errors = [line for line in self._log[:-_LAST_LINES] if re.search(r"\w(Error|Exception): ", line)]
        lines = [*errors[:_EARLIER_ERRORS], *(["..."] if errors else []), *self._log[-_LAST_LINES:]]
        return "\nIts last log lines:" + "".join(f"\n  {line}" for line in lines)

    def _current(self, machine: Machine) -> Machine:
        try:
            current = self.cloud.machine(machine.id)
        except Unclear:
            # An outage of the API is no reason to give up a machine that may be loading well.
            return machine
        if current is None or current.state == "deleting":
            raise InferstackError("it was deleted while it started")
        return current

    def _prove(self, machine: Machine, order: Order, probe: Probe) -> None:
        if not machine.urls or machine.state == "stopped":
            raise NotYet(f"the {self.cloud.kind} is {machine.state}")
        own, *domains = machine.urls
        probe.prove(own, order.ca_certificate)
        for url in domains:
            try:
                probe.prove(url, None)
            except NotYet as answer:
                domain, address = urlsplit(url).hostname, urlsplit(own).hostname
                raise NotYet(f"the model answers; now point the A record of {domain} at {address} ({answer})") from None

    def _read_log(self, machine: Machine, order: Order) -> None:
        try:
            lines = list(self.cloud.logs(machine, order.ca_certificate, _LINES_READ, follow=False))
        except InferstackError:
            return
        self._log = [self._cleaned(line) for line in lines if line.strip()] or self._log

    def _cleaned(self, line: str) -> str:
        for secret in sorted(self.private, key=len, reverse=True):
            line = line.replace(secret, MASK)
        return _ESCAPES.sub("", line)[:400]
