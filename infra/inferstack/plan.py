"""One way to run the models. Stored in the state: a new field needs a default, and any other change a new `FORMAT`."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel, to_snake

from inferstack.errors import InferstackError
from inferstack.spec import Engine

HOURS_PER_MONTH = 730
# Format 1 carries no number, and has its one model's fields beside the machine's.
FORMAT = 2

_PUBLIC = (
    "target", "hardware", "engine", "fits", "reason", "context", "concurrency", "max_context",
    "tensor_parallel", "pipeline_parallel", "weights_bytes", "kv_cache_bytes", "overhead_bytes",
    "available_bytes", "kv_cache_tokens", "tokens_per_second", "usd_per_hour",
)  # fmt: skip
_LAUNCHED = (
    "hardware", "engine", "context", "concurrency", "tensor_parallel", "pipeline_parallel", "device", "device_count",
    "provider_id", "cpus", "gpu_memory_utilization",
)  # fmt: skip


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class _Versioned(_Frozen):
    format: int = FORMAT

    @model_validator(mode="before")
    @classmethod
    def _in_this_format(cls, stored: Any) -> Any:
        if not isinstance(stored, dict):
            return stored
        found = stored.get("format")
        if isinstance(found, int) and found > FORMAT:
            raise InferstackError(
                f"This stack's plan was stored by a newer inferstack, in format {found}; "
                f"this one reads up to format {FORMAT}. Upgrade inferstack."
            )
        return cls._from_format_1(stored) if found is None else stored

    @classmethod
    def _from_format_1(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return stored


class ModelPlan(_Frozen):
    """Bytes are for one replica, over all its devices. What is unknown is None."""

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
    kv_cache_tokens: int | None = None
    tokens_per_second: float | None = None
    # The cache of idle prompts in host memory; part of `overhead_bytes` on a CPU.
    prompt_cache_bytes: int = 0
    gpu_memory_utilization: float | None = None
    # What one full-length request needs beyond a pool that the requests share.
    missing_cache_bytes: int = 0

    @property
    def needed_bytes(self) -> int | None:
        if self.weights_bytes is None or self.kv_cache_bytes is None or self.overhead_bytes is None:
            return None
        return self.weights_bytes + self.kv_cache_bytes + self.overhead_bytes


class MachinePlan(_Frozen):
    """The devices of one replica."""

    hardware: str
    available_bytes: int | None = None
    device: Literal["cpu", "gpu", "npu"] = "cpu"
    device_count: int = 1
    # The provider's own name for one device or node, such as "NVIDIA L40S" or "g4s.kube.large".
    provider_id: str | None = None
    # Cores that one replica may use.
    cpus: float | None = None
    # What sidecars and the node's own pods take; part of the first model's `overhead_bytes`.
    neighbour_bytes: int = 0


class Plan(MachinePlan, _Versioned):
    """A machine, the models on it, and how many of it there are."""

    target: str
    # In the order of `Spec.models`.
    models: tuple[ModelPlan, ...] = Field(min_length=1)
    # The most that run, which the price is for. Format 1 did not record it.
    replicas: int | None = None
    usd_per_hour: float | None = None
    # When `usd_per_hour` is unknown only for lack of a volume's or a load balancer's price: the rest.
    least_usd_per_hour: float | None = None
    # What still bills while paused: volumes, load balancers and extra nodes.
    paused_usd_per_hour: float | None = None
    # Where the price comes from, or why it is unknown.
    price_basis: str | None = None

    @classmethod
    def _from_format_1(cls, stored: dict[str, Any]) -> dict[str, Any]:
        if "models" in stored:
            return stored
        # The `plan` output is flat too, in camel case.
        flat = {to_snake(name): value for name, value in stored.items()}
        model = {name: flat.pop(name) for name in ModelPlan.model_fields if name in flat}
        return {**flat, "models": [model]}

    @property
    def container_bytes(self) -> int | None:
        """What the model's own container should ask for."""
        return None if self.needed_bytes is None else self.needed_bytes - self.neighbour_bytes

    def launched(self) -> dict[str, Any]:
        """What a launch is rendered from. Prices and estimates are not in it, so a new price restarts nothing."""
        return {name: getattr(self, name) for name in _LAUNCHED}

    def as_option(self) -> dict[str, Any]:
        """The `plan` output, and one entry of `inferstack plan --json`."""
        return {to_camel(name): getattr(self, name) for name in _PUBLIC}

    # The rest are the first model's.

    @property
    def engine(self) -> Engine:
        return self.models[0].engine

    @property
    def fits(self) -> bool | None:
        return self.models[0].fits

    @property
    def reason(self) -> str | None:
        return self.models[0].reason

    @property
    def context(self) -> int:
        return self.models[0].context

    @property
    def concurrency(self) -> int:
        return self.models[0].concurrency

    @property
    def max_context(self) -> int | None:
        return self.models[0].max_context

    @property
    def tensor_parallel(self) -> int:
        return self.models[0].tensor_parallel

    @property
    def pipeline_parallel(self) -> int:
        return self.models[0].pipeline_parallel

    @property
    def weights_bytes(self) -> int | None:
        return self.models[0].weights_bytes

    @property
    def kv_cache_bytes(self) -> int | None:
        return self.models[0].kv_cache_bytes

    @property
    def overhead_bytes(self) -> int | None:
        return self.models[0].overhead_bytes

    @property
    def needed_bytes(self) -> int | None:
        return self.models[0].needed_bytes

    @property
    def kv_cache_tokens(self) -> int | None:
        return self.models[0].kv_cache_tokens

    @property
    def tokens_per_second(self) -> float | None:
        return self.models[0].tokens_per_second

    @property
    def prompt_cache_bytes(self) -> int:
        return self.models[0].prompt_cache_bytes

    @property
    def gpu_memory_utilization(self) -> float | None:
        return self.models[0].gpu_memory_utilization

    @property
    def missing_cache_bytes(self) -> int:
        return self.models[0].missing_cache_bytes


class Choice(_Versioned):
    plan: Plan
    # What to try, in order, when the plan's hardware is out of stock. All fit and are within budget.
    fallbacks: tuple[Plan, ...] = ()
    warnings: tuple[str, ...] = ()
