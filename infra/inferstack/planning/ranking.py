"""Candidate machines, best first."""

import math
from collections.abc import Sequence

from inferstack.plan import Plan
from inferstack.planning.hardware import Device, Machine
from inferstack.planning.sizing import Sized, Workload, size_on


def known_price(plan: Plan) -> float | None:
    return plan.least_usd_per_hour if plan.usd_per_hour is None else plan.usd_per_hour


def rank(plan: Plan) -> tuple[float, ...]:
    """What fits, then what may; the cheapest, and without a price the smallest."""
    price = known_price(plan)
    if plan.fits is False:
        return (2, -(plan.available_bytes or 0), math.inf if price is None else price)
    # Of two sizes within the same class of card, such as 2 x 24 GB and 48 GB, one device is the better.
    size = (plan.available_bytes or 0) * (1 + 0.05 * plan.device_count)
    return (plan.fits is None, math.inf if price is None else price, size)


def automatic(work: Workload, devices: Sequence[Device]) -> list[Sized]:
    """Each device at the smallest count that fits, else at its largest. The context shrinks only as a last resort."""
    if work.spec.target == "local":
        sized = [_fewest(work, device, shrink=True) for device in devices]
        return sorted(sized, key=lambda it: it.plan.fits is False)
    for shrink in (False, True):
        sized = [_fewest(work, device, shrink) for device in devices]
        if work.spec.context or any(it.plan.fits is not False for it in sized):
            break
    return sorted(sized, key=lambda it: rank(it.plan))


def _fewest(work: Workload, device: Device, shrink: bool) -> Sized:
    tried = []
    for count in device.counts:
        tried.append(size_on(work, Machine(device, count), shrink))
        if tried[-1].plan.fits is not False:
            return tried[-1]
    # The fewest devices that allow the longest context; if none allows any, the most that can share the model.
    return max(tried, key=lambda it: (it.plan.max_context or 0, it.memory is not None, _tie_break(it.plan)))


def _tie_break(plan: Plan) -> int:
    return -plan.device_count if plan.max_context else plan.device_count
