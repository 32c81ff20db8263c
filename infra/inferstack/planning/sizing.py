"""The plan for one model on one machine."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

from inferstack.errors import InferstackError
from inferstack.models.facts import ModelFacts, Shape
from inferstack.models.reference import HubModel, LocalModel
from inferstack.models.selection import refusal
from inferstack.plan import Plan
from inferstack.planning import llama_cpp_memory, vllm_memory
from inferstack.planning.engine_options import EngineOptions
from inferstack.planning.hardware import Machine
from inferstack.planning.memory import Memory, MemoryModel
from inferstack.planning.parallelism import Split, split_over
from inferstack.planning.price import cost_of
from inferstack.planning.speed import tokens_per_second
from inferstack.planning.terms import Terms
from inferstack.planning.weights import Weights, llama_cpp_weights, vllm_weights
from inferstack.spec import Engine, Spec
from inferstack.targets import find_target
from inferstack.units import size_text

SHORTEST_CONTEXT = 512
CONTEXT_STEP = 256
_LONGEST_CONTEXT = 2**24
_DEFAULT_CONTEXT = {"cpu": 4096, "gpu": 16384, "npu": 16384}
_CONCURRENCY_WHEN_UNKNOWN = {"llama.cpp": 1, "vllm": 8}
_STRETCHES_CONTEXT = ("--rope-scaling", "--rope-scale", "--hf-overrides", "VLLM_ALLOW_LONG_MAX_MODEL_LEN")


class WrongFormat(InferstackError):
    """The target's engines cannot load this model's files."""


@dataclass(frozen=True)
class Workload:
    """A model and its settings, before any hardware is chosen."""

    spec: Spec
    facts: ModelFacts
    terms: Terms

    @cached_property
    def options(self) -> EngineOptions:
        return EngineOptions(self.spec)

    @cached_property
    def quant(self) -> str | None:
        return self.spec.model.quant if isinstance(self.spec.model, HubModel | LocalModel) else None

    @cached_property
    def engine(self) -> Engine:
        spec, facts = self.spec, self.facts
        engines = (spec.engine,) if spec.engine else find_target(spec.target).engines
        native: Engine = "llama.cpp" if facts.format == "gguf" else "vllm"
        if spec.target == "local":
            return "llama.cpp"
        if native not in engines:
            wanted = (
                "a safetensors repository" if facts.format == "gguf" else "a GGUF one, such as org/repo-GGUF:Q4_K_M"
            )
            reason = f"is {facts.format}, which {engines[0]} on target {spec.target} does not load"
            raise WrongFormat(*refusal(facts.reference, reason, f"Name {wanted}").args)
        if native == "vllm" and self.quant:
            reason = f"has no GGUF files to pick {self.quant} from, and only target local converts a model"
            raise WrongFormat(*refusal(facts.reference, reason, f"Remove :{self.quant}, or name a GGUF model").args)
        return native

    @cached_property
    def weights(self) -> Weights | None:
        if self.engine == "vllm":
            return vllm_weights(self.facts, self.options)
        return llama_cpp_weights(self.facts, self.quant)

    @cached_property
    def longest_context(self) -> int:
        if self.facts.shape is None or self.options.find(*_STRETCHES_CONTEXT):
            return _LONGEST_CONTEXT
        return self.facts.shape.max_context

    def uncounted_flags(self) -> list[str]:
        flags = vllm_memory.UNCOUNTED if self.engine == "vllm" else llama_cpp_memory.UNCOUNTED
        return [flag for flag in flags if self.options.find(flag)]

    def changed(self, **settings: object) -> "Workload":
        return replace(self, spec=self.spec.model_copy(update=settings))


@dataclass(frozen=True)
class Sized:
    """A plan, and what a refusal needs beside it. The plan's `reason` has no ways out yet."""

    machine: Machine
    plan: Plan
    memory: Memory | None = None


