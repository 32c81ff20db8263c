"""Turns "does not fit" into changes that would fit. Each one is planned before it is offered."""

from collections.abc import Iterator
from dataclasses import replace

from inferstack.models.reference import HubModel, LocalModel
from inferstack.plan import ModelPlan
from inferstack.planning.ranking import automatic, known_price
from inferstack.planning.sizing import CONTEXT_STEP, SHORTEST_CONTEXT, Sized, plan_of, size_on
from inferstack.planning.workload import Workload
from inferstack.units import size_text, usd_text


def explained(work: Workload, sized: Sized, search_hardware: bool) -> ModelPlan:
    """The model's plan with a whole `reason`."""
    plan = sized.model
    if plan.fits is not False:
        return plan.model_copy(update={"reason": f"{plan.reason}."}) if plan.reason else plan
    elsewhere = _other_hardware(work) if search_hardware else ()
    ways = [*_shorter(plan), *_fewer_requests(work, sized), *elsewhere, *_smaller(work, sized)]
    if sized.memory and sized.memory.remedy and plan.context <= work.longest_context:
        ways.append(sized.memory.remedy)
    advice = ", or ".join(ways or ["use a smaller model, or a target with more memory"])
    return plan.model_copy(update={"reason": f"{plan.reason}. {advice[0].upper()}{advice[1:]}."})


def _shorter(plan: ModelPlan) -> Iterator[str]:
    if plan.max_context and plan.max_context >= min(SHORTEST_CONTEXT, plan.context // 2):
        longest = plan.max_context // CONTEXT_STEP * CONTEXT_STEP or plan.max_context
        named = (plan.reason or "").startswith("context:")
        yield f"use {longest} or less" if named else f"set context to {longest} or less"


def _fewer_requests(work: Workload, sized: Sized) -> Iterator[str]:
    if work.sizer.cache_per_request and work.model.concurrency:
        plan = size_on(work.changed(concurrency=None, context=sized.model.context), sized.machine, shrink=False).model
        if plan.fits:
            yield f"set concurrency to {plan.concurrency}"


def _other_hardware(work: Workload) -> Iterator[str]:
    best = plan_of(work, automatic(work)[0])
    if best.fits:
        price = known_price(best)
        yield f"set hardware to {best.hardware}" + (f" ({usd_text(price)} an hour)" if price else "")


def _smaller(work: Workload, sized: Sized) -> Iterator[str]:
    for quant, other in _quantizations(work):
        plan = size_on(other, sized.machine, shrink=True).model
        if plan.fits and other.weights:
            yield f"take the {quant} quantization ({size_text(other.weights.total)})"
            return


def _quantizations(work: Workload) -> Iterator[tuple[str, Workload]]:
    """The largest first."""
    facts, reference = work.facts, work.model.reference
    for quant, size in sorted(facts.other_quantizations.items(), key=lambda item: -item[1]):
        yield quant, replace(work, facts=facts.model_copy(update={"weights_bytes": size}))
    if facts.format != work.engine.format and isinstance(reference, HubModel | LocalModel):
        for quant in work.sizer.conversions:
            yield quant, work.changed(reference=replace(reference, quant=quant))
