"""What the planner asks of llama.cpp."""

from inferstack.engines.devices import Limits, Machine
from inferstack.engines.llama_cpp.memory import LlamaCppMemory
from inferstack.engines.llama_cpp.weights import loaded_weights
from inferstack.engines.sizer import MemoryModel, Sizer, Split
from inferstack.engines.weights import Weights
from inferstack.models.facts import Shape


class LlamaCppSizer(Sizer):
    uncounted = (
        "-ot", "--override-tensor", "-md", "--model-draft", "--spec-draft-model", "-hfd", "--hf-repo-draft", "-mm",
        "--mmproj", "--mmproj-url", "--lora", "--lora-scaled", "-ts", "--tensor-split", "-sm", "--split-mode", "--rpc",
    )  # fmt: skip
    usual_concurrency = 1
    cache_per_request = True
    core_gb_per_second = 5.0
    conversions = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K")

    def weights(self) -> Weights | None:
        return loaded_weights(self.facts, self.quant)

    def split(self, machine: Machine) -> Split:
        return Split(pipeline=machine.count)

    def memory_model(
        self, shape: Shape, weights: Weights, machine: Machine, split: Split, limits: Limits
    ) -> MemoryModel:
        return LlamaCppMemory(shape, weights, machine, self.options, limits)
