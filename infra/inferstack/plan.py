"""One way to run a model. Stored in the state, so new fields need defaults."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from inferstack.spec import Engine

HOURS_PER_MONTH = 730

_PUBLIC = {
    "target", "hardware", "engine", "fits", "reason", "context", "concurrency", "max_context",
    "tensor_parallel", "pipeline_parallel", "weights_bytes", "kv_cache_bytes", "overhead_bytes",
    "available_bytes", "kv_cache_tokens", "tokens_per_second", "usd_per_hour",
}  # fmt: skip
_LAUNCHED = {
    "hardware", "engine", "context", "concurrency", "tensor_parallel", "pipeline_parallel", "device", "device_count",
    "provider_id", "cpus", "gpu_memory_utilization",
}  # fmt: skip


class Plan(BaseModel):
    """Bytes are for one replica, over all its devices. What is unknown is None."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, populate_by_name=True, defer_build=True)

    target: str
    hardware: str
    engine: Engine
    fits: bool | None
    reason: str | None = None
    context: int
    concurrency: int
    max_context: int | None = None
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    weights_bytes: int | None = None
    kv_cache_bytes: int | None = None
    overhead_bytes: int | None = None
    available_bytes: int | None = None
    kv_cache_tokens: int | None = None
    tokens_per_second: float | None = None
    usd_per_hour: float | None = None

    # The rest is for the renderers, and is no part of the `plan` output.
    device: Literal["cpu", "gpu", "npu"] = "cpu"
    device_count: int = 1
    # The provider's own name for one device or node, such as "NVIDIA L40S" or "g4s.kube.large".
    provider_id: str | None = None
    # Cores that one replica may use.
    cpus: float | None = None
    # llama.cpp's cache of idle prompts in host memory; part of `overhead_bytes` on a CPU.
    prompt_cache_bytes: int = 0
    gpu_memory_utilization: float | None = None
    # What one full-length request needs beyond vLLM's pool.
    missing_cache_bytes: int = 0
    # What sidecars and the node's own pods take; part of `overhead_bytes`.
    neighbour_bytes: int = 0
    # When `usd_per_hour` is unknown only for lack of a volume's or a load balancer's price: the rest.
    least_usd_per_hour: float | None = None
    # What still bills while paused: volumes, load balancers and extra nodes.
    paused_usd_per_hour: float | None = None
    # Where the price comes from, or why it is unknown.
    price_basis: str | None = None

    @property
    def needed_bytes(self) -> int | None:
        if self.weights_bytes is None or self.kv_cache_bytes is None or self.overhead_bytes is None:
            return None
        return self.weights_bytes + self.kv_cache_bytes + self.overhead_bytes

    @property
    def container_bytes(self) -> int | None:
        """What the model's own container should ask for."""
        return None if self.needed_bytes is None else self.needed_bytes - self.neighbour_bytes

    def launched(self) -> dict[str, Any]:
        """What a launch is rendered from. Prices and estimates are not in it, so a new price restarts nothing."""
        return self.model_dump(mode="json", include=_LAUNCHED)

    def as_option(self) -> dict[str, Any]:
        """The `plan` output, and one entry of `inferstack plan --json`."""
        return self.model_dump(mode="json", by_alias=True, include=_PUBLIC)


class Choice(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    plan: Plan
    # What to try, in order, when the plan's hardware is out of stock. All fit and are within budget.
    fallbacks: tuple[Plan, ...] = ()
    warnings: tuple[str, ...] = ()
