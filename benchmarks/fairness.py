"""A polite client beside one that keeps 100 requests in flight. Part of `make soak`."""

import asyncio
import random
import time
from collections.abc import Sequence

import aiohttp

from benchmarks import servers
from benchmarks.goals import Goal
from inferstack.live.load import distinct_prompt

_FLOOD, _POLITE_REQUESTS, _TOKENS = 100, 10, 16


async def fairness_goals(url: str, slots: int) -> list[Goal]:
    """Counts turns, not seconds: how many greedy replies began while a polite request waited for its own."""
    chance, greedy_starts, overtaken, waits, refused = random.Random(1), list[float](), [], [], 0

    async def ask(client: str, tokens: int, starts: list[float]) -> bool:
        body = {"prompt": distinct_prompt(chance), "max_tokens": tokens, "ignore_eos": True, "stream": True}
        headers = {"Authorization": f"Bearer {servers.CLIENT_KEYS[client]}"}
        async with session.post("/v1/completions", json=body, headers=headers) as reply:
            if reply.ok:
                await reply.content.readany()
                starts.append(time.monotonic())
            await reply.read()
            return reply.ok

    async def flood() -> None:
        while True:
            # Of unequal lengths, so that slots come free one at a time.
            if not await ask("greedy", chance.randint(_TOKENS, 3 * _TOKENS), greedy_starts):
                await asyncio.sleep(1)

    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        flooding = [asyncio.create_task(flood()) for _ in range(_FLOOD)]
        try:
            while len(greedy_starts) <= slots:
                await asyncio.sleep(0.05)
            for _ in range(_POLITE_REQUESTS):
                sent, started = time.monotonic(), list[float]()
                refused += not await ask("polite", 1, started)
                waits += [it - sent for it in started]
                overtaken += [_between(greedy_starts, sent, it) for it in started]
        finally:
            for task in flooding:
                task.cancel()
            await asyncio.wait(flooding)
    print(f"The polite client's longest wait for a first token: {max(waits, default=0):.2f} s")
    # Those that held a slot but had no token yet, and those that began in the same batch, are no overtakers.
    return [
        Goal("Polite requests refused beside 100 greedy ones", refused, "at most", 0),
        Goal("Most greedy replies begun during a polite wait", max(overtaken, default=0), "at most", slots),
    ]


def _between(times: Sequence[float], start: float, end: float) -> int:
    return sum(start < it < end for it in times)
