"""A mixture of experts with random weights: the stock engine with our plug-in against itself without."""

import random
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.rounds import Ratio, in_turn
from benchmarks.servers import stock_server
from inferstack.cli.output import print_table
from inferstack.engines.llama_cpp.arguments import IN_HUGE_PAGES
from inferstack_serving.engines.llama_cpp.plugin import kernels_for
from tests.support.random_model import VOCABULARY, quantized, random_model, serving

# 0.6 billion weights, of which a token meets a quarter.
_SHAPE = {"hidden": 1024, "heads": 16, "kv_heads": 4, "head_size": 64, "layers": 12, "experts": 32, "experts_used": 6}
# Streams, and each one's tokens of prompt and of reply.
_WORKS = {"1 stream": (1, 4, 64), "8 streams": (8, 4, 32), "A prompt of 512": (1, 512, 1)}
_ROUNDS = 7


def _tokens_a_second(complete: Callable[..., Any], work: tuple[int, int, int], seed: int) -> float:
    chance, (streams, prompt, reply) = random.Random(seed), work
    prompts = [chance.choices(range(3, VOCABULARY), k=prompt) for _ in range(streams)]
    started = time.perf_counter()
    # Replies that differ choose different experts.
    complete(prompts, n_predict=reply, temperature=5, seed=seed).raise_for_status()
    return streams * max(prompt, reply) / (time.perf_counter() - started)


def main() -> None:
    server, rows = stock_server(), []
    # The stock engine spins for as long as it does by default.
    sides = {"ours": kernels_for(str(server), {}).variables, "stock": {"GOMP_SPINCOUNT": "300000"}}
    with tempfile.TemporaryDirectory() as folder:
        whole = random_model(Path(folder), **_SHAPE)
        for kind in ("Q4_K_M", "MXFP4_MOE"):
            model = quantized(server, whole, kind)
            with ExitStack() as stack:
                engines = {
                    name: stack.enter_context(serving(server, model, {**IN_HUGE_PAGES, **it}))
                    for name, it in sides.items()
                }
                for name, work in _WORKS.items():
                    speeds: dict[str, list[float]] = {side: [] for side in sides}
                    for seed in range(_ROUNDS):
                        for side in in_turn(list(sides), seed):
                            speeds[side].append(_tokens_a_second(engines[side], work, seed))
                    medians = (f"{median(it):.0f}" for it in speeds.values())
                    rows.append((kind, name, *medians, str(Ratio.of(*speeds.values()))))
    print_table(("Format", "Work", "Ours, tokens/s", "Stock", "Ratio"), rows)


if __name__ == "__main__":
    main()
