"""Holds each caller to its limits, over all the models."""

import math
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field

from inferstack_serving.admission import Admission
from inferstack_serving.orders import ClientLimits
from inferstack_serving.protocols import Tokens
from inferstack_serving.refusal import Refusal

_MINUTE = 60


@dataclass(eq=False)
class Meter:
    """One call's tokens: a guess until the engine has reported them, which it never does after a hang-up."""

    guess: Tokens
    reported: Tokens = field(default_factory=Tokens)
    is_final: bool = False

    @property
    def tokens(self) -> Tokens:
        if self.is_final:
            return self.reported
        return Tokens(self.reported.prompt or self.guess.prompt, max(self.reported.reply, self.guess.reply))

    def report(self, tokens: Tokens, is_final: bool = True) -> None:
        self.reported, self.is_final = Tokens(*map(max, self.reported, tokens)), is_final


class Account:
    def __init__(self, name: str) -> None:
        self.name = name
        self._gate = Admission()
        self._running: set[Meter] = set()
        # When each call ended, and its tokens.
        self._spent: deque[tuple[float, int]] = deque()
        self.limit(ClientLimits())

    @property
    def waiting(self) -> int:
        return self._gate.waiting

    def limit(self, limits: ClientLimits) -> None:
        self._allowance = limits.tokens_per_minute
        self._gate.resize(limits.concurrency or sys.maxsize)

    def turn(self, size: int) -> AbstractAsyncContextManager[None]:
        """Beyond its concurrency a caller waits here, where it holds up nobody else."""
        return self._gate.slots(1, size)

    def check_tokens(self) -> None:
        if self._allowance is None:
            return
        now = self._forget()
        used = sum(tokens for _, tokens in self._spent) + sum(sum(meter.tokens) for meter in self._running)
        if used < self._allowance:
            return
        seconds, left = _MINUTE, used
        for ended, tokens in self._spent:
            if (left := left - tokens) < self._allowance:
                seconds = math.ceil(ended + _MINUTE - now)
                break
        message = f"The key {self.name} may use {self._allowance} tokens a minute, and has used {used}."
        raise Refusal(429, f"{message} Try again in {seconds} s.", "rate_limit_exceeded", retry_seconds=seconds)

    @contextmanager
    def charging(self, meter: Meter) -> Iterator[None]:
        self._running.add(meter)
        try:
            yield
        finally:
            self._running.remove(meter)
            self._spent.append((self._forget(), sum(meter.tokens)))

    def _forget(self) -> float:
        now = time.monotonic()
        while self._spent and self._spent[0][0] <= now - _MINUTE:
            self._spent.popleft()
        return now