def size_on(work: Workload, machine: Machine, shrink: bool) -> Sized:
    """With `shrink`, a context that the user left unset gives way to the hardware."""
    spec, shape, weights, device = work.spec, work.facts.shape, work.weights, machine.device
    split = split_over(machine, work.engine, work.facts, work.options)
    cost = cost_of(spec, machine, work.terms, work.facts.weights_bytes)
    on_vllm_gpu = work.engine == "vllm" and device.kind == "gpu"
    plan = Plan(
        target=spec.target,
        hardware=machine.name,
        engine=work.engine,
        fits=None,
        context=spec.context or min(_DEFAULT_CONTEXT[device.kind], work.longest_context),
        concurrency=spec.concurrency or _CONCURRENCY_WHEN_UNKNOWN[work.engine],
        tensor_parallel=split.tensor,
        pipeline_parallel=split.pipeline,
        weights_bytes=weights.total if weights else None,
        available_bytes=machine.memory_bytes,
        usd_per_hour=cost.usd_per_hour,
        least_usd_per_hour=cost.least_usd_per_hour,
        paused_usd_per_hour=cost.paused_usd_per_hour,
        price_basis=cost.basis,
        device=device.kind,
        device_count=machine.count,
        provider_id=device.provider_id,
        cpus=device.cpus,
        neighbour_bytes=device.neighbour_bytes,
        gpu_memory_utilization=vllm_memory.gpu_memory_utilization(work.options) if on_vllm_gpu else None,
    )
    sized = _unsized(work, machine, plan)
    if shape and weights:
        sized = _sized(work, shape, weights, machine, split, plan, shrink and not spec.context)
    if split.fault:
        reason = f"hardware: {machine.name} cannot run the model: {split.fault}"
        return Sized(machine, sized.plan.model_copy(update={"fits": False, "reason": reason, "max_context": None}))
    return sized


def _unsized(work: Workload, machine: Machine, plan: Plan) -> Sized:
    weights, available = plan.weights_bytes, plan.available_bytes
    found: dict[str, object] = {"reason": "The model cannot be sized, so whether it fits is unknown"}
    if weights and available and weights > available:
        numbers = f"{size_text(weights)} of weights but {machine.label} has {size_text(available)}"
        found = {"fits": False, "reason": f"model: {work.facts.reference} has {numbers}"}
    if plan.engine == "vllm" and plan.device == "cpu":
        found["kv_cache_bytes"] = work.terms.kv_cache_bytes
    return Sized(machine, plan.model_copy(update=found))


def _sized(
    work: Workload, shape: Shape, weights: Weights, machine: Machine, split: Split, plan: Plan, shrink: bool
) -> Sized:
    spec, model = work.spec, _memory_model(work, shape, weights, machine, split)
    context = plan.context
    if shrink:
        room = _longest_fit(model, context, spec.concurrency or 1)
        context = room // CONTEXT_STEP * CONTEXT_STEP if SHORTEST_CONTEXT <= room < context else context
    concurrency = spec.concurrency or model.default_concurrency(context)
    memory = model.memory(context, concurrency)
    fits: bool | None = False
    if context > work.longest_context:
        reason = f"context: {context} is more than the model's limit of {work.longest_context}"
    elif memory.shortage:
        subject = f"context: {context}" if memory.context_is_at_fault else f"model: {work.facts.reference}"
        reason = f"{subject} {memory.shortage}"
    elif machine.memory_bytes is None:
        fits, reason = None, f"It asks the cluster for {size_text(memory.total)}; whether a node has that is unknown"
    else:
        fits, reason = True, None
    found = {
        "fits": fits,
        "reason": reason,
        "context": context,
        "concurrency": concurrency,
        # A concurrency that the plan chose gives way to a longer context.
        "max_context": _longest_fit(model, work.longest_context, spec.concurrency or 1) or None,
        "weights_bytes": memory.weights,
        "kv_cache_bytes": memory.cache,
        "overhead_bytes": memory.overhead,
        "kv_cache_tokens": memory.cache_tokens,
        "missing_cache_bytes": memory.missing_cache,
        "prompt_cache_bytes": memory.prompt_cache,
        "tokens_per_second": tokens_per_second(shape, weights.active, machine, work.engine, split, model.host_share()),
    }
    return Sized(machine, plan.model_copy(update=found), memory)


def _memory_model(work: Workload, shape: Shape, weights: Weights, machine: Machine, split: Split) -> MemoryModel:
    if work.engine == "vllm":
        return vllm_memory.VllmMemory(shape, weights, machine, work.options, work.terms, split)
    shared = work.spec.target == "local"
    return llama_cpp_memory.LlamaCppMemory(shape, weights, machine, work.options, work.terms, shared)


def _longest_fit(model: MemoryModel, limit: int, concurrency: int) -> int:
    """0 when no context fits."""

    def too_long(context: int) -> bool:
        return model.memory(context, concurrency).shortage is not None

    if not too_long(limit):
        return limit
    return 0 if too_long(1) else bisect_left(range(1, limit + 1), True, key=too_long)
