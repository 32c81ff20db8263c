"""Our endpoint and its peers, each as a process on loopback that ends with its context."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil
import requests

from inferstack.contract.planner import choose_plan, read_facts
from inferstack.core.errors import InferstackError
from inferstack.core.paths import cache_dir, shipped
from inferstack.engines.launch import download_of, launch_of
from inferstack.engines.llama_cpp import LlamaCpp
from inferstack.engines.llama_cpp.arguments import conversion_of
from inferstack.engines.run import sole_run
from inferstack.live.client import Access
from inferstack.models.facts import ModelFacts
from inferstack.plan import Plan
from inferstack.settings.parsing import parse_settings
from inferstack.settings.stack_files import read_stack
from inferstack.spec import Spec
from inferstack.targets import find_target
from inferstack.targets.local.preparation import prepared
from inferstack.toolchain.commands import run
from inferstack.toolchain.conda import create_environment
from inferstack.toolchain.convert.converter_python import converter_python
from inferstack.toolchain.llama_cpp import host
from inferstack.toolchain.llama_cpp.official_build import NoOfficialBuild, official_engine
from inferstack.toolchain.llama_cpp.trial import flaw_of
from inferstack_serving.engines.command import engine_command, engine_environment, kernels_of
from inferstack_serving.spec.keys import key_digests
from inferstack_serving.spec.launch import LAUNCH_VARIABLE, LaunchSpec
from inferstack_serving.spec.messages import ACCESS_VARIABLE, access_text
from inferstack_serving.weights.download import fetch
from tests.support.stock_engine import stock_engine

CLIENT_KEYS = {"greedy": "key-of-the-greedy-client", "polite": "key-of-the-polite-client"}
KEY = "key-of-the-benchmark"
_NAME = "local"
_TOOLS = cache_dir() / "benchmark"


@dataclass(frozen=True)
class Running:
    access: Access
    process: psutil.Process


Server = Callable[[], AbstractContextManager[Running]]


@cache
def local_stack(
    model: str | None = None, quant: str | None = None, server: Path | None = None, **settings: int
) -> tuple[LaunchSpec, Plan]:
    """What `pulumi up -s local` would start with these settings, by default on a prebuilt stock engine."""
    spec, facts = _read(model, quant, **settings)
    plan = choose_plan(find_target(spec.target), spec, [facts]).plan
    sized, server = sole_run(spec, facts, plan), server or stock_server()
    quant = conversion_of(facts, sized.task, quant)
    return prepared(launch_of(sized, spec.auth), facts, quant, server, None, print), plan


def _read(model: str | None, quant: str | None = None, **settings: int) -> tuple[Spec, ModelFacts]:
    named = model or str(read_stack(shipped("."), "local").model)
    spec = parse_settings({"target": "local", "model": f"{named}:{quant}" if quant else named, **settings}, _NAME)
    return spec, read_facts(find_target(spec.target), spec, spec.models[0], None)


@cache
def stock_server() -> Path:
    """llama-server as its own users have it."""
    try:
        return official_engine(flaw_of, print) / "llama-server"
    except NoOfficialBuild as missing:
        print(f"{missing} A copy of it is compiled instead.")
        return Path(stock_engine()) / "llama-server"


@contextmanager
def ours(launch: LaunchSpec | None = None) -> Iterator[Running]:
    launch = replace(launch or local_stack()[0], port=_free_port())
    variables = {
        LAUNCH_VARIABLE: launch.to_json(),
        ACCESS_VARIABLE: access_text(key_digests({"apiKey": KEY, **CLIENT_KEYS}), None),
    }
    with _process([sys.executable, "-m", "inferstack_serving"], launch.port, "/health", variables) as running:
        yield running


@contextmanager
def ours_in_the_image(launch: LaunchSpec) -> Iterator[Running]:
    """As `civo-cpu` runs it: the bundle, delivered into the lab's look-alike of the official image."""
    from tests.lab import containers
    from tests.lab.docker import Docker
    from tests.support.mirror import mirroring

    mounts = {Path(launch.model_path or ""): (model := "/models/model.gguf")}
    inside = replace(launch, command=(LlamaCpp.image.program, *launch.command[1:]), model_path=model)
    with Docker() as docker, mirroring() as mirror:
        image = docker.look_alike(stock_engine() / "llama-server")
        with containers.running_official(docker, image, inside, mirror, mounts) as url:
            running = docker.run("ps", "--quiet", "--latest").stdout.strip()
            yield Running(Access(url, _NAME, containers.KEY), psutil.Process(docker.inspect(running)["State"]["Pid"]))


