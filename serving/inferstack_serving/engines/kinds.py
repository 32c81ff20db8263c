"""What the gateway has to know of each engine."""

import csv
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import aiohttp

from inferstack_serving.api.protocols import CHAT, COMPLETIONS
from inferstack_serving.engines.llama_cpp.plugin import Kernels
from inferstack_serving.spec.launch import LaunchSpec, Task


@dataclass(frozen=True)
class Abilities:
    """What a running engine has said of itself."""

    calls_tools: bool = True
    shows_tools: bool = True
    # By path, the request fields that it reads. A path is missing where it does not tell.
    fields: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Adapters, which a request picks as its model.
    other_names: tuple[str, ...] = ()
    sees_images: bool = False
    # llama.cpp's adapters at its start: first any from engineArgs, then the launch's.
    lora_scales: tuple[float, ...] = ()
    # A reranker's, unless it scales them from 0 to 1 itself.
    scores_are_logits: bool = False
    # Of llama.cpp on a CPU.
    kernels: Kernels | None = None


class EngineKind(ABC):
    # Patterns of "METHOD /path". None of these changes the engine or shows another client's request.
    _routes: ClassVar[tuple[str, ...]]

    def passes(self, method: str, path: str) -> bool:
        """Whether clients may use this route of the engine's own."""
        return any(re.fullmatch(route, f"{method} {path}", re.ASCII) for route in self._routes)

    def slot_count(self, launch: LaunchSpec) -> int:
        """Of slots that a request can name."""
        return 0

    def is_own_fault(self, status: int, message: str) -> bool:
        return status >= 500

    def does(self, launch: LaunchSpec, task: Task | None) -> bool:
        return task in (None, launch.task)

    @abstractmethod
    def attachment_arguments(self, launch: LaunchSpec, template: str | None) -> list[str]:
        """`template` is the file of the launch's chat template."""

    @abstractmethod
    async def prompt_of(self, client: aiohttp.ClientSession, chat: dict[str, Any]) -> str | None:
        """None if the chat template refuses it."""

    @abstractmethod
    async def abilities(self, client: aiohttp.ClientSession, launch: LaunchSpec) -> Abilities: ...


class LlamaCpp(EngineKind):
    _routes = (
        r"GET /(props|models|lora-adapters|v1/health)",
        r"POST /(completions?|infill|embedding|tokenize|detokenize|apply-template|responses|chat/completions)",
        r"POST (/v1)?/(embeddings|rerank|reranking|audio/transcriptions|(responses|chat/completions)/input_tokens)",
    )
    # It answers 500 whenever it cannot read a request. Only these are faults of its own.
    _FAULTS = ("Compute error", "Context size has been exceeded", "Invalid input batch", "bad_alloc", "model produced")

    def slot_count(self, launch: LaunchSpec) -> int:
        return launch.concurrency if launch.task == "chat" else 0

    def is_own_fault(self, status: int, message: str) -> bool:
        return any(fault in message for fault in self._FAULTS) if status in (500, 501) else status >= 500

    def does(self, launch: LaunchSpec, task: Task | None) -> bool:
        # Given this among its engineArgs, a chat model embeds too.
        embeds_too = launch.task == "chat" and not {"--embedding", "--embeddings"}.isdisjoint(launch.command)
        return super().does(launch, task) or (task == "embed" and embeds_too)

    def attachment_arguments(self, launch: LaunchSpec, template: str | None) -> list[str]:
        arguments = ["--chat-template-file", template] if template else []
        if launch.projector:
            arguments += ["--mmproj", str(launch.projector.path)]
        if launch.draft:
            arguments += ["--spec-draft-model", str(launch.draft.path)]
        if launch.adapters:
            csv.writer(paths := io.StringIO(), lineterminator="").writerow(it.path for it in launch.adapters)
            # A slot would hand one adapter's prompt to a request that names none. One that does asks for the cache.
            arguments += ["--lora", paths.getvalue(), "--no-cache-prompt"]
        return arguments

    async def prompt_of(self, client: aiohttp.ClientSession, chat: dict[str, Any]) -> str | None:
        return (await _document(client, "/apply-template", chat)).get("prompt")

    async def abilities(self, client: aiohttp.ClientSession, launch: LaunchSpec) -> Abilities:
        told = await _document(client, "/props")
        async with client.get("/lora-adapters") as reply:
            scales = tuple(it["scale"] for it in await reply.json()) if launch.adapters else ()
        return Abilities(
            calls_tools=told.get("chat_template_caps", {}).get("supports_tool_calls", True),
            shows_tools=told.get("chat_template_caps", {}).get("supports_tools", True),
            sees_images=told.get("modalities", {}).get("vision", False),
            lora_scales=scales,
        )


class Vllm(EngineKind):
    _routes = (
        r"(GET|POST) /ping",
        r"GET /(version|load|tokenizer_info|openapi\.json|docs|redoc|v1/responses/[\w-]+)",
        r"POST /(tokenize|detokenize|invocations|pooling|classify|generative_scoring|inference/v1/generate)",
        r"POST (/v[12])?/(score|rerank|embed)",
        r"POST /v1/(embeddings|audio/(transcriptions|translations)|responses/[\w-]+/cancel|chat/completions/batch)",
        r"POST /v1/(chat/completions|completions|messages|responses)/(render|derender)",
    )

    def attachment_arguments(self, launch: LaunchSpec, template: str | None) -> list[str]:
        modules = [json.dumps({"name": it.name, "path": it.path}) for it in launch.adapters]
        arguments = ["--chat-template", template] if template else []
        arguments += ["--speculative-config.model", str(launch.draft.path)] if launch.draft else []
        return arguments + (["--lora-modules", *modules] if modules else [])

    async def prompt_of(self, client: aiohttp.ClientSession, chat: dict[str, Any]) -> str | None:
        tokens = (await _document(client, "/tokenize", chat)).get("tokens")
        return (await _document(client, "/detokenize", {"tokens": tokens})).get("prompt") if tokens else None

    async def abilities(self, client: aiohttp.ClientSession, launch: LaunchSpec) -> Abilities:
        schemas = (await _document(client, "/openapi.json")).get("components", {}).get("schemas", {})
        bodies = {CHAT: "ChatCompletionRequest", COMPLETIONS: "CompletionRequest"}
        listed = (await _document(client, "/v1/models")).get("data", ())
        return Abilities(
            fields={path: frozenset(schemas[name]["properties"]) for path, name in bodies.items() if name in schemas},
            other_names=tuple(model["id"] for model in listed if model["id"] != launch.model_name),
        )


_KINDS = {"llama.cpp": LlamaCpp(), "vllm": Vllm()}


def kind_of(launch: LaunchSpec) -> EngineKind:
    return _KINDS[launch.engine]


async def _document(client: aiohttp.ClientSession, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    async with client.request("POST" if body else "GET", path, json=body) as reply:
        return dict(await reply.json()) if reply.status == 200 else {}
