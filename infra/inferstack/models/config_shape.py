"""A model's shape and precision from its config.json."""

import re
from collections.abc import Mapping
from typing import Any

from inferstack.models.facts import Shape
from inferstack.models.shape_parts import (
    MOST_LAYERS,
    LayerCache,
    Numbers,
    Unsizable,
    grouped,
    printable_name,
    sliding_by_period,
)

Config = Mapping[str, Any]

# Families by `model_type`, without separators. A window that these state counts only where `layer_types` places it.
_FULL = {
    "apertus", "arcee", "cohere", "deepseek", "deepseekv2", "deepseekv3", "ernie45", "ernie45moe", "exaone",
    "exaone4", "gemma", "gemma3n", "gemma4", "glm", "glm4", "glm4moe", "glm4moelite", "gpt2", "gptneox", "granite",
    "granitemoe", "hunyuanv1dense", "internlm2", "internlm3", "kimik2", "llama", "minicpm", "minimaxm2", "ministral",
    "ministral3", "mistral", "mixtral", "nemotron", "olmo", "olmo2", "olmo3", "olmoe", "opt", "phi", "phi3",
    "phimoe", "qwen2", "qwen25vl", "qwen2moe", "qwen2vl", "qwen3", "qwen3moe", "qwen3vl", "qwen3vlmoe", "seedoss",
    "smollm3", "stablelm", "starcoder2",
}  # fmt: skip
_PERIODS = {"cohere2": 4, "gemma2": 2, "gemma3": 6, "gptoss": 2, "llama4": 4}
_LINEAR_HYBRIDS = {"qwen35", "qwen35moe", "qwen3next"}
_ENCODERS = {
    "albert", "bert", "camembert", "deberta", "debertav2", "distilbert", "electra", "eurobert", "gte", "modernbert",
    "mpnet", "neobert", "new", "nomicbert", "roberta", "xlmroberta",
}  # fmt: skip
# Their positions start after the padding token's.
_OFFSET_POSITIONS = {"camembert", "mpnet", "roberta", "xlmroberta"}
# A config.json leaves out what equals its class's default.
_DEFAULTS: dict[str, Config] = {
    "gemma3": {
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "vocab_size": 262208,
        "max_position_embeddings": 131072, "sliding_window": 4096,
    },
}  # fmt: skip
_PRECISIONS = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}


def architecture_of(config: Config) -> str | None:
    classes = config.get("architectures")
    return printable_name(classes[0] if isinstance(classes, list) and classes else config.get("model_type"))


def quantization_of(config: Config) -> str | None:
    text = _text_config(config)
    scheme = _mapping(text.get("quantization_config") or text.get("compression_config"))
    if not scheme:
        return _PRECISIONS.get(str(text.get("dtype") or text.get("torch_dtype")))
    group = _mapping(next(iter(_mapping(scheme.get("config_groups")).values()), None))
    weights, activations = _mapping(group.get("weights")), _mapping(group.get("input_activations"))
    if weights.get("type") == "float":
        return printable_name(f"fp{weights.get('num_bits')}")
    if weights:
        return printable_name(f"w{weights.get('num_bits')}a{activations.get('num_bits', 16)}")
    return printable_name(scheme.get("quant_method")) or "quantized"


def is_encoder(config: Config) -> bool:
    return _family(config) in _ENCODERS or config.get("use_bidirectional_attention") is True


def shape_of(config: Config) -> Shape:
    """Raises `Unsizable`."""
    text = _text_config(config)
    family = _family(text)
    if is_encoder(config):
        return _encoder_shape(family, Numbers(text))
    if family not in {*_FULL, *_PERIODS, *_LINEAR_HYBRIDS}:
        name = architecture_of(config) or "(unnamed)"
        raise Unsizable(f"inferstack does not know how the architecture {name} keeps its cache")
    numbers = Numbers({**_DEFAULTS.get(family, {}), **text})
    layers = numbers.required("num_hidden_layers", "num_layers", "n_layer", most=MOST_LAYERS)
    hidden, heads = numbers.required("hidden_size", "n_embd"), numbers.required("num_attention_heads", "n_head")
    kv_heads, head_size = (
        numbers.optional("num_key_value_heads") or heads,
        numbers.optional("head_dim") or hidden // heads,
    )
    kinds = _layer_kinds(family, numbers, layers)
    cached = kinds[: layers - numbers.optional("num_kv_shared_layers")]
    shape = Shape(
        layers=layers,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        hidden=hidden,
        vocab=numbers.required("vocab_size"),
        max_context=_max_context(numbers),
        cache_groups=grouped(_layer_cache(kind, numbers, kv_heads, head_size) for kind in cached),
        state_bytes=_state_bytes(numbers) * kinds.count("linear_attention") if "linear_attention" in kinds else 0,
        tied_embeddings=bool(text.get("tie_word_embeddings", family.startswith(("gemma", "cohere", "gpt2")))),
    )
    return _with_parameters(shape, numbers)


