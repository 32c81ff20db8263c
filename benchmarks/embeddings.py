"""Embeddings and reranking: the `local` stack against its peers, in interleaved rounds on the same cores."""

import argparse
import random
import re
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import requests

from benchmarks import servers
from benchmarks.goals import Goal, judge
from benchmarks.rounds import Ratio, in_turn, wait_until_quiet
from inferstack.cli.output import print_table
from inferstack.live.client import Access

MODELS = {"embed": "sentence-transformers/all-MiniLM-L6-v2", "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2"}
OURS, IMAGE = "inferstack", "inferstack, image"
BARE, OLLAMA, VLLM, LIBRARY = PEERS = "llama-server", "Ollama", "vLLM", "sentence-transformers"
# By task and work: the texts of a request, and the fewest and most words of each.
_WORKS = {
    "embed": {"256 sentences": (256, 8, 30), "64 passages": (64, 60, 160)},
    "rerank": {"50 passages": (50, 60, 160)},
}
_GOAL = 1.25
_WORDS = re.findall(r"[A-Za-z]+[.,]?", (Path(__file__).parents[1] / "LICENSE").read_text())


def _servers(task: str) -> dict[str, servers.Server]:
    launch = servers.local_stack(MODELS[task])[0]
    each: dict[str, servers.Server] = {
        OURS: partial(servers.ours, launch),
        IMAGE: partial(servers.ours_in_the_image, launch),
        BARE: partial(servers.bare_with_defaults, servers.stock_server(), launch),
        VLLM: partial(servers.vllm, MODELS[task]),
        LIBRARY: partial(servers.sentence_transformers, MODELS[task], task),
    }
    # Ollama ranks nothing.
    return each | ({OLLAMA: partial(servers.ollama, launch)} if task == "embed" else {})


def texts_a_second(access: Access, task: str, sizes: tuple[int, int, int], seed: int) -> float:
    chance, (count, fewest, most) = random.Random(seed), sizes
    starts = (chance.randrange(len(_WORDS) - most) for _ in range(count))
    texts = [" ".join(_WORDS[start : start + chance.randint(fewest, most)]) for start in starts]
    # OpenAI's client asks for base64.
    path, key, body = {
        "embed": ("embeddings", "data", {"input": texts, "encoding_format": "base64"}),
        "rerank": ("rerank", "results", {"query": "Who may grant a patent licence?", "documents": texts}),
    }[task]
    started, headers = time.perf_counter(), {"Authorization": f"Bearer {access.key}"}
    reply = requests.post(f"{access.url}/v1/{path}", json={"model": access.model, **body}, headers=headers, timeout=300)
    if not reply.ok or len(reply.json()[key]) != count:
        raise RuntimeError(f"A request failed, so the figure would not be comparable: {reply.text[:300]}")
    return count / (time.perf_counter() - started)


def _samples(task: str, rounds: int, without: list[str]) -> dict[str, dict[str, list[float]]]:
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        running = {name: stack.enter_context(start()) for name, start in _servers(task).items() if name not in without}
        # The first round warms them up.
        for seed in range(rounds + 1):
            for work, sizes in _WORKS[task].items():
                for name in in_turn(list(running), seed):
                    wait_until_quiet(it.process for it in running.values())
                    samples[work][name] += [texts_a_second(running[name].access, task, sizes, seed)][:seed]
    return samples


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", action="append", choices=list(MODELS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--without", action="append", choices=PEERS, default=[])
    parser.add_argument("--image", action="store_true", help="also in the lab's look-alike of the image; needs root")
    options, rows, goals = parser.parse_args(), [], []
    own = [OURS, IMAGE] if options.image else [OURS]
    for task in options.task or MODELS:
        for work, by in _samples(task, max(2, options.rounds), options.without + [IMAGE] * (not options.image)).items():
            for name, values in by.items():
                ratios = ("" if it == name else str(Ratio.of(by[it], values)) for it in own)
                rows.append((f"{task} {work}", name, f"{median(values):.4g}", *ratios))
            for ours in own if task == "embed" else ():
                against = {name: Ratio.of(by[ours], by[name]).value for name in PEERS if name in by}
                best = min(against, key=against.__getitem__)
                goals.append(Goal(f"{ours}: {work}, against {best}", against[best], "at least", _GOAL))
    print_table(("Work", "Server", "Texts a second", *own), rows)
    return judge(goals)


if __name__ == "__main__":
    sys.exit(main())
