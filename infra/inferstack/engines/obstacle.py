"""Why an engine does not load a model, however much memory there is."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Obstacle:
    # It continues a sentence that the model's name starts.
    reason: str
    way_out: str
    # False where only a start would tell.
    certain: bool = True


def gravest(obstacles: Iterable[Obstacle]) -> Obstacle | None:
    return min(obstacles, key=lambda it: not it.certain, default=None)
