"""Runs a llama-server on a blank model. A build that suits neither the processor nor the GPU starts all the same.

An SSH host runs this with the gateway's packages alone.
"""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx2

from inferstack.core.errors import InferstackError
from inferstack.engines.llama_cpp.arguments import IN_HUGE_PAGES, REQUIRED_FLAGS
from inferstack.toolchain.llama_cpp.blank_model import BlankModel

_SMALLEST = BlankModel("Q4_0", 1, 256, 256, 4, 4)
_CPU = "none"
_CPU_SECONDS = 60
# The driver may first have to compile the kernels.
_GPU_SECONDS = 600
_CAUSE = re.compile(r"CUDA error: .*|failed to initialize CUDA: .*")
# A card that other programs hold says nothing about the build.
_OCCUPIED = re.compile(r"out of memory|busy or unavailable")


class TrialFailed(InferstackError):
    """The engine did not run the blank models."""


@dataclass(frozen=True)
class TrialEngine:
    pid: int
    client: httpx2.Client

    def times(self, prompt: int, reply: int = 1, streams: int = 1) -> tuple[float, float]:
        """Seconds for the prompt and for one decoding step, by the engine's own clock."""
        prompts = [[4 + stream] * prompt for stream in range(streams)]
        body = {"prompt": prompts, "n_predict": reply, "cache_prompt": False, "ignore_eos": True}
        answer = self.client.post("/completion", json=body).raise_for_status().json()
        timings = [it["timings"] for it in (answer if streams > 1 else [answer])]
        step = median(it["predicted_ms"] for it in timings) / max(1, reply - 1)
        return timings[0]["prompt_ms"] / 1000, step / 1000


def flaw_of(server: Path) -> str | None:
    """Why it cannot serve from this processor, as a clause."""
    usage = _output(server, "--help")
    if missing := [flag for flag in REQUIRED_FLAGS if flag not in re.findall(r"[\w-]+", usage)]:
        # Such as the loader's, about a library that is missing or too old.
        complaint = usage.strip().partition("\n")[0].replace(f"{server}: ", "")[:200]
        return f"is too old to know {missing[0]}" if "--help" in usage else f"does not start here ({complaint})"
    return None if _log_of_failure(server, _CPU) is None else "does not run a model on this processor"


def gpu_flaw_of(server: Path) -> str | None:
    """Why it cannot compute on each kind of GPU that it finds, as a clause."""
    notes, _, listing = _output(server, "--list-devices").partition("Available devices:")
    devices = re.findall(r"^\s+(?!BLAS)(\w+): (.*) \(\d+ MiB", listing, re.MULTILINE)
    if not devices:
        return f"finds no GPU{_cause_in(notes + listing)}"
    for card, device in {card: device for device, card in devices}.items():
        if (log := _log_of_failure(server, device)) is not None and not _OCCUPIED.search(log):
            return f"does not run a model on the {card}{_cause_in(log)}"
    return None


@contextmanager
def started(
    server: Path,
    model: BlankModel,
    stem: Path,
    threads: int = 1,
    slots: int = 1,
    device: str = _CPU,
    variables: Mapping[str, str] | None = None,
) -> Iterator[TrialEngine]:
    """Its files are named after `stem`, which must be short enough for a socket."""
    file, socket = stem.with_suffix(".gguf"), f"{stem}.sock"
    model.write(file)
    layers, patience = (0, _CPU_SECONDS) if device == _CPU else ("all", _GPU_SECONDS)
    options: Mapping[str, object] = {
        "--model": file, "--host": socket, "--threads": threads, "--threads-batch": threads, "--parallel": slots,
        "--ctx-size": 512 * slots, "--n-gpu-layers": layers, "--device": device, "--fit": "off", "--cache-ram": 0,
    }  # fmt: skip
    command = [str(server), *(str(word) for option in options.items() for word in option)]
    environment = _environment() | IN_HUGE_PAGES | dict(variables or {})
    # The engine closes connections as they are reused.
    transport = httpx2.HTTPTransport(uds=socket, verify=False, limits=httpx2.Limits(max_keepalive_connections=0))
    with (
        stem.with_suffix(".log").open("wb") as log,
        httpx2.Client(transport=transport, base_url="http://engine", timeout=patience) as client,
        subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + patience
            while not _is_ready(client):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise TrialFailed(f"{server} did not start on a blank model")
                time.sleep(0.02)
            yield TrialEngine(process.pid, client)
        finally:
            process.kill()


def _log_of_failure(server: Path, device: str) -> str | None:
    """None if it gets through a prompt and a reply."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        try:
            with started(server, _SMALLEST, Path(folder, "trial"), device=device) as engine:
                engine.times(64, 2)
        except (TrialFailed, OSError, httpx2.HTTPError, ValueError, KeyError):
            return "".join(it.read_text(errors="replace") for it in Path(folder).glob("*.log"))
    return None


def _cause_in(log: str) -> str:
    return f" ({found[0].strip()[:200]})" if (found := _CAUSE.search(log)) else ""


def _is_ready(client: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return client.get("/health").is_success
    return False


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}


def _output(server: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [server, *arguments], env=_environment(), capture_output=True, text=True, errors="replace", input="",
            timeout=_GPU_SECONDS,
        )  # fmt: skip
    except (OSError, subprocess.TimeoutExpired) as error:
        return getattr(error, "strerror", None) or "no answer"
    return done.stdout + done.stderr
