"""Candidate machines, best first."""

import math

from inferstack.engines.devices import Device, Machine
from inferstack.plan import Plan
from inferstack.planning.offer import Supply
from inferstack.planning.sizing import Sized, plan_of, size_on
from inferstack.planning.workload import Workload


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


def automatic(work: Workload) -> list[Sized]:
    """Each device at the smallest count that fits, else at its largest. The context shrinks only as a last resort."""
    devices = work.offer.hardware.devices
    if work.offer.hardware.supply is Supply.AT_HAND:
        sized = [_fewest(work, device, shrink=True) for device in devices]
        return sorted(sized, key=lambda it: it.model.fits is False)
    for shrink in (False, True):
        sized = [_fewest(work, device, shrink) for device in devices]
        if work.model.context or any(it.model.fits is not False for it in sized):
            break
    return sorted(sized, key=lambda it: rank(plan_of(work, it)))


def _fewest(work: Workload, device: Device, shrink: bool) -> Sized:
    tried = []
    for count in device.counts:
        tried.append(size_on(work, Machine(device, count), shrink))
        if tried[-1].model.fits is not False:
            return tried[-1]
    # The fewest devices that allow the longest context; if none allows any, the most that can share the model.
    return max(tried, key=lambda it: (it.model.max_context or 0, it.memory is not None, _tie_break(it)))


def _tie_break(sized: Sized) -> int:
    return -sized.machine.count if sized.model.max_context else sized.machine.count
