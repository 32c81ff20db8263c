"""Turns "does not fit" into changes that would fit. Each one is planned before it is offered."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferstack.models.reference import HubModel, LocalModel
from inferstack.plan import ModelPlan
from inferstack.planning.ranking import automatic, known_price
from inferstack.planning.sharing import Placed, place, plan_of
from inferstack.planning.sizing import CONTEXT_STEP, SHORTEST_CONTEXT, Sized, size_on
from inferstack.planning.workload import Workload
from inferstack.units import size_text, usd_text


def explained(works: Sequence[Workload], placed: Placed, search_hardware: bool) -> Placed:
    """With whole reasons."""
    elsewhere = list(_other_hardware(works)) if search_hardware and not placed.may_fit else []
    parts = tuple(
        replace(sized, model=_explained(work, sized, elsewhere))
        for work, sized in zip(works, placed.parts, strict=True)
    )
    if not placed.shortage:
        return replace(placed, parts=parts)
    ways = [*elsewhere, *_taking_turns(works, placed), "use shorter contexts, or fewer or smaller models"]
    return replace(placed, parts=parts, shortage=_advised(placed.shortage, ways))


def _explained(work: Workload, sized: Sized, elsewhere: Sequence[str]) -> ModelPlan:
    plan = sized.model
    if plan.fits is not False:
        return plan.model_copy(update={"reason": f"{plan.reason}."}) if plan.reason else plan
    ways = [*_shorter(work, plan), *_fewer_requests(work, sized), *elsewhere, *_smaller(work, sized)]
    if sized.memory and sized.memory.remedy and plan.context <= work.longest_context:
        ways.append(sized.memory.remedy)
    ways = ways or ["use a smaller model, or a target with more memory"]
    return plan.model_copy(update={"reason": _advised(str(plan.reason), ways)})


def _advised(reason: str, ways: Sequence[str]) -> str:
    advice = ", or ".join(ways)
    return f"{reason}. {advice[0].upper()}{advice[1:]}."


def _taking_turns(works: Sequence[Workload], placed: Placed) -> Iterator[str]:
    """The fewest of the largest models."""
    sizes = {work.model.name: part.model.weights_bytes or 0 for work, part in zip(works, placed.parts, strict=True)}
    largest = sorted((work.model for work in works if not work.model.on_demand), key=lambda it: -sizes[it.name])
    for count in range(1, len(largest) + 1):
        turns = [work.changed(on_demand=True) if work.model in largest[:count] else work for work in works]
        if place(turns, placed.machine, shrink=True).may_fit:
            keys = " and ".join(f"{model.prefix}onDemand" for model in largest[:count])
            yield f"set {keys} to true, so that they take turns"
            return


def _shorter(work: Workload, plan: ModelPlan) -> Iterator[str]:
    if plan.max_context and plan.max_context >= min(SHORTEST_CONTEXT, plan.context // 2):
        longest = plan.max_context // CONTEXT_STEP * CONTEXT_STEP or plan.max_context
        key = f"{work.model.prefix}context"
        yield (
            f"use {longest} or less" if (plan.reason or "").startswith(f"{key}:") else f"set {key} to {longest} or less"
        )


def _fewer_requests(work: Workload, sized: Sized) -> Iterator[str]:
    if work.sizer.cache_per_request and work.model.concurrency:
        plan = size_on(work.changed(concurrency=None, context=sized.model.context), sized.machine, shrink=False).model
        if plan.fits:
            yield f"set {work.model.prefix}concurrency to {plan.concurrency}"


def _other_hardware(works: Sequence[Workload]) -> Iterator[str]:
    best = plan_of(works, automatic(works)[0])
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
