"""The weights of a GGUF file, or of the one that a safetensors model is converted to."""

from inferstack.engines.llama_cpp.mix import LEAN, MIX, eight_bit_weights
from inferstack.engines.weights import (
    BYTES_A_WEIGHT,
    LEAST_NGRAM_BITS,
    Weights,
    divided,
    rough_parameters,
    stored_parameters,
)
from inferstack.models.facts import ModelFacts
from inferstack.models.selection import refusal

# A type's bits a weight; and the bits of the type that takes its place in rows that 256 does not divide.
_TYPE_BITS = {
    "Q2_K": (2.625, 4.5), "Q3_K": (3.4375, 4.5), "Q4_K": (4.5, 5.5), "Q5_K": (5.5, 6), "Q6_K": (6.5625, 8.5),
    "IQ4_XS": (4.25, 4.5), "Q4_0": (4.5, 4.5), "Q4_1": (5, 5), "Q5_0": (5.5, 5.5), "Q5_1": (6, 6),
    "Q8_0": (8.5, 8.5), "F16": (16, 16), "F32": (32, 32),
}  # fmt: skip
# llama-quantize's main type, the wider type of the sensitive matrices, and the share of layers that get it.
RECIPES = {
    **{name: (name, name, 0.0) for name in _TYPE_BITS},
    "Q2_K": ("Q2_K", "Q4_K", 0.8), "Q3_K_S": ("Q3_K", "Q3_K", 0), "Q3_K_M": ("Q3_K", "Q5_K", 0.8),
    "Q3_K_L": ("Q3_K", "Q5_K", 1.3), "Q4_K_S": ("Q4_K", "Q5_K", 0.15), "Q4_K_M": ("Q4_K", "Q6_K", 0.5),
    "Q5_K_S": ("Q5_K", "Q5_K", 0), "Q5_K_M": ("Q5_K", "Q6_K", 0.5), "IQ4_XS": ("IQ4_XS", "Q5_K", 0.2),
    "IQ4_NL": ("Q4_0", "Q5_K", 0.2), "IQ3_S": ("Q3_K", "Q4_K", 0.2), "IQ3_M": ("Q3_K", "Q4_K", 0.5),
    "BF16": ("F16", "F16", 0), MIX: ("Q4_0", "Q5_K", 1), LEAN: ("IQ4_XS", "IQ4_XS", 0),
}  # fmt: skip
RECIPES |= {f"Q{bits}_K": RECIPES[f"Q{bits}_K_M"] for bits in (3, 4, 5)}
_MXFP4_BITS = 4.25
_VOCABULARY_BYTES_A_TOKEN = 40


def loaded_weights(facts: ModelFacts, quant: str) -> Weights | None:
    """Without the projector. `quant` is what a safetensors model is converted to."""
    shape = facts.shape
    if facts.format == "safetensors" and quant not in RECIPES:
        reason = f"cannot be converted to {quant} here"
        raise refusal(facts.reference, reason, f"Use one of: {', '.join(sorted(RECIPES))}; or name a GGUF model")
    total = _converted_bytes(facts, quant) if facts.format == "safetensors" else facts.weights_bytes
    if total is None or shape is None:
        return None if total is None else Weights(total)
    if facts.format == "safetensors":
        ngrams = int(shape.ngram_parameters * _TYPE_BITS[RECIPES[quant][0]][1] / 8)
    else:
        ngrams = int(shape.ngram_parameters * (shape.ngram_bits or LEAST_NGRAM_BITS) / 8)
        ngrams *= ngrams < total
        total -= ngrams
    table = shape.vocab * shape.hidden
    parameters = shape.parameters or rough_parameters(shape)
    return divided(total, shape, min(total // 2, total * table // parameters), ngrams)


def projector_bytes(facts: ModelFacts) -> int:
    """A converted one has two bytes a weight."""
    return (facts.projector.size or 0) if facts.projector else 2 * _vision_parameters(facts)


def _vision_parameters(facts: ModelFacts) -> int:
    """What a checkpoint holds beyond its language model."""
    shape = facts.shape
    if not (
        facts.vision and shape and shape.parameters and facts.weights_bytes and facts.quantization in BYTES_A_WEIGHT
    ):
        return 0
    return max(0, stored_parameters(facts, shape, facts.weights_bytes) - shape.parameters)


def _converted_bytes(facts: ModelFacts, quant: str) -> int | None:
    shape = facts.shape
    if shape is None:
        return None
    parameters = shape.parameters
    if facts.quantization in BYTES_A_WEIGHT and facts.weights_bytes:
        parameters = stored_parameters(facts, shape, facts.weights_bytes) - _vision_parameters(facts)
    if parameters is None:
        return None
    main, wider, share = RECIPES[quant]

    def bits(kind: str, row: int) -> float:
        return _TYPE_BITS[kind][row % 256 != 0]

    def mixed(row: int) -> float:
        return bits(main, row) + share * (bits(wider, row) - bits(main, row))

    # A second copy of the vocabulary carries the document's segment.
    parameters += shape.vocab * shape.hidden * facts.reads_segments
    native = shape.expert_parameters if facts.quantization == "mxfp4" else 0
    output = shape.vocab * shape.hidden
    values = shape.layers * shape.hidden * shape.kv_heads * shape.head_size
    value_bits = mixed(shape.hidden)
    if quant == MIX:
        values, value_bits = eight_bit_weights(shape), bits("Q8_0", shape.hidden)
    down = (shape.expert_parameters - native) // 3 if shape.experts else shape.layers * shape.hidden * shape.widest
    rest = max(0, parameters - native - output - values - down)
    total = output * max(bits("Q6_K", shape.hidden), bits(main, shape.hidden)) + native * _MXFP4_BITS
    total += values * value_bits + down * mixed(shape.widest) + rest * bits(main, shape.hidden)
    return int(total / 8) + shape.vocab * _VOCABULARY_BYTES_A_TOKEN
