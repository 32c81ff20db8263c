"""Says in a few words how two plans of one stack differ."""

from inferstack.contract.target import Planned
from inferstack.plan import HOURS_PER_MONTH
from inferstack.targets import find_target

# Told from the plan, or by name alone: an environment may hold credentials.
_TOLD_ELSEWHERE = {"target", "model", "hardware", "engine", "context", "concurrency", "paused"}


def monthly_usd(planned: Planned) -> float | None:
    hourly = planned.plan.paused_usd_per_hour if planned.spec.paused else planned.plan.usd_per_hour
    return None if hourly is None else hourly * HOURS_PER_MONTH


def changes_between(old: Planned | None, new: Planned | None) -> list[str]:
    if old is None or new is None:
        return ["new stack", *(_price_change(0, monthly_usd(new)) if new else ())]
    pairs = (
        ("target ", old.spec.target, new.spec.target),
        ("", old.plan.hardware, new.plan.hardware),
        ("model ", old.spec.model, new.spec.model),
        ("engine ", old.plan.engine, new.plan.engine),
        ("context ", old.plan.context, new.plan.context),
        ("concurrency ", old.plan.concurrency, new.plan.concurrency),
    )
    changes = [f"{label}{before} to {after}" for label, before, after in pairs if before != after]
    if old.spec.paused != new.spec.paused:
        changes.append("paused" if new.spec.paused else "resumed")
    changes += [f"{key} changed" for key in _other_keys(old, new)]
    if not changes:
        return []
    changes += _price_change(monthly_usd(old), monthly_usd(new))
    if old.spec.target != new.spec.target:
        return [*changes, "all resources replaced", "URL changes"]
    return [*changes, *find_target(new.spec.target).consequences(old, new)]


def _other_keys(old: Planned, new: Planned) -> list[str]:
    before, after = _flat(old), _flat(new)
    return sorted(key for key in {*before, *after} - _TOLD_ELSEWHERE if before.get(key) != after.get(key))


def _flat(planned: Planned) -> dict[str, object]:
    settings = planned.spec.to_settings()
    block = settings.pop(planned.spec.target, {})
    return {**settings, **{f"{planned.spec.target}.{key}": value for key, value in block.items()}}


def _price_change(before: float | None, after: float | None) -> list[str]:
    if before is None or after is None:
        return ["price unknown" if after is None else f"now ${after:,.0f} a month"]
    difference = round(after - before)
    return [f"{'+' if difference > 0 else '-'}${abs(difference):,} a month"] if difference else []
