"""What the planner asks of vLLM."""

from inferstack.engines.devices import Limits, Machine
from inferstack.engines.sizer import MemoryModel, Sizer, Split
from inferstack.engines.vllm.memory import VllmMemory, gpu_memory_utilization
from inferstack.engines.vllm.parallelism import split_over
from inferstack.engines.vllm.weights import loaded_weights
from inferstack.engines.weights import Weights
from inferstack.models.facts import Shape


class VllmSizer(Sizer):
    uncounted = ("--speculative-config", "--enable-lora", "--data-parallel-size", "-dp", "--num-gpu-blocks-override")
    usual_concurrency = 8
    cache_per_request = False
    core_gb_per_second = 3.8

    def weights(self) -> Weights | None:
        return loaded_weights(self.facts, self.options)

    def split(self, machine: Machine) -> Split:
        return split_over(machine, self.facts, self.options)

    def memory_model(
        self, shape: Shape, weights: Weights, machine: Machine, split: Split, limits: Limits
    ) -> MemoryModel:
        return VllmMemory(shape, weights, machine, self.options, limits, split)

    def utilization(self, machine: Machine) -> float | None:
        return gpu_memory_utilization(self.options) if machine.device.kind == "gpu" else None

    def fixed_cache(self, machine: Machine, limits: Limits) -> int | None:
        return limits.kv_cache_bytes if machine.device.kind == "cpu" else None
