"""What the engine's variables gain: one stream with each of them changed, on a quiet and on a busy machine."""

import asyncio
import random
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace

from benchmarks import servers
from benchmarks.rounds import in_turn, one_core_busy, paired_ratio
from inferstack.cli.output import print_table
from inferstack.live.client import Client, client_for
from inferstack.live.load import measure
from inferstack_serving.engines.llama_cpp.plugin import STOCK, SWITCH

_SHIPPED = "As shipped"
# None removes a variable.
_CHANGES: dict[str, dict[str, str | None]] = {
    _SHIPPED: {},
    "Weights mapped, without huge pages": {"LLAMA_ARG_LOAD_MODE": None, "GLIBC_TUNABLES": None},
    "OpenMP's own spinning": {"GOMP_SPINCOUNT": "300000"},
    "Without the plug-in": {SWITCH: STOCK},
}
# Many short turns: the machine's speed drifts within seconds.
_QUIET_TURNS, _BUSY_TURNS, _TOKENS = 61, 7, 32


async def _against_shipped(clients: Mapping[str, Client], turns: int) -> dict[str, float]:
    names = list(clients)
    speeds: dict[str, list[float]] = {name: [] for name in names}
    options = {"max_tokens": _TOKENS, "temperature": 0, "ignore_eos": True}
    for turn in range(turns):
        for name in in_turn(names, turn):
            speeds[name].append((await measure(clients[name], 1, 1, random.Random(turn), **options)).tokens_per_second)
    return {name: paired_ratio(speeds[name], speeds[_SHIPPED]) for name in names}


async def main() -> None:
    launch = servers.local_stack()[0]
    async with AsyncExitStack() as stack:
        clients = {}
        for name, change in _CHANGES.items():
            variables = {key: value for key, value in (launch.environment | change).items() if value is not None}
            running = stack.enter_context(servers.ours(replace(launch, environment=variables)))
            clients[name] = await stack.enter_async_context(client_for(running.access))
        quiet = await _against_shipped(clients, _QUIET_TURNS)
        with one_core_busy():
            busy = await _against_shipped(clients, _BUSY_TURNS)
    rows = ((name, f"{quiet[name]:.2f}", f"{busy[name]:.2f}") for name in _CHANGES)
    print_table(("Speed against the shipped settings", "Quiet", "One core busy"), rows)


if __name__ == "__main__":
    asyncio.run(main())