def _encoder_shape(family: str, numbers: Numbers) -> Shape:
    layers = numbers.required("num_hidden_layers", "n_layer", "n_layers", most=MOST_LAYERS)
    hidden = numbers.required("hidden_size", "n_embd", "dim")
    heads, vocab = numbers.required("num_attention_heads", "n_head", "n_heads"), numbers.required("vocab_size")
    width = numbers.optional("intermediate_size", "n_inner", "hidden_dim") or 4 * hidden
    positions = numbers.required("max_position_embeddings", "n_positions", "max_length")
    return Shape(
        layers=layers, heads=heads, kv_heads=heads, head_size=hidden // heads, hidden=hidden, vocab=vocab,
        max_context=max(1, positions - 2 * (family in _OFFSET_POSITIONS)), cache_groups=(), feed_forward=width,
        tied_embeddings=True, parameters=hidden * (vocab + layers * (4 * hidden + 2 * width)),
    )  # fmt: skip


def _mapping(value: object) -> Config:
    return value if isinstance(value, Mapping) else {}


def _text_config(config: Config) -> Config:
    """A multimodal model nests its language model."""
    return {**config, **_mapping(config.get("text_config") or config.get("llm_config"))}


def _family(text: Config) -> str:
    name = str(text.get("model_type") or architecture_of(text)).lower()
    return re.sub(r"(text|forcausallm|forconditionalgeneration)$", "", re.sub(r"[^a-z0-9]", "", name))


def _layer_kinds(family: str, numbers: Numbers, layers: int) -> list[str]:
    listed = numbers.values.get("layer_types")
    if isinstance(listed, list) and listed:
        if len(listed) < layers:
            raise Unsizable(f"its layer_types does not cover all {layers} layers")
        return [str(kind) for kind in listed[:layers]]
    if family in _LINEAR_HYBRIDS:
        other, period = "linear_attention", numbers.optional("full_attention_interval") or 4
    elif family in _PERIODS:
        other, period = "sliding_attention", numbers.optional("sliding_window_pattern") or _PERIODS[family]
    else:
        return ["full_attention"] * layers
    return [other if differs else "full_attention" for differs in sliding_by_period(layers, period)]


def _layer_cache(kind: str, numbers: Numbers, kv_heads: int, head_size: int) -> LayerCache:
    if kind == "linear_attention":
        return LayerCache(0, 0, 0)
    if kind in ("sliding_attention", "chunked_attention"):
        window = numbers.optional("sliding_window", "attention_chunk_size")
        return LayerCache(kv_heads, head_size, head_size, window or None)
    if kind != "full_attention":
        raise Unsizable(f"it has layers of the kind {ascii(kind)[:40]}")
    if rank := numbers.optional("kv_lora_rank"):
        return LayerCache(1, rank + numbers.required("qk_rope_head_dim"), 0)
    size = numbers.optional("global_head_dim") or head_size
    return LayerCache(numbers.optional("num_global_key_value_heads") or kv_heads, size, size)


def _state_bytes(numbers: Numbers) -> int:
    key_size = numbers.required("linear_key_head_dim")
    keys = numbers.required("linear_num_key_heads") * key_size
    values = numbers.required("linear_num_value_heads") * numbers.required("linear_value_head_dim")
    return 4 * (values * key_size + (numbers.required("linear_conv_kernel_dim") - 1) * (2 * keys + values))


def _max_context(numbers: Numbers) -> int:
    stated = numbers.required("max_position_embeddings", "n_positions", "seq_length")
    rope = _mapping(numbers.values.get("rope_scaling") or numbers.values.get("rope_parameters"))
    factor = rope.get("factor")
    # Other kinds of scaling, such as Llama 3's, are already part of the stated length.
    if "yarn" not in (rope.get("rope_type"), rope.get("type")) or not isinstance(factor, int | float):
        return stated
    original = Numbers(rope).optional("original_max_position_embeddings") or stated
    return max(stated, int(original * factor)) if 1 < factor <= 1024 else stated


def _with_parameters(shape: Shape, numbers: Numbers) -> Shape:
    """Counts gated feed-forward layers and plain attention: exact for Llama's kin, near enough for the rest."""
    dense_width = numbers.optional("intermediate_size", "ffn_dim", "n_inner")
    experts = numbers.optional("num_local_experts", "num_experts", "n_routed_experts")
    active = numbers.optional("num_experts_per_tok", "experts_per_token", "top_k_experts") if experts else 0
    expert_width = (numbers.optional("moe_intermediate_size") or dense_width) if experts else 0
    dense_layers = min(shape.layers, numbers.optional("first_k_dense_replace")) if experts else shape.layers
    expert_layers = shape.layers - dense_layers
    shared_width = numbers.optional("shared_expert_intermediate_size")
    shared_width += numbers.optional("n_shared_experts") * expert_width
    routed = 3 * shape.hidden * expert_width * experts * expert_layers
    others = 3 * shape.hidden * (dense_width * dense_layers + shared_width * expert_layers)
    attention = 2 * shape.hidden * shape.head_size * (shape.heads + shape.kv_heads) * shape.layers
    embeddings = shape.vocab * shape.hidden * (1 if shape.tied_embeddings else 2)
    counted = {
        "feed_forward": max(dense_width, active * expert_width) or None,
        "parameters": routed + others + attention + embeddings if dense_width or routed else None,
        "experts": experts,
        "active_experts": active,
        "expert_parameters": routed,
    }
    return shape.model_copy(update=counted)
