"""A model's shape from GGUF metadata, read as llama.cpp reads it."""

from inferstack.models.facts import Shape
from inferstack.models.gguf_header import Header, LongArray
from inferstack.models.shape_parts import (
    MOST_LAYERS,
    LayerCache,
    Numbers,
    Unsizable,
    grouped,
    printable_name,
    sliding_by_period,
)

# Every layer keeps the whole context, even where the file states a window.
_FULL = {
    "apertus", "arcee", "baichuan", "bailingmoe", "bailingmoe2", "bloom", "chatglm", "command-r", "dbrx", "deci",
    "deepseek", "deepseek2", "dots1", "ernie4_5", "ernie4_5-moe", "exaone", "falcon", "gemma", "glm4", "glm4moe",
    "gpt2", "gptneox", "granite", "granitemoe", "hunyuan-dense", "hunyuan-moe", "internlm2", "llama", "minicpm",
    "minimax-m2", "mistral3", "mpt", "nemotron", "olmo", "olmoe", "phi2", "phi3", "phimoe", "qwen", "qwen2",
    "qwen2moe", "qwen2vl", "qwen3", "qwen3moe", "qwen3vl", "qwen3vlmoe", "seed_oss", "smollm3", "stablelm",
    "starcoder", "starcoder2",
}  # fmt: skip
# The period of full layers and the window, where the file states neither.
_SLIDING = {
    "cohere2": (4, 0), "gemma2": (2, 4096), "gemma3": (6, 0), "gemma3n": (5, 0), "gemma4": (6, 0),
    "gpt-oss": (2, 0), "llama4": (4, 8192), "olmo2": (4, 0),
}  # fmt: skip
# Recurrent layers are marked by a period in the first set, and by having no KV heads in the second.
_HYBRID_BY_PERIOD = {"qwen35", "qwen35moe", "qwen3next"}
_HYBRID = {"granitehybrid", "jamba", "lfm2", "lfm2moe", "nemotron_h", "nemotron_h_moe", *_HYBRID_BY_PERIOD}
_ENCODERS = {
    "bert", "eurobert", "gemma-embedding", "jina-bert-v2", "jina-bert-v3", "modern-bert", "neo-bert", "nomic-bert",
    "nomic-bert-moe",
}  # fmt: skip
_GEMMA3N_CACHED_LAYERS = 20


def architecture_of(header: Header) -> str | None:
    return printable_name(header.values.get("general.architecture"))


def is_encoder(header: Header) -> bool:
    return architecture_of(header) in _ENCODERS


def shape_of(header: Header) -> Shape:
    """Raises `Unsizable`."""
    family = architecture_of(header)
    if family is None or family not in {*_FULL, *_SLIDING, *_HYBRID, *_ENCODERS}:
        raise Unsizable(f"inferstack does not know how the architecture {family or '(unnamed)'} keeps its cache")
    numbers = Numbers({key.removeprefix(f"{family}."): value for key, value in header.values.items()})
    layers = numbers.required("block_count", most=MOST_LAYERS) - numbers.optional("nextn_predict_layers")
    hidden, heads = numbers.required("embedding_length"), numbers.required("attention.head_count")
    head_size = numbers.optional("attention.key_length") or hidden // heads
    caches = _layer_caches(family, numbers, layers, heads, head_size)
    recurrent_layers = sum(not cache.kv_heads for cache in caches) if family in _HYBRID else 0
    shared = layers - _GEMMA3N_CACHED_LAYERS if family == "gemma3n" else numbers.optional("attention.shared_kv_layers")
    groups = () if family in _ENCODERS else grouped(caches[: layers - shared])
    experts, active = numbers.optional("expert_count"), numbers.optional("expert_used_count")
    expert_width = numbers.optional("expert_feed_forward_length", "feed_forward_length") if experts else 0
    tensors = {tensor.name: tensor for tensor in header.tensors}
    # Each part of a split file lists only its own tensors.
    whole = bool(tensors) and numbers.optional("split.count") <= 1
    listed_experts = sum(tensor.elements for name, tensor in tensors.items() if "_exps." in name)
    expert_layers = max(0, layers - numbers.optional("leading_dense_block_count"))
    return Shape(
        layers=layers,
        heads=heads,
        kv_heads=groups[0].kv_heads if groups else heads,
        head_size=head_size,
        hidden=hidden,
        vocab=_vocabulary(header, numbers, hidden),
        max_context=numbers.required("context_length"),
        cache_groups=groups,
        state_bytes=recurrent_layers * _state_bytes(numbers, hidden),
        feed_forward=max(numbers.optional("feed_forward_length"), active * expert_width) or None,
        tied_embeddings=whole and "output.weight" not in tensors,
        parameters=sum(tensor.elements for tensor in tensors.values()) if whole else None,
        experts=experts,
        active_experts=active,
        expert_parameters=listed_experts if whole else 3 * hidden * expert_width * experts * expert_layers,
    )


def _layer_caches(family: str, numbers: Numbers, layers: int, heads: int, head_size: int) -> list[LayerCache]:
    # Files converted before llama.cpp had latent attention lack this key, and get the full-sized cache.
    latent = numbers.optional("attention.key_length_mla")
    value_size = 0 if latent else numbers.optional("attention.value_length") or head_size
    kv_heads = numbers.each_layer("attention.head_count_kv", layers, heads)
    if family in _HYBRID_BY_PERIOD:
        recurrent = _marked(
            numbers, "attention.recurrent_layers", layers, numbers.optional("full_attention_interval") or 4
        )
        kv_heads = [0 if is_recurrent else count for count, is_recurrent in zip(kv_heads, recurrent, strict=True)]
    period, window = _SLIDING.get(family, (1, 0))
    if family in _SLIDING and "attention.sliding_window" in numbers.values:
        window = numbers.optional("attention.sliding_window")
    sliding = _marked(numbers, "attention.sliding_window_pattern", layers, period)
    sliding_sizes = (
        numbers.optional("attention.key_length_swa") or head_size,
        numbers.optional("attention.value_length_swa") or value_size,
    )
    return [
        LayerCache(count, *sliding_sizes, window) if slides and window else LayerCache(count, head_size, value_size)
        for count, slides in zip(kv_heads, sliding, strict=True)
    ]


def _marked(numbers: Numbers, key: str, layers: int, period: int) -> list[bool]:
    """The key holds a flag for each layer, or a period."""
    if isinstance(numbers.values.get(key), tuple):
        return [bool(flag) for flag in numbers.each_layer(key, layers, 0)]
    return sliding_by_period(layers, numbers.optional(key) or period)


def _state_bytes(numbers: Numbers, hidden: int) -> int:
    if short_convolution := numbers.optional("shortconv.l_cache"):
        return 4 * hidden * (short_convolution - 1)
    inner, state = numbers.optional("ssm.inner_size"), numbers.optional("ssm.state_size")
    taps = max(0, numbers.optional("ssm.conv_kernel") - 1)
    return 4 * (taps * (inner + 2 * numbers.optional("ssm.group_count") * state) + inner * state)


def _vocabulary(header: Header, numbers: Numbers, hidden: int) -> int:
    tokens = header.values.get("tokenizer.ggml.tokens")
    if isinstance(tokens, LongArray):
        return tokens.length
    embedding = next((tensor.elements for tensor in header.tensors if tensor.name == "token_embd.weight"), 0)
    return numbers.optional("vocab_size") or embedding // hidden
