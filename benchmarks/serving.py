"""`make bench`: the `local` stack against its peers, in interleaved rounds on the same model and cores."""

import argparse
import asyncio
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import servers, workloads
from benchmarks.chart import bar_chart
from benchmarks.goals import Goal, judge
from benchmarks.rounds import Ratio, in_turn, wait_until_quiet
from inferstack.cli.output import print_table
from inferstack.live.client import Client, client_for
from inferstack.toolchain.llama_cpp import host
from inferstack_serving.engines.llama_cpp.plugin import STOCK, SWITCH
from inferstack_serving.spec.launch import LaunchSpec

OURS, IMAGE, UNPLUGGED = _OWN = "inferstack", "inferstack, image", "inferstack, no plug-in"
GATELESS = "our engine, no gateway"
BARE, OLLAMA, VLLM = PEERS = "llama-server", "Ollama", "vLLM"
_ALL = (*_OWN, GATELESS, *PEERS)
_WORKS = "1 client", "16 clients", "editing", "long", "stall", "busy core", "gateway"
ONE, MANY, EDITING, LONG, STALL, BUSY, GATEWAY = _WORKS
# The others are run by all, and the cheap ones several times a round.
_ONLY = {GATEWAY: (OURS, GATELESS), STALL: (*_OWN, BARE), BUSY: _OWN}
_TURNS = {ONE: 3, BUSY: 2, GATEWAY: 30}
_AGAINST_BEST_PEER = {ONE: 1.5, MANY: 3, EDITING: 3, LONG: 1.5}
# One stream of a larger model waits for memory, however good the kernels are.
_LARGE_BYTES, _ONE_OF_A_LARGE = 2**29, 1.3

# By work and server, in each turn: tokens a second, or for `STALL` seconds, or for `BUSY` a part of the quiet speed.
Samples = dict[str, dict[str, list[float]]]


def _launch(options: argparse.Namespace, quant: str | None = None) -> LaunchSpec:
    settings = {name: it for name in ("model", "context", "concurrency") if (it := getattr(options, name))}
    is_file = (options.model or "").endswith(".gguf")
    return servers.local_stack(**settings, quant=None if is_file else quant, server=options.engine)[0]


def _servers(options: argparse.Namespace) -> dict[str, servers.Server]:
    launch, usual = _launch(options), _launch(options, "Q4_K_M")
    return {
        OURS: partial(servers.ours, launch),
        IMAGE: partial(servers.ours_in_the_image, launch),
        UNPLUGGED: partial(servers.ours, replace(launch, environment=launch.environment | {SWITCH: STOCK})),
        GATELESS: partial(servers.bare_with_our_flags, launch),
        BARE: partial(servers.bare_with_defaults, Path(launch.command[0]), usual),
        OLLAMA: partial(servers.ollama, usual),
        VLLM: partial(servers.vllm, options.model),
    }


async def _run(options: argparse.Namespace) -> tuple[Samples, int]:
    """Also returns the gateway's resident bytes after all the work."""
    samples: Samples = defaultdict(lambda: defaultdict(list))
    works: dict[str, Callable[[Client, int], Awaitable[float]]] = {
        ONE: partial(workloads.throughput, 1, options.reply_tokens),
        MANY: partial(workloads.throughput, 16, options.reply_tokens),
        EDITING: workloads.editing,
        LONG: workloads.long_prompt,
        STALL: workloads.longest_stall,
        BUSY: partial(workloads.beside_a_busy_core, options.reply_tokens),
        GATEWAY: partial(workloads.one_greedy_stream, options.reply_tokens),
    }
    taking_part = {
        work: [name for name in _ONLY.get(work, (*_OWN, *PEERS)) if name not in options.without]
        for work in options.work or _WORKS
    }
    async with AsyncExitStack() as stack:
        wanted = {name for names in taking_part.values() for name in names}
        running = {name: stack.enter_context(start()) for name, start in _servers(options).items() if name in wanted}
        clients = {name: await stack.enter_async_context(client_for(it.access)) for name, it in running.items()}
        for client in clients.values():
            await workloads.throughput(1, 8, client, -1)
        for number in range(options.rounds):
            print(f"Round {number + 1} of {options.rounds}", file=sys.stderr)
            for work, names in taking_part.items():
                turns = _TURNS.get(work, 1)
                for seed in range(number * turns, (number + 1) * turns):
                    for name in in_turn(names, seed):
                        wait_until_quiet(it.process for it in running.values())
                        samples[work][name].append(await works[work](clients[name], seed))
        return samples, running[OURS].process.memory_info().rss


def _goals(samples: Samples, ours: str, is_large: bool) -> Iterator[Goal]:
    for work, by in samples.items():
        if ours not in by:
            continue
        against = {name: Ratio.of(by[ours], values).value for name, values in by.items()}
        if work in _AGAINST_BEST_PEER and (peers := [name for name in PEERS if name in by]):
            best = min(peers, key=against.__getitem__)
            goal = _ONE_OF_A_LARGE if is_large and work == ONE else _AGAINST_BEST_PEER[work]
            yield Goal(f"{ours}: {work}, against {best}", against[best], "at least", goal)
        if work == GATEWAY and GATELESS in by:
            yield Goal(f"{ours}: one stream, against {GATELESS}", against[GATELESS], "at least", 0.98)
        if work == STALL:
            yield Goal(f"{ours}: longest stall beside a long prompt, s", max(by[ours]), "at most", 0.5)
        if work == BUSY:
            yield Goal(f"{ours}: beside a busy core, of its quiet speed", median(by[ours]), "at least", 0.4)


def _report(samples: Samples) -> None:
    print(f"{host.cpu_name()}. Ratios have their 95% confidence interval.")
    rows, own = [], [it for it in _OWN if any(it in by for by in samples.values())]
    for work, by in samples.items():
        is_compared = work not in (STALL, BUSY)
        for name, values in by.items():
            ratios = (str(Ratio.of(by[it], values)) if it in by and name != it and is_compared else "" for it in own)
            rows.append((work, name, f"{max(values) if work == STALL else median(values):.4g}", *ratios))
    print_table(("Work", "Server", "Measured", *own), rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="in place of the shipped one; the peers get a GGUF file as it is")
    parser.add_argument("--context", type=int)
    parser.add_argument("--concurrency", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--reply-tokens", type=int, default=64)
    parser.add_argument("--work", action="append", choices=_WORKS)
    parser.add_argument("--without", action="append", choices=_ALL[1:], default=[])
    parser.add_argument("--engine", type=Path, help="a llama-server in place of the official one")
    parser.add_argument("--image", action="store_true", help="also in the lab's look-alike of the image; needs root")
    parser.add_argument("--chart", type=Path, help="where to write an SVG chart")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds: a confidence interval needs at least 2")
    options.without += [] if options.image else [IMAGE]
    samples, gateway_bytes = asyncio.run(_run(options))

    _report(samples)
    print(f"The memory bandwidth is {workloads.memory_bandwidth() / 1e9:.1f} GB/s\n")
    if options.chart:
        charted = {work: by for work, by in samples.items() if work in _AGAINST_BEST_PEER}
        bars = {f"{work}, tokens/s": {name: median(it) for name, it in by.items()} for work, by in charted.items()}
        options.chart.write_text(bar_chart(bars, OURS))
    is_large = Path(_launch(options).model_path or "").stat().st_size > _LARGE_BYTES
    goals = [goal for ours in (OURS, IMAGE) for goal in _goals(samples, ours, is_large)]
    return judge([*goals, Goal("Gateway, resident MB", gateway_bytes / 1e6, "at most", 80)])


if __name__ == "__main__":
    sys.exit(main())
