"""The settings that all targets share."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from inferstack.errors import Mistake
from inferstack.models.reference import ModelReference, parse_reference
from inferstack.values import (
    Amount,
    Arguments,
    Effect,
    Environment,
    Flag,
    ForEngine,
    ForGateway,
    ForPlan,
    ForPlanAndEngine,
    Names,
    NoEffect,
    Secret,
    Settings,
    Text,
    Tokens,
    one_of,
    whole_number,
)

Engine = Literal["llama.cpp", "vllm"]
Reach = Literal["loopback", "cluster", "public"]
Block = TypeVar("Block", bound=Settings)


def _endpoint_name(name: str) -> str:
    # The name stands in URL paths and in the engines' comma-separated alias lists.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise Mistake(
            "cannot name an endpoint",
            "Use up to 63 letters, digits, dots, hyphens and underscores, starting with a letter or digit",
        )
    return name


def _without_auto(names: tuple[str, ...]) -> tuple[str, ...]:
    chosen = tuple(name for name in names if name.lower() != "auto")
    if chosen and len(chosen) < len(names):
        raise Mistake("mixes auto with names", "Use auto alone, or list only names")
    return chosen


@dataclass(frozen=True)
class ModelSettings:
    """What may differ between the models behind one URL."""

    # What clients ask for.
    name: str
    reference: ModelReference
    context: int | None
    concurrency: int | None
    engine_args: tuple[str, ...]
    engine_env: Mapping[str, str]


class Spec(Settings):
    """A whole, valid set of settings. `settings.parsing.parse_settings` makes one."""

    target: ForPlanAndEngine[str]
    model: ForPlanAndEngine[Annotated[ModelReference, PlainValidator(parse_reference), PlainSerializer(str)]]
    name: ForEngine[Annotated[Text, AfterValidator(_endpoint_name)]]
    engine: ForPlanAndEngine[Annotated[Engine, BeforeValidator(one_of("llama.cpp", "vllm"))] | None] = None
    # Empty means `auto`.
    hardware: ForPlan[Annotated[Names, AfterValidator(_without_auto)]] = ()
    context: ForPlan[Tokens | None] = None
    concurrency: ForPlan[Annotated[int, BeforeValidator(whole_number(1, 1024))] | None] = None
    min_replicas: ForEngine[Annotated[int, BeforeValidator(whole_number(0, 1000))]] = 1
    max_replicas: ForPlanAndEngine[Annotated[int, BeforeValidator(whole_number(1, 1000))]] = 1
    paused: NoEffect[Flag] = False
    max_hourly_usd: ForPlan[Amount | None] = None
    api_key: ForGateway[Secret | None] = None
    previous_api_key: ForGateway[Secret | None] = None
    hf_token: NoEffect[Secret | None] = None
    auth: ForGateway[Flag] = True
    engine_args: ForPlanAndEngine[Arguments] = ()
    engine_env: ForPlanAndEngine[Environment] = Field(default_factory=dict)
    fit_check: ForPlan[Annotated[Literal["error", "warn"], BeforeValidator(one_of("error", "warn"))]] = "error"
    block: Settings = Field(default_factory=Settings, exclude=True)

    @property
    def models(self) -> tuple[ModelSettings, ...]:
        """The top-level keys describe the first."""
        first = ModelSettings(self.name, self.model, self.context, self.concurrency, self.engine_args, self.engine_env)
        return (first,)

    def block_as(self, kind: type[Block]) -> Block:
        """The target's own block."""
        if not isinstance(self.block, kind):
            raise TypeError(f"target {self.target} has no {kind.__name__}")
        return self.block

    def to_settings(self, effect: Effect | None = None) -> dict[str, Any]:
        """What `parse_settings` reads back: the shared settings and the target's block, as `given` has them."""
        settings, block = self.given(effect), self.block.given(effect)
        return {**settings, self.target: block} if block else settings
