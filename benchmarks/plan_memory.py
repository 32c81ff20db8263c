"""Planned memory against the real peak of the gateway and llama-server under full load. Linux only.

python -m benchmarks.plan_memory [CONTEXTxCONCURRENCY ...]
"""

import json
import os
import random
import re
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil

from inferstack.contract.planner import choose_plan, read_facts
from inferstack.engines.launch import download_of, launch_of
from inferstack.engines.run import sole_run
from inferstack.paths import cache_dir
from inferstack.plan import Plan
from inferstack.settings.parsing import parse_settings
from inferstack.targets import find_target
from inferstack.toolchain.converter import converted_model
from inferstack.toolchain.engine_build import compiled_engine
from inferstack.units import MIB
from inferstack_serving.launch import LAUNCH_VARIABLE, LaunchSpec
from inferstack_serving.weights import fetch

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SIZES = ("1024x1", "2048x4", "4096x16")
_MOST_EXCESS = 1.3
_REPLY_TOKENS = 64


def _words(seed: int, count: int) -> str:
    """One token each. The run repeats, so that the reply is drafted and needs its rows of logits."""
    common = "red blue green house tree river stone cloud bird table door road king night water light".split()  # noqa: SIM905
    return " ".join((random.Random(seed).choices(common, k=24) * count)[:count])


def _load(url: str, plan: Plan) -> None:
    def ask(seed: int, tokens: int) -> None:
        body = {"model": "model", "prompt": _words(seed, tokens), "max_tokens": _REPLY_TOKENS, "temperature": 0}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/v1/completions", json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=900) as response:
            response.read()

    ask(0, plan.context - 2 * _REPLY_TOKENS)
    # Enough distinct prompts to pass through every slot and to overflow the prompt cache.
    each = min(512, plan.context // 2)
    cached_tokens = plan.prompt_cache_bytes * plan.context * plan.concurrency // (plan.kv_cache_bytes or 1)
    count = 2 * plan.concurrency + cached_tokens // each + 2
    with ThreadPoolExecutor(plan.concurrency) as clients:
        list(clients.map(ask, range(1, count + 1), [each] * count))


@contextmanager
def _gateway(launch: LaunchSpec) -> Iterator[tuple[str, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, environment = f"http://127.0.0.1:{port}", {**os.environ, LAUNCH_VARIABLE: replace(launch, port=port).to_json()}
    command = [sys.executable, "-m", "inferstack_serving"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not _is_ready(url):
                if process.poll() is not None:
                    sys.exit("The gateway did not start.")
                time.sleep(0.2)
            yield url, psutil.Process(process.pid)
        finally:
            process.terminate()


def _is_ready(url: str) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
        return True
    return False


def _peak(process: psutil.Process) -> int:
    """The kernel's own high-water mark, so no spike is missed."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024


def _ratio(size: str) -> float:
    context, concurrency = size.split("x")
    settings = {"model": _MODEL, "hardware": "cpu", "context": context, "concurrency": concurrency, "auth": False}
    spec = parse_settings({"target": "local", **settings}, "model")
    target = find_target(spec.target)
    facts = read_facts(target, spec, spec.models[0], None)
    plan, download = choose_plan(target, spec, [facts]).plan, download_of(facts)
    assert download and plan.needed_bytes
    model = converted_model(fetch(download, cache_dir() / "models", None, print).parent, None, print)
    launch = launch_of(sole_run(spec, facts, plan), spec.auth, str(compiled_engine(print) / "llama-server"))
    with _gateway(replace(launch, download=None, model_path=str(model))) as (url, gateway):
        _load(url, plan)
        own, engine = _peak(gateway), sum(map(_peak, gateway.children(recursive=True)))
    ratio = plan.needed_bytes / (own + engine)
    print(f"{size:>10} {plan.needed_bytes / MIB:8.0f} {engine / MIB:8.0f} {own / MIB:8.0f} {ratio:8.2f}", flush=True)
    return ratio


def main() -> None:
    print(f"{'MiB':>10} {'planned':>8} {'engine':>8} {'gateway':>8} {'ratio':>8}")
    ratios = [_ratio(size) for size in sys.argv[1:] or _SIZES]
    if not all(1 <= ratio <= _MOST_EXCESS for ratio in ratios):
        sys.exit(f"A plan is below the real peak, or over {_MOST_EXCESS} times it.")


if __name__ == "__main__":
    main()
