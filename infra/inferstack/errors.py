"""Failures that a user can act on. They are shown as text, never as a traceback."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_LONGEST_VALUE = 120
_URL_WITH_QUERY = re.compile(r"(https?://[^\s?]*)\?\S*[^\s.,:;)'\"`]", re.IGNORECASE)


class InferstackError(Exception):
    """The message names the cause and the way out, and holds no secret."""

    exit_status = 2


@dataclass(frozen=True)
class Problem:
    """One mistake in the settings. `reason` continues the sentence that `value` starts."""

    key: str
    value: object
    reason: str
    way_out: str

    def __str__(self) -> str:
        parts = (f"{self.key}:", _shown(self.value), f"{self.reason}.", f"{self.way_out}.")
        return " ".join(part for part in parts if part.strip("."))


class SettingsError(InferstackError):
    """Every mistake that was found, so that one round of edits can fix them all."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        if len(self.problems) == 1:
            super().__init__(str(self.problems[0]))
        else:
            listed = "".join(f"\n  - {problem}" for problem in self.problems)
            super().__init__(f"{len(self.problems)} settings need a change:{listed}")


class Mistake(ValueError):
    """Raised by a value's parser, which does not know the setting's key."""

    def __init__(self, reason: str, way_out: str) -> None:
        super().__init__(f"{reason}. {way_out}.")
        self.reason = reason
        self.way_out = way_out


def without_queries(text: str) -> str:
    """A signed URL's query is a credential."""
    return _URL_WITH_QUERY.sub(r"\1", text)


def _shown(value: object) -> str:
    if value is None:
        return ""
    text = str(value).lower() if isinstance(value, bool) else without_queries(str(value))
    if not text.isprintable() or not text or " " in text:
        text = repr(text) if isinstance(value, str) else text
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
