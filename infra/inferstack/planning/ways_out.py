"""Turns "does not fit" into changes that would fit. Each one is planned before it is offered."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferstack.models.reference import HubModel, LocalModel
from inferstack.plan import Plan
from inferstack.planning.hardware import Device
from inferstack.planning.ranking import automatic, known_price
from inferstack.planning.sizing import CONTEXT_STEP, SHORTEST_CONTEXT, Sized, Workload, size_on
from inferstack.planning.weights import SMALLER_CONVERSIONS
from inferstack.units import size_text, usd_text


def explained(work: Workload, sized: Sized, devices: Sequence[Device]) -> Plan:
    """The plan with a whole `reason`. `devices` are searched for hardware that fits."""
    plan = sized.plan
    if plan.fits is not False:
        return plan.model_copy(update={"reason": f"{plan.reason}."}) if plan.reason else plan
    ways = [*_shorter(plan), *_fewer_requests(work, sized), *_other_hardware(work, devices), *_smaller(work, sized)]
    if sized.memory and sized.memory.remedy and plan.context <= work.longest_context:
        ways.append(sized.memory.remedy)
    advice = ", or ".join(ways or ["use a smaller model, or a target with more memory"])
    return plan.model_copy(update={"reason": f"{plan.reason}. {advice[0].upper()}{advice[1:]}."})


def _shorter(plan: Plan) -> Iterator[str]:
    if plan.max_context and plan.max_context >= min(SHORTEST_CONTEXT, plan.context // 2):
        longest = plan.max_context // CONTEXT_STEP * CONTEXT_STEP or plan.max_context
        named = (plan.reason or "").startswith("context:")
        yield f"use {longest} or less" if named else f"set context to {longest} or less"


def _fewer_requests(work: Workload, sized: Sized) -> Iterator[str]:
    if work.engine == "llama.cpp" and work.spec.concurrency:
        plan = size_on(work.changed(concurrency=None, context=sized.plan.context), sized.machine, shrink=False).plan
        if plan.fits:
            yield f"set concurrency to {plan.concurrency}"


def _other_hardware(work: Workload, devices: Sequence[Device]) -> Iterator[str]:
    best = automatic(work, devices)[0].plan if devices else None
    if best and best.fits:
        price = known_price(best)
        yield f"set hardware to {best.hardware}" + (f" ({usd_text(price)} an hour)" if price else "")


def _smaller(work: Workload, sized: Sized) -> Iterator[str]:
    for quant, other in _quantizations(work):
        plan = size_on(other, sized.machine, shrink=True).plan
        if plan.fits and other.weights:
            yield f"take the {quant} quantization ({size_text(other.weights.total)})"
            return


def _quantizations(work: Workload) -> Iterator[tuple[str, Workload]]:
    """The largest first."""
    facts, model = work.facts, work.spec.model
    for quant, size in sorted(facts.other_quantizations.items(), key=lambda item: -item[1]):
        yield quant, replace(work, facts=facts.model_copy(update={"weights_bytes": size}))
    if work.engine == "llama.cpp" and facts.format == "safetensors" and isinstance(model, HubModel | LocalModel):
        for quant in SMALLER_CONVERSIONS:
            yield quant, work.changed(model=replace(model, quant=quant))
