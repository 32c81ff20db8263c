"""The bytes of the weights once loaded, which need not be the bytes of the files."""

from dataclasses import dataclass

from inferstack.models.facts import ModelFacts, Shape

BYTES_A_WEIGHT = {"f32": 4, "f16": 2, "bf16": 2}


@dataclass(frozen=True)
class Weights:
    total: int
    # One copy of the token embeddings, and the routed experts.
    embedding: int = 0
    experts: int = 0
    # What decoding one token reads.
    active: int = 0


def divided(total: int, shape: Shape, embedding: int) -> Weights:
    tables = 1 if shape.tied_embeddings else 2
    body_parameters = (shape.parameters or rough_parameters(shape)) - tables * shape.vocab * shape.hidden
    share = min(1, shape.expert_parameters / max(1, body_parameters))
    experts = int((total - tables * embedding) * share)
    idle = experts * (1 - min(1, shape.active_experts / shape.experts)) if shape.experts else 0
    # Of the input table, a token reads one row.
    return Weights(total, embedding, experts, int(total - idle - (tables - 1) * embedding))


def rough_parameters(shape: Shape) -> int:
    attention = 2 * shape.head_size * (shape.heads + shape.kv_heads)
    dense = 0 if shape.expert_parameters else 3 * shape.widest
    return shape.expert_parameters + shape.hidden * (shape.layers * (attention + dense) + 2 * shape.vocab)


def stored_parameters(facts: ModelFacts, shape: Shape, size: int) -> int:
    """In an unquantized checkpoint, less the second copy of tied embeddings that some hold."""
    stored, table = size // BYTES_A_WEIGHT[facts.quantization or ""], shape.vocab * shape.hidden
    twice = shape.tied_embeddings and shape.parameters and abs(stored - shape.parameters - table) < table / 20
    return stored - table if twice else stored
