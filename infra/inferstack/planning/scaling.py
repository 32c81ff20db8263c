"""The fewest replicas that carry the load."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from inferstack.engines.devices import Machine
from inferstack.planning.sharing import Placed, place
from inferstack.planning.workload import Workload


def scaled(works: Sequence[Workload], machine: Machine, shrink: bool) -> Placed:
    """On the fewest replicas that fit. If no number is enough, on as many as were asked for."""

    def on(replicas: int) -> Placed:
        return place([replace(work, replicas=replicas) for work in works], machine, shrink)

    placed = place(works, machine, shrink)
    most = min(works[0].offer.most_replicas or 1, works[0].model.load.users or 1)
    if placed.may_fit or most <= works[0].replicas or not on(most).may_fit:
        return placed
    counts = range(works[0].replicas + 1, most + 1)
    return on(counts[bisect_left(counts, True, key=lambda it: on(it).may_fit)])
