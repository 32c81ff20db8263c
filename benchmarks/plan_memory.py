"""Planned memory against the real peak of the gateway and llama-server under full load. Linux only.

python -m benchmarks.plan_memory [--model MODEL]... [CONTEXTxCONCURRENCY ...]
"""

import argparse
import json
import random
import re
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.planned_server import MODELS, Server, planned_server
from benchmarks.servers import stock_server
from inferstack.core.units import MIB
from inferstack.engines.llama_cpp.memory import REQUESTS_BYTES
from inferstack_serving.engines.llama_cpp.plugin import STOCK, SWITCH

_SIZES = ("1024x1", "1024x4", "512x16")
_MOST_EXCESS = 1.1
_REPLY_TOKENS = 64
# A plan must cover the engine that drafts in every slot at once, as one without the plug-in may.
_UNPACED = {"engineEnv": {SWITCH: STOCK}, "engineArgs": "--batch-size 2048"}
# A draft is no longer than the run that repeats.
_PASSAGE = (
    "The ferry leaves the north pier at seven, calls at two small islands, and reaches the old harbour before noon. "
    "Passengers with bicycles board first, dogs travel free on the open deck, and tickets are sold only at the green "
    "hut beside the fish market. "
)


def _words(seed: int, count: int) -> str:
    """One token each. The run repeats, so that the reply is drafted and needs its rows of logits."""
    common = "red blue green house tree river stone cloud bird table door road king night water light".split()  # noqa: SIM905
    return " ".join((random.Random(seed).choices(common, k=24) * count)[:count])


def _ask(server: Server, prompts: list[str], **options: object) -> None:
    def ask(prompt: str) -> None:
        body = {"model": "model", "prompt": prompt, "max_tokens": _REPLY_TOKENS, "temperature": 0, **options}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{server.url}/v1/completions", json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=900) as response:
            response.read()

    with ThreadPoolExecutor(server.plan.concurrency) as clients:
        list(clients.map(ask, prompts))


def _fill_caches(server: Server) -> None:
    """A full-length request, and enough distinct ones to pass through every slot and overflow the prompt cache."""
    plan = server.plan
    _ask(server, [_words(0, plan.context - 2 * _REPLY_TOKENS)])
    cached_tokens = plan.models[0].prompt_cache_bytes * plan.context * plan.concurrency // (plan.kv_cache_bytes or 1)
    each = min(256, plan.context // 8)
    count = plan.concurrency + cached_tokens // (each + _REPLY_TOKENS) + 2
    _ask(server, [_words(seed, each) for seed in range(1, count + 1)])


def _draft_everywhere(server: Server) -> None:
    """Every slot checks its longest draft in one step, as when all users have a text copied."""
    prompts = [f"{slot} {_PASSAGE * 2}{_PASSAGE[:68]}" for slot in range(server.plan.concurrency)]
    _ask(server, prompts, max_tokens=250, ignore_eos=True)


def _peak(process: psutil.Process) -> int:
    """The kernel's own high-water mark, so no spike is missed."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024


def _ratio(program: Path, model: str, size: str) -> float:
    context, concurrency = size.split("x")
    peaks = []
    with planned_server(program, model=model, context=context, concurrency=concurrency, **_UNPACED) as server:
        for load in (_fill_caches, _draft_everywhere):
            load(server)
            peaks.append(sum(map(_peak, (server.gateway, *server.gateway.children(recursive=True)))))
        # These requests are small. `make soak` fills the room that the plan has for large ones.
        planned, own = (server.plan.needed_bytes or 0) - REQUESTS_BYTES, _peak(server.gateway)
    figures = " ".join(f"{it / MIB:8.0f}" for it in (planned, *peaks, own))
    print(f"{size:>10} {figures} {planned / peaks[-1]:8.2f}", flush=True)
    return planned / peaks[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append")
    parser.add_argument("sizes", nargs="*", default=_SIZES)
    given, ratios = parser.parse_args(), []
    program = stock_server()
    for model in given.model or MODELS:
        print(f"{model}\n{'MiB':>10} {'planned':>8} {'caches':>8} {'drafts':>8} {'gateway':>8} {'ratio':>8}")
        ratios += [_ratio(program, model, size) for size in given.sizes]
    if not all(1 <= ratio <= _MOST_EXCESS for ratio in ratios):
        sys.exit(f"A plan is below the real peak, or over {_MOST_EXCESS} times it.")


if __name__ == "__main__":
    main()