def vllm_launch() -> LaunchSpec:
    """The same model on the lab's vLLM for CPUs."""
    from tests.lab.vllm_cpu import vllm_environment, vllm_program
    from tests.support.models import small_safetensors

    name, context, concurrency = local_stack()[0].model_name, 4096, 16
    sizes = (f"--max-model-len={context}", f"--max-num-seqs={concurrency}", "--enforce-eager")
    command = (str(vllm_program()), "serve", "--served-model-name", name, *sizes)
    return LaunchSpec(name, "vllm", command, context, concurrency, vllm_environment(), str(small_safetensors()))


@contextmanager
def vllm(model: str | None) -> Iterator[Running]:
    """On the checkpoint itself, with every core. Left alone, it would keep one of them back."""
    from tests.lab.vllm_cpu import vllm_environment, vllm_program

    facts, port = _read(model)[1], _free_port()
    # Where the processor cannot multiply bfloat16, it is the slower type.
    dtype = "bfloat16" if {"avx512_bf16", "bf16"} & set(host.cpu_flags()) else "float32"
    options = ["--served-model-name", _NAME, "--enforce-eager", f"--dtype={dtype}"]
    options += ["--max-model-len=4096"] if facts.task == "chat" else []
    command = [vllm_program(), "serve", _checkpoint(facts), *options, "--host=127.0.0.1", f"--port={port}"]
    variables = {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0", "VLLM_CPU_KVCACHE_SPACE": "2"}
    with _process(command, port, "/health", vllm_environment() | variables) as running:
        yield running


@contextmanager
def sentence_transformers(model: str, task: str) -> Iterator[Running]:
    from tests.support.references import reference_libraries

    script, port = Path(__file__).with_name("reference_server.py"), _free_port()
    command = [converter_python(print), "-P", script, task, _checkpoint(_read(model)[1]), port]
    with _process(command, port, "/", {"PYTHONPATH": str(reference_libraries()), "HF_HUB_OFFLINE": "1"}) as running:
        yield running


def _checkpoint(facts: ModelFacts) -> object:
    download = download_of(facts)
    return fetch(download, cache_dir() / "models", None, print).parent if download else facts.path


@contextmanager
def bare_with_defaults(server: Path, launch: LaunchSpec) -> Iterator[Running]:
    port, task = _free_port(), {"chat": [], "embed": ["--embeddings"], "rerank": ["--rerank"]}[launch.task]
    with _process([server, "--model", launch.model_path, "--port", port, *task], port, "/health") as running:
        yield running


@contextmanager
def bare_with_our_flags(launch: LaunchSpec) -> Iterator[Running]:
    port, kernels = _free_port(), kernels_of(launch)
    command = [*engine_command(launch, "127.0.0.1", kernels=kernels), "--port", port]
    with _process(command, port, "/health", engine_environment(launch, kernels)) as running:
        yield running


@contextmanager
def ollama(launch: LaunchSpec) -> Iterator[Running]:
    program, port = _TOOLS / "ollama/bin/ollama", _free_port()
    if not program.exists():
        create_environment(program.parents[1], ["ollama=*=cpu*"])
    with tempfile.TemporaryDirectory() as home:
        variables = {
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "HOME": home,
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_KEEP_ALIVE": "1h",
        }
        recipe = Path(home, "Modelfile")
        recipe.write_text(f"FROM {launch.model_path}\n")
        with _process([program, "serve"], port, "/", variables) as running:
            run("Importing the model", [program, "create", launch.model_name, "--file", recipe], os.environ | variables)
            yield running


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def _process(
    command: Sequence[object], port: int, probe: str, variables: Mapping[str, str] | None = None
) -> Iterator[Running]:
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            list(map(str, command)), env={**os.environ, **(variables or {})}, stdout=log, stderr=subprocess.STDOUT
        )
        try:
            deadline = time.monotonic() + 600
            while not _answers(url + probe):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise InferstackError(f"{command[0]} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield Running(Access(url, _NAME, KEY), process)
        finally:
            with suppress(psutil.Error):
                for member in (*process.children(recursive=True), process):
                    member.kill()
            process.wait()


def _answers(url: str) -> bool:
    try:
        return requests.get(url, timeout=10).ok
    except requests.RequestException:
        return False
