"""The chosen plan in a few lines, for the preview. It runs in every `pulumi up`, so its imports stay light."""

from inferstack.plan import HOURS_PER_MONTH, Plan
from inferstack.units import size_text, speed_text, usd_text

_VERDICTS = {True: "fits", False: "does not fit", None: "fit unknown"}


def summary(plan: Plan) -> str:
    heading = f"{plan.target}: {plan.engine} on {plan.hardware}{_split(plan)}, {_VERDICTS[plan.fits]}"
    longest = f" (up to {plan.max_context})" if plan.max_context and plan.max_context != plan.context else ""
    rate = plan.tokens_per_second
    lines = (
        heading,
        f"  memory  {_memory(plan)}",
        f"  serves  context {plan.context}{longest}, concurrency {plan.concurrency}",
        f"  speed   {f'about {speed_text(rate)} tokens/s for one stream (an estimate)' if rate else 'unknown'}",
        f"  price   {_price(plan)}",
    )
    return "\n".join(lines)


def _split(plan: Plan) -> str:
    ways = (("tensor", plan.tensor_parallel), ("pipeline", plan.pipeline_parallel))
    listed = ", ".join(f"{name} parallel {size}" for name, size in ways if size > 1)
    return f" ({listed})" if listed else ""


def _memory(plan: Plan) -> str:
    sizes = (("weights", plan.weights_bytes), ("KV cache", plan.kv_cache_bytes), ("overhead", plan.overhead_bytes))
    parts = ", ".join(f"{name} {'unknown' if size is None else size_text(size)}" for name, size in sizes)
    needed = "unknown" if plan.needed_bytes is None else size_text(plan.needed_bytes)
    return f"{needed}{f' of {size_text(plan.available_bytes)}' if plan.available_bytes else ''}: {parts}"


def _price(plan: Plan) -> str:
    hourly = plan.least_usd_per_hour if plan.usd_per_hour is None else plan.usd_per_hour
    basis = f" ({plan.price_basis})" if plan.price_basis else ""
    if not hourly:
        return f"unknown{basis}" if hourly is None else "free"
    least = "at least " if plan.usd_per_hour is None else ""
    return f"{least}{usd_text(hourly)} an hour, ${hourly * HOURS_PER_MONTH:,.0f} a month{basis}"
