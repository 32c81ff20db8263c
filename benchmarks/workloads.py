"""The work that every server is given. One seed gives each server the same prompts, distinct within a run."""

import asyncio
import random
import threading
import time
from itertools import pairwise

import numpy

from benchmarks.rounds import one_core_busy
from inferstack.live.client import Client
from inferstack.live.load import distinct_prompt, measure
from inferstack_serving.engines.threads import compute_threads

_FIRST_SENTENCE = "The harbour office opens at seven on weekdays and at nine on Saturdays."
_NOTICE = (
    f"{_FIRST_SENTENCE} Visiting boats should call ahead on channel twelve and wait at the outer buoy until a berth is "
    "assigned. Fresh water is available on every pontoon, while fuel is sold only at the north quay. Showers take "
    "tokens, which can be bought from the machine beside the gate. Please keep engines off between ten at night and "
    "six in the morning, and take all rubbish to the bins behind the boatyard. Dogs are welcome on a lead. The crane "
    "lifts up to eight tonnes and must be booked two days in advance. Lost property is kept for one month."
)


async def throughput(clients: int, reply_tokens: int, client: Client, seed: int) -> float:
    """The time includes the prompts."""
    chance = random.Random(f"{clients} {seed}")
    measured = await measure(client, clients, 1, chance, max_tokens=reply_tokens, temperature=0.7)
    if measured.failures:
        raise RuntimeError(f"A request failed, so the figure would not be comparable: {measured.failures[0]}")
    return measured.tokens_per_second


async def beside_a_busy_core(reply_tokens: int, client: Client, seed: int) -> float:
    """One client's speed, as a part of what it was a moment before."""
    quiet = await throughput(1, reply_tokens, client, -2 - 2 * seed)
    with one_core_busy():
        return await throughput(1, reply_tokens, client, -3 - 2 * seed) / quiet


async def one_greedy_stream(reply_tokens: int, client: Client, seed: int) -> float:
    """Two servers with one engine and one file then do the very same work."""
    options = {"max_tokens": reply_tokens, "temperature": 0, "ignore_eos": True}
    return (await measure(client, 1, 1, random.Random(f"greedy {seed}"), **options)).tokens_per_second


async def editing(client: Client, seed: int) -> float:
    """Decoding alone. A small model keeps to the task only when its reply is begun for it."""
    task = f"Task {seed}. Repeat this notice word for word, but change 'one month' to 'two months'.\n\n{_NOTICE}"
    messages = [{"role": "user", "content": task}, {"role": "assistant", "content": _FIRST_SENTENCE}]
    # vLLM must be told to go on with that reply.
    reply = await client.chat(
        messages, max_tokens=110, temperature=0, continue_final_message=True, add_generation_prompt=False
    )
    if not reply.tokens_per_second:
        raise RuntimeError(f"The edit is too short to be timed: {reply.text!r}")
    return reply.tokens_per_second


async def long_prompt(client: Client, seed: int, tokens: int = 2000) -> float:
    """Its tokens over the time to the reply's first."""
    messages = [{"role": "user", "content": distinct_prompt(random.Random(f"{tokens} {seed}"), tokens)}]
    started = time.perf_counter()
    await client.chat(messages, max_tokens=1)
    return tokens / (time.perf_counter() - started)


async def longest_stall(client: Client, seed: int) -> float:
    """The longest silence of one stream, in seconds, while another client's 3,000 tokens are read."""
    arrivals, is_flowing = list[float](), asyncio.Event()

    def note(_text: str, _is_reasoning: bool) -> None:
        arrivals.append(time.perf_counter())
        is_flowing.set()

    messages = [{"role": "user", "content": distinct_prompt(random.Random(f"stream {seed}"))}]
    async with asyncio.TaskGroup() as group:
        stream = group.create_task(client.chat(messages, note, max_tokens=900, ignore_eos=True))
        await is_flowing.wait()
        await long_prompt(client, seed, 3000)
        arrivals += [] if stream.done() else [time.perf_counter()]
        stream.cancel()
    return max(later - earlier for earlier, later in pairwise(arrivals))


def memory_bandwidth() -> float:
    """Bytes a second that the engine's number of threads can read, from far more than any cache holds."""
    blocks = [numpy.ones(2**26, dtype=numpy.int64) for _ in range(compute_threads())]
    seconds = []
    for _ in range(5):
        readers = [threading.Thread(target=block.max) for block in blocks]
        started = time.perf_counter()
        for reader in readers:
            reader.start()
        for reader in readers:
            reader.join()
        seconds.append(time.perf_counter() - started)
    return sum(block.nbytes for block in blocks) / min(seconds)
