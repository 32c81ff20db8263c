"""Chooses the hardware, or refuses with the numbers and the ways out."""

from collections.abc import Sequence
from dataclasses import replace

from inferstack.errors import InferstackError, Problem, SettingsError
from inferstack.models.facts import ModelFacts
from inferstack.models.naming import about
from inferstack.plan import Choice, Plan
from inferstack.planning.machines import named_machines
from inferstack.planning.offer import Offer, Supply
from inferstack.planning.ranking import automatic, known_price
from inferstack.planning.sharing import CROWDED, Placed, place, plan_of
from inferstack.planning.suitability import require_suitable, warnings_of
from inferstack.planning.terms import PriceList
from inferstack.planning.ways_out import explained
from inferstack.planning.workload import Workload
from inferstack.spec import Spec
from inferstack.units import usd_text

# Without `maxHourlyUsd`, an automatic fallback may cost this many times what the preview showed.
_FALLBACK_CEILING = 1.5


class Candidates:
    """The machines that the settings allow, in order of preference."""

    def __init__(self, spec: Spec, facts: Sequence[ModelFacts], offer: Offer) -> None:
        """`facts` are in the order of `spec.models`."""
        self.warnings: list[str] = []
        self._named = named_machines(spec.hardware, offer.target, offer.hardware.devices)
        works = [Workload(*parts, offer, spec.max_replicas) for parts in zip(spec.models, facts, strict=True)]
        for work in works:
            with about(f"{work.model.prefix}model"):
                # The first look at its weights refuses what its engine cannot load.
                _ = work.weights
            self.warnings += warnings_of(work)
        require_suitable(works)
        if offer.quote:
            try:
                prices = (offer.prices or PriceList()).updated(offer.quote())
                works = [replace(work, offer=replace(offer, prices=prices)) for work in works]
            except InferstackError as error:
                self.warnings.append(f"Prices come from the bundled table, because live ones failed: {error}")
        self._works = works
        self.sized = [place(works, it, shrink=True) for it in self._named] or automatic(works)

    def plan_of(self, placed: Placed) -> Plan:
        # `auto` has searched all the hardware already.
        return plan_of(self._works, explained(self._works, placed, search_hardware=bool(self._named)))


def choose(spec: Spec, facts: Sequence[ModelFacts], offer: Offer) -> Choice:
    """Raises `InferstackError`."""
    candidates = Candidates(spec, facts, offer)
    warnings = candidates.warnings
    usable = [candidates.plan_of(sized) for sized in candidates.sized if sized.may_fit]
    if not usable:
        usable = [_despite_the_refusal(spec, offer, candidates)]
        warnings.append(f"{usable[0].reason} Going on, because fitCheck is warn.")
    elif any(model.needed_bytes is None for model in usable[0].models):
        _require_named_hardware(spec, offer, usable[0])
        warnings.append(f"{usable[0].reason} If it does not, the engine fails as it starts.")
    affordable = [plan for plan in usable if _within_budget(spec, plan)]
    if not affordable:
        raise _over_budget(spec, offer, usable)
    plan, *others = affordable
    first = candidates.sized[0]
    if spec.hardware and plan.hardware != first.machine.name:
        reason = first.refusal or "it does not pass maxHourlyUsd"
        warnings.append(f"{first.machine.name} is passed over: {reason}.")
    if offer.hardware.limits.shared and plan.fits and plan.device == "cpu" and _share_used(plan) > CROWDED:
        subject = "The models take" if spec.other_models else "The model takes"
        warnings.append(f"{subject} {_share_used(plan):.0%} of this machine's memory; other programs may swap.")
    fallbacks = [other for other in others if spec.hardware or _near_enough(spec, plan, other)]
    at_hand = offer.hardware.supply is Supply.AT_HAND
    return Choice(plan=plan, fallbacks=() if at_hand else tuple(fallbacks), warnings=tuple(warnings))


def _despite_the_refusal(spec: Spec, offer: Offer, candidates: Candidates) -> Plan:
    nearest = candidates.sized[0]
    if not spec.hardware:
        nearest = max(candidates.sized, key=lambda sized: sized.max_context)
    plan = candidates.plan_of(nearest)
    if spec.fit_check == "error":
        raise InferstackError(f"{plan.reason} To go on regardless, set fitCheck to warn.")
    if not spec.hardware and offer.hardware.supply is Supply.CATALOG:
        raise InferstackError(f"{plan.reason} To go on regardless, name the hardware: auto takes only what fits.")
    return plan


def _require_named_hardware(spec: Spec, offer: Offer, smallest: Plan) -> None:
    if not spec.hardware and offer.hardware.supply is Supply.CATALOG:
        way_out = f"Name the hardware; {smallest.hardware} is the cheapest that holds the weights alone"
        if smallest.weights_bytes is None:
            way_out = f"Name one of: {', '.join(device.name for device in offer.hardware.devices)}"
        raise SettingsError([Problem("hardware", "auto", "cannot choose for a model of unknown size", way_out)])


def _share_used(plan: Plan) -> float:
    return (plan.needed_bytes or 0) / (plan.available_bytes or 1)


def _within_budget(spec: Spec, plan: Plan) -> bool:
    return spec.max_hourly_usd is None or (plan.usd_per_hour is not None and plan.usd_per_hour <= spec.max_hourly_usd)


def _near_enough(spec: Spec, plan: Plan, other: Plan) -> bool:
    if spec.max_hourly_usd is not None:
        return True
    price, other_price = known_price(plan), known_price(other)
    if price is not None:
        return other_price is not None and other_price <= price * _FALLBACK_CEILING
    return (other.available_bytes or 0) <= (plan.available_bytes or 0) * _FALLBACK_CEILING


def _over_budget(spec: Spec, offer: Offer, plans: Sequence[Plan]) -> SettingsError:
    priced = [(plan.usd_per_hour, plan.hardware) for plan in plans if plan.usd_per_hour is not None]
    if priced:
        price, hardware = min(priced)
        replicas = f" at {spec.max_replicas} replicas" if spec.max_replicas > 1 else ""
        reason = f"is below the ${price:g} an hour that {hardware} costs{replicas}, the cheapest that fits"
        way_out = f"Raise it to {usd_text(price + 0.005)[1:]}, or use a shorter context or a smaller model"
    else:
        reason = f"cannot be checked, because the price of {plans[0].hardware} is unknown ({plans[0].price_basis})"
        way_out = "Remove it" + (", or set the provider's API key so that live prices are read" if offer.quote else "")
    return SettingsError([Problem("maxHourlyUsd", spec.max_hourly_usd, reason, way_out)])
