"""What llama.cpp's work costs on one processor, in seconds. No model is in these figures."""

from dataclasses import dataclass

# Tokens that pass through a matrix together.
BATCHES = (1, 4, 8, 16, 64)
TENSOR_TYPES = ("Q4_K", "Q6_K", "Q5_0", "Q8_0", "Q4_0", "F16")
HEAD_SIZES = (64, 128)


@dataclass(frozen=True, eq=False)
class CpuSpeeds:
    threads: int
    # By tensor type, for each of `BATCHES`: one weight, for the whole batch.
    weight: dict[str, list[float]]
    # Starting one layer's operations, whatever their size.
    layer: float
    # For each of `HEAD_SIZES`: one head of one token looks at one earlier token. Prompts do that in tiles.
    look: list[float]
    tiled_look: list[float]
    # Choosing a token, for each entry of the vocabulary.
    choice: float
