"""Hands a target to the planner. Import it late: it loads the sizing code."""

from collections.abc import Sequence
from functools import partial

from inferstack.contract.abilities import Converts, QuotesPrices
from inferstack.contract.target import Target
from inferstack.engines import reads_only_gguf
from inferstack.models.facts import ModelFacts
from inferstack.models.lookup import facts_of
from inferstack.plan import Choice
from inferstack.planning.choice import choose
from inferstack.planning.offer import Offer
from inferstack.spec import Engine, ModelSettings, Spec


def read_facts(target: Target, spec: Spec, model: ModelSettings, token: str | None) -> ModelFacts:
    """Raises `InferstackError`. Without `token`, the hub's own variable or saved login is used."""
    return facts_of(model.reference, token, prefer_gguf=reads_only_gguf(allowed_engines(target, spec)))


def choose_plan(target: Target, spec: Spec, facts: Sequence[ModelFacts]) -> Choice:
    """`facts` are in the order of `spec.models`. Raises `InferstackError`."""
    return choose(spec, facts, offer_of(target, spec))


def allowed_engines(target: Target, spec: Spec) -> tuple[Engine, ...]:
    return (spec.engine,) if spec.engine else target.engines


def offer_of(target: Target, spec: Spec) -> Offer:
    return Offer(
        target=target.name,
        engines=allowed_engines(target, spec),
        hardware=target.hardware(spec),
        terms=target.terms(spec),
        prices=target.prices(spec),
        quote=partial(target.live_prices, spec) if isinstance(target, QuotesPrices) else None,
        converts=isinstance(target, Converts),
    )
