"""Chooses the hardware, or refuses with the numbers and the ways out."""

from collections.abc import Sequence
from dataclasses import replace

from inferstack.contract.abilities import QuotesPrices
from inferstack.errors import InferstackError, Problem, SettingsError
from inferstack.models.facts import ModelFacts
from inferstack.plan import Choice, Plan
from inferstack.planning.hardware import OFFERS, Device
from inferstack.planning.machines import devices_of, named_machines
from inferstack.planning.ranking import automatic, known_price
from inferstack.planning.sizing import Sized, Workload, size_on
from inferstack.planning.ways_out import explained
from inferstack.spec import Spec
from inferstack.targets import find_target
from inferstack.units import usd_text

# Without `maxHourlyUsd`, an automatic fallback may cost this many times what the preview showed.
_FALLBACK_CEILING = 1.5
_CROWDED = 0.8


class Candidates:
    """The machines that the settings allow, in order of preference."""

    def __init__(self, spec: Spec, facts: ModelFacts) -> None:
        target = find_target(spec.target)
        self.warnings: list[str] = []
        self.work = Workload(spec, facts, target.terms(spec))
        self.devices: Sequence[Device] = devices_of(spec.target, self.work.terms)
        named = named_machines(spec.hardware, spec.target, self.devices)
        for flag in self.work.uncounted_flags():
            self.warnings.append(f"engineArgs: {flag} changes the engine's memory in a way that the plan leaves out.")
        if isinstance(target, QuotesPrices):
            try:
                prices = target.live_prices(spec)
                self.work = replace(self.work, terms=replace(self.work.terms, live_prices=prices))
            except InferstackError as error:
                self.warnings.append(f"Prices come from the bundled table, because live ones failed: {error}")
        self.sized = [size_on(self.work, it, shrink=True) for it in named] or automatic(self.work, self.devices)

    def plan_of(self, sized: Sized) -> Plan:
        # `auto` has searched all the hardware already.
        return explained(self.work, sized, self.devices if self.work.spec.hardware else ())


def choose(spec: Spec, facts: ModelFacts) -> Choice:
    """Raises `InferstackError`."""
    candidates = Candidates(spec, facts)
    warnings = candidates.warnings
    usable = [candidates.plan_of(sized) for sized in candidates.sized if sized.plan.fits is not False]
    if not usable:
        usable = [_despite_the_refusal(spec, candidates)]
        warnings.append(f"{usable[0].reason} Going on, because fitCheck is warn.")
    elif usable[0].needed_bytes is None:
        _require_named_hardware(spec, usable[0])
        warnings.append(f"{usable[0].reason} If it does not, the engine fails as it starts.")
    affordable = [plan for plan in usable if _within_budget(spec, plan)]
    if not affordable:
        raise _over_budget(spec, usable)
    plan, *others = affordable
    if spec.hardware and plan.hardware != candidates.sized[0].plan.hardware:
        first = candidates.sized[0].plan
        warnings.append(f"{first.hardware} is passed over: {first.reason or 'it does not pass maxHourlyUsd'}.")
    if spec.target == "local" and plan.fits and plan.device == "cpu" and _share_used(plan) > _CROWDED:
        warnings.append(f"The model takes {_share_used(plan):.0%} of this machine's memory; other programs may swap.")
    fallbacks = [other for other in others if spec.hardware or _near_enough(spec, plan, other)]
    return Choice(plan=plan, fallbacks=() if spec.target == "local" else tuple(fallbacks), warnings=tuple(warnings))


def _despite_the_refusal(spec: Spec, candidates: Candidates) -> Plan:
    nearest = candidates.sized[0]
    if not spec.hardware:
        nearest = max(candidates.sized, key=lambda sized: sized.plan.max_context or 0)
    plan = candidates.plan_of(nearest)
    if spec.fit_check == "error":
        raise InferstackError(f"{plan.reason} To go on regardless, set fitCheck to warn.")
    if not spec.hardware and spec.target in OFFERS:
        raise InferstackError(f"{plan.reason} To go on regardless, name the hardware: auto takes only what fits.")
    return plan


def _require_named_hardware(spec: Spec, smallest: Plan) -> None:
    if not spec.hardware and spec.target in OFFERS:
        way_out = f"Name the hardware; {smallest.hardware} is the cheapest that holds the weights alone"
        if smallest.weights_bytes is None:
            way_out = f"Name one of: {', '.join(device.name for device in OFFERS[spec.target])}"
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


def _over_budget(spec: Spec, plans: Sequence[Plan]) -> SettingsError:
    priced = [(plan.usd_per_hour, plan.hardware) for plan in plans if plan.usd_per_hour is not None]
    if priced:
        price, hardware = min(priced)
        replicas = f" at {spec.max_replicas} replicas" if spec.max_replicas > 1 else ""
        reason = f"is below the ${price:g} an hour that {hardware} costs{replicas}, the cheapest that fits"
        way_out = f"Raise it to {usd_text(price + 0.005)[1:]}, or use a shorter context or a smaller model"
    else:
        reason = f"cannot be checked, because the price of {plans[0].hardware} is unknown ({plans[0].price_basis})"
        live = isinstance(find_target(spec.target), QuotesPrices)
        way_out = "Remove it" + (", or set the provider's API key so that live prices are read" if live else "")
    return SettingsError([Problem("maxHourlyUsd", spec.max_hourly_usd, reason, way_out)])
