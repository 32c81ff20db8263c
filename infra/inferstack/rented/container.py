"""The engine's official image and what to run in it. The same on every cloud."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from urllib.parse import quote

from inferstack.engines import llama_cpp, vllm
from inferstack.engines.launch import download_of
from inferstack.errors import Problem, SettingsError
from inferstack.models.facts import ModelFacts
from inferstack.plan import Plan
from inferstack.rented import names
from inferstack.rented.guard import DIGESTS_VARIABLE
from inferstack.spec import Engine, Spec

PORT = 8000
# A volume or the host's disk is mounted here.
STORAGE = "/workspace"
MACHINE_VARIABLE = "INFERSTACK_MACHINE"

# Each image, and the CUDA version that it is built on. vLLM's labels say 13.0, but its base is 13.2.1.
IMAGES: dict[Engine, tuple[str, str]] = {
    "llama.cpp": ("ghcr.io/ggml-org/llama.cpp:server-cuda-b11429", "12.8"),
    "vllm": ("vllm/vllm-openai:v0.35.0", "13.2"),
}
_LISTEN = ("--host", "0.0.0.0", "--port", str(PORT))


@dataclass(frozen=True)
class Container:
    entrypoint: list[str]
    command: list[str]
    environment: dict[str, str]


def container(spec: Spec, facts: ModelFacts, plan: Plan) -> Container:
    needed = "gguf" if plan.engine == "llama.cpp" else "safetensors"
    if facts.format != needed:
        reason = f"is {facts.format}, which {plan.engine} does not read on target {spec.target}"
        raise SettingsError([Problem("model", spec.model, reason, f"Name a repository of {needed} files")])
    entrypoint = ["bash", "-c", _text_of("boot.sh"), "inferstack"]
    if plan.engine == "llama.cpp":
        return Container(entrypoint, _llama_cpp_command(spec, facts, plan), dict(spec.engine_env))
    command = [
        *("vllm", "serve", facts.repo or facts.reference),
        *(("--revision", facts.revision) if facts.revision else ()),
        *("--served-model-name", spec.name, *_LISTEN, "--middleware", "inferstack_guard.Guard"),
        *vllm.server_arguments(spec, facts, plan),
    ]
    guard = base64.b64encode(_text_of("guard.py").encode()).decode()
    environment = {"HF_HOME": f"{STORAGE}/huggingface", **vllm.environment(spec, plan), "INFERSTACK_GUARD": guard}
    return Container(entrypoint, command, environment)


def secret_environment(engine: Engine, keys: Sequence[str], hf_token: str | None) -> dict[str, str]:
    """vLLM's guard needs only the keys' digests."""
    token = {"HF_TOKEN": hf_token} if hf_token else {}
    if engine == "llama.cpp":
        return {"LLAMA_API_KEY": ",".join(sorted(keys)), **token}
    return {DIGESTS_VARIABLE: ",".join(sorted(hashlib.sha256(key.encode()).hexdigest() for key in keys)), **token}


def gave_up(machine_name: str) -> str:
    """How the line starts that a machine logs when its engine cannot run."""
    return f"inferstack: {machine_name} gave up: "


def _llama_cpp_command(spec: Spec, facts: ModelFacts, plan: Plan) -> list[str]:
    # The engine's own downloader takes no revision.
    fetches = list(_fetches(facts))
    return [
        *(word for fetch in fetches for word in ("--fetch", *fetch)),
        *("/app/llama-server", "--model", fetches[0][0], *_LISTEN),
        *llama_cpp.cuda_arguments(spec, plan),
        *llama_cpp.server_arguments(spec, plan),
    ]


def _fetches(facts: ModelFacts) -> Iterator[tuple[str, str, str]]:
    download = download_of(facts)
    weights = download.files[: len(facts.files)] if download else ()
    # A signed URL's query changes while its file does not.
    origin = (facts.repo, facts.revision, (facts.url or "").partition("?")[0], [(it.size, it.sha256) for it in weights])
    folder = f"{STORAGE}/models/{names.digest(*origin)}"
    for file in weights:
        on_hub = f"/{facts.repo}/resolve/{quote(facts.revision or 'main', safe='')}/{quote(file.name)}"
        yield f"{folder}/{file.name.rpartition('/')[2]}", file.url or on_hub, file.sha256 or ""


def _text_of(name: str) -> str:
    return files("inferstack.rented").joinpath(name).read_text()
