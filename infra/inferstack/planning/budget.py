"""What would bring a plan within a budget."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from inferstack.plan import Plan
from inferstack.planning.alternatives import priced, smaller_cache, smaller_weights
from inferstack.planning.sharing import Placed, plan_of
from inferstack.planning.sizing import SHORTEST_CONTEXT
from inferstack.planning.workload import Workload

# The machines that the settings allow, the best first.
Search = Callable[[Sequence[Workload]], list[Placed]]


def savings(works: Sequence[Workload], search: Search, placed: Placed, usd_per_hour: float) -> Iterator[str]:
    """Each changes the first model alone, and names the hardware that it then gets."""
    work, load = works[0], works[0].model.load

    def affordable(changed: Workload) -> Plan | None:
        others = [changed, *works[1:]]
        plans = (plan_of(others, it) for it in search(others) if it.may_fit)
        return next((it for it in plans if it.usd_per_hour is not None and it.usd_per_hour <= usd_per_hour), None)

    def first_of(changes: Sequence[tuple[str, Workload]]) -> Iterator[str]:
        """They are in order of need, so the least of a change is found by halving."""
        for way, changed in islice(changes, bisect_left(changes, True, key=lambda it: bool(affordable(it[1]))), None):
            if plan := affordable(changed):
                yield f"{way}, on {plan.hardware}{priced(plan)}"
                return

    context = placed.parts[0].model.context
    halves = (context >> times for times in range(1, context.bit_length()))
    contexts = [it for it in halves if it >= max(SHORTEST_CONTEXT, load.tokens)]
    yield from first_of(list(smaller_weights(work)))
    yield from first_of(list(smaller_cache(work, placed.machine)))
    yield from first_of([(f"set context to {it}", work.changed(context=it)) for it in contexts])
    yield from first_of(
        [(f"lower load.users to {it}", work.with_users(it)) for it in range((load.users or 1) - 1, 0, -1)]
    )
