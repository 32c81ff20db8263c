"""What the blocks of both targets share, and what follows from them offline."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from inferstack.contract.target import Planned
from inferstack.delivery.settings import MirrorSettings
from inferstack.errors import Mistake, Problem
from inferstack.spec import Spec
from inferstack.values import ForEngine, ForPlanAndEngine, NoEffect, Text, whole_number


def matching(pattern: str, what: str, example: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise Mistake(f"is not {what}", f"Write it like {example}")
        return text

    return check


_image = matching(r"\w[\w./:-]*(@sha256:[0-9a-f]{64})?", "the name of an image", "vllm/vllm-openai:v0.35.0")


class RentedSettings(MirrorSettings):
    image: ForEngine[Annotated[Text, AfterValidator(_image)] | None] = None
    disk_gb: ForPlanAndEngine[Annotated[int, BeforeValidator(whole_number(10, 4096))] | None] = None
    start_timeout_minutes: NoEffect[Annotated[int, BeforeValidator(whole_number(1, 1440))]] = 45


def room_for(weights_bytes: int | None) -> int:
    """GB that a model's files take, with a margin."""
    return math.ceil((weights_bytes or 0) * 1.05 / 1e9)


def too_small(key: str, given: int | None, needed: int) -> Iterator[Problem]:
    if given is not None and given < needed:
        yield Problem(key, given, "is too small for the model's files", f"Use {needed} or more")


def environment_problems(spec: Spec) -> Iterator[Problem]:
    for name in spec.engine_env:
        if name.startswith("INFERSTACK_"):
            yield Problem("engineEnv", name, "is managed by inferstack", "Remove it")


def machine_consequences(old: Planned, new: Planned, kind: str, is_another: bool) -> list[str]:
    """`is_another`: the machine that runs cannot fill the new order."""
    if new.spec.paused:
        return [] if old.spec.paused else [f"{kind} removed", "downtime"]
    if old.spec.paused:
        return [f"{kind} rented", "URL changes"]
    if is_another:
        return [f"{kind} replaced", "URL changes"]
    in_place = f"models change on the running {kind} unless its disk must grow"
    return [in_place] if old.spec.other_models != new.spec.other_models else []
