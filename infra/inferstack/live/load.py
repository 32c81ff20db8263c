"""Measures an endpoint with a fixed number of clients and distinct prompts."""

import asyncio
import math
import random
import time
from dataclasses import dataclass
from statistics import median, median_low
from typing import Any

from inferstack.live.client import Client, EndpointFailure, Reply

_SUBJECTS = ("a lighthouse", "bread", "a glacier", "chess", "a beehive", "the violin", "a library", "tides", "maps")
_READERS = ("a child", "an engineer", "a traveller", "a farmer", "a student", "a doctor", "a painter")
# One token each in common vocabularies.
_WORDS = (
    "red", "blue", "green", "house", "tree", "river", "stone", "cloud", "bird", "table", "door", "road", "king",
    "night", "water", "light", "field", "book", "city", "horse", "wind", "fire", "ship", "garden", "money", "music",
)  # fmt: skip
# The number, the request and a chat template's marks.
_BARE_TOKENS = 24


@dataclass(frozen=True)
class Measurement:
    clients: int
    answered: int
    failures: tuple[str, ...]
    tokens_per_second: float
    stream_tokens_per_second: float | None
    first_token_p50: float
    first_token_p95: float
    # Medians, as the engine counts. The prompt's are without those that it had cached.
    prompt_tokens: int
    reply_tokens: int


def distinct_prompt(chance: random.Random, tokens: int = 0) -> str:
    """The number comes first, so that no prompt can reuse another's cache. Words bring it up to about `tokens`."""
    subject, reader = chance.choice(_SUBJECTS), chance.choice(_READERS)
    words = "".join(f" {word}" for word in chance.choices(_WORDS, k=max(0, tokens - _BARE_TOKENS)))
    return f"{chance.randrange(10**6)}{words}. Write a long essay about {subject} for {reader}."


async def measure(
    client: Client, clients: int, requests: int, chance: random.Random, prompt_tokens: int = 0, **options: Any
) -> Measurement:
    """Each client sends `requests` prompts, one after another."""
    replies: list[Reply] = []
    refusals: list[EndpointFailure] = []

    async def one_client(prompts: list[str]) -> None:
        for prompt in prompts:
            try:
                replies.append(await client.chat([{"role": "user", "content": prompt}], **options))
            except EndpointFailure as failure:
                refusals.append(failure)

    work = [[distinct_prompt(chance, prompt_tokens) for _ in range(requests)] for _ in range(clients)]
    started = time.perf_counter()
    await asyncio.gather(*map(one_client, work))
    seconds = time.perf_counter() - started
    if not replies:
        raise refusals[0]
    waits = sorted(reply.first_token for reply in replies)
    speeds = [speed for reply in replies if (speed := reply.tokens_per_second)]
    return Measurement(
        clients=clients,
        answered=len(replies),
        failures=tuple(map(str, refusals)),
        tokens_per_second=sum(reply.tokens for reply in replies) / seconds,
        stream_tokens_per_second=median(speeds) if speeds else None,
        first_token_p50=median(waits),
        first_token_p95=waits[math.ceil(0.95 * len(waits)) - 1],
        prompt_tokens=median_low(it.prompt_tokens - it.cached_tokens for it in replies)
        or max(prompt_tokens, _BARE_TOKENS),
        reply_tokens=median_low(reply.tokens for reply in replies),
    )
