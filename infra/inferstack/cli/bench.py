"""`inferstack bench`"""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inferstack.cli.options import EndpointName, Json, Stack

if TYPE_CHECKING:
    from inferstack.live.load import Measurement


def bench(
    stack: Stack = None,
    concurrency: Annotated[
        list[int] | None,
        typer.Option("--concurrency", "-c", min=1, max=1024, help="Clients; repeatable. Default: 1, 4 and the plan's."),
    ] = None,
    requests: Annotated[int, typer.Option(min=1, max=1000, help="Requests that each client sends.")] = 3,
    max_tokens: Annotated[int, typer.Option(min=2, help="Tokens in each reply.")] = 128,
    as_json: Json = False,
    endpoint: EndpointName = None,
) -> None:
    """Measure speed and the price of a million generated tokens, beside the plan's estimate.

    \b
    inferstack bench -s runpod-gpu
    inferstack bench -s local -c 1 -c 16 --json
    """
    import asyncio
    import random

    from inferstack.cli.output import figure, print_table, printable
    from inferstack.live.access import Access
    from inferstack.live.client import client_for
    from inferstack.live.load import measure
    from inferstack.live.stack import LiveStack

    async def measure_all(access: Access, levels: list[int]) -> list["Measurement"]:
        chance = random.Random()
        async with client_for(access) as client:
            await measure(client, 1, 1, chance, max_tokens=2)  # wakes a replica that scaled to zero
            return [
                await measure(client, it, requests, chance, max_tokens=max_tokens, ignore_eos=True) for it in levels
            ]

    live = LiveStack.load(stack, endpoint)
    with live.connected() as access:
        plan = live.outputs["plan"]
        slots = int(plan["concurrency"])
        measured = asyncio.run(measure_all(access, concurrency or sorted({1, min(4, slots), slots})))
    results = [_result(measurement, plan.get("usdPerHour")) for measurement in measured]
    for failure in dict.fromkeys(failure for it in measured for failure in it.failures):
        typer.echo(f"A request failed: {printable(failure)}", err=True)
    estimate = plan.get("tokensPerSecond")
    if as_json:
        typer.echo(json.dumps({"estimatedTokensPerSecond": estimate, "results": results}, indent=2))
        return
    columns = {
        "Clients": ("concurrency", 0), "Tokens/s in all": ("tokensPerSecond", 1),
        "Tokens/s a stream": ("streamTokensPerSecond", 1), "First token p50, s": ("firstTokenSecondsP50", 3),
        "p95, s": ("firstTokenSecondsP95", 3), "$/million tokens": ("usdPerMillionTokens", 2), "Failed": ("failed", 0),
    }  # fmt: skip
    print_table(list(columns), ([figure(it[key], digits) for key, digits in columns.values()] for it in results))
    typer.echo(
        f"The plan estimated {estimate:.0f} tokens/s for one stream." if estimate else "The plan has no estimate."
    )


def _result(measured: "Measurement", usd_per_hour: float | None) -> dict[str, Any]:
    millions_an_hour = measured.tokens_per_second * 3600 / 1e6
    return {
        "concurrency": measured.clients,
        "tokensPerSecond": measured.tokens_per_second,
        "streamTokensPerSecond": measured.stream_tokens_per_second,
        "firstTokenSecondsP50": measured.first_token_p50,
        "firstTokenSecondsP95": measured.first_token_p95,
        "usdPerMillionTokens": None
        if usd_per_hour is None or not millions_an_hour
        else usd_per_hour / millions_an_hour,
        "failed": len(measured.failures),
    }
