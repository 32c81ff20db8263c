"""Counts a checkpoint's weights from its fields: exact for Llama's kin, and near enough for the rest."""

from collections.abc import Sequence

from inferstack.models.config_layers import Layer, heads_of
from inferstack.models.facts import Shape
from inferstack.models.shape_parts import Numbers

_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_ACTIVE = (
    "num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts", "moe_topk", "moe_top_k",
    "moe_k",
)  # fmt: skip
_DENSE_WIDTH = (
    "intermediate_size_mlp", "dense_intermediate_size", "intermediate_size", "ffn_dim", "n_inner", "ffn_hidden_size",
    "block_ff_dim",
)  # fmt: skip
_EXPERT_WIDTH = ("moe_intermediate_size", "expert_intermediate_size", "expert_ffn_hidden_size", "intermediate_size")
_SHARED_WIDTH = (
    "shared_expert_intermediate_size", "shared_intermediate_size", "moe_shared_expert_intermediate_size",
    "share_expert_dim",
)  # fmt: skip
_SHARED_COUNT = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts", "num_shared_expert")


def with_parameters(shape: Shape, numbers: Numbers, layers: Sequence[Layer]) -> Shape:
    values, hidden = numbers.values, shape.hidden
    experts = numbers.optional(*_EXPERTS) if numbers.optional(*_EXPERTS) > 1 else 0
    active = numbers.optional(*_ACTIVE) if experts else 0
    expert_width = numbers.optional(*_EXPERT_WIDTH) if experts else 0
    shared_width = numbers.optional(*_SHARED_WIDTH) or numbers.optional(*_SHARED_COUNT) * expert_width
    if experts and "intermediate_size_mlp" in values:
        shared_width = expert_width
    elif values.get("enable_moe_block"):
        shared_width = numbers.optional("intermediate_size")
    # Squared ReLU has no gate.
    matrices = 2 if "relu2" in (values.get("mlp_hidden_act"), values.get("hidden_act")) else 3
    # Where some layers are nothing but feed-forward, the others have none.
    apart = any(layer.label in ("mlp", "moe", "-", "E") for layer in layers)
    routed = others = widest = 0
    for index, layer in enumerate(layers):
        others += _mixer(layer, hidden)
        if apart and (layer.caches or layer.state):
            continue
        if experts and (layer.label in ("moe", "E") if apart else _has_experts(numbers, index)):
            routed += matrices * (numbers.optional("moe_latent_size") or hidden) * expert_width * experts
            others += matrices * hidden * shared_width
        else:
            others += matrices * hidden * layer.numbers.optional(*_DENSE_WIDTH)
        widest = max(widest, layer.numbers.optional(*_DENSE_WIDTH), active * expert_width)
    embeddings = shape.vocab * hidden * (1 if shape.tied_embeddings else 2)
    for_each_layer = numbers.optional("vocab_size_per_layer_input") * numbers.optional("hidden_size_per_layer_input")
    total = routed + others + embeddings + for_each_layer * shape.layers
    counted = {
        "feed_forward": widest or None,
        "parameters": total if widest or not shape.caches else None,
        "experts": experts,
        "active_experts": active,
        "expert_parameters": routed,
    }
    return shape.model_copy(update=counted)


def _has_experts(numbers: Numbers, index: int) -> bool:
    values = numbers.values
    if isinstance(kinds := values.get("mlp_layer_types"), list):
        return kinds[index : index + 1] != ["dense"]
    if isinstance(values.get("moe_layer_freq"), list):
        return bool(numbers.each_layer("moe_layer_freq", index + 1, 1)[index])
    if period := numbers.optional("expert_layer_period"):
        return index % period == numbers.optional("expert_layer_offset")
    step = numbers.optional("interleave_moe_layer_step", "decoder_sparse_step") or 1
    first = numbers.optional("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index")
    return index >= first and (index + 1) % step == 0


def _mixer(layer: Layer, hidden: int) -> int:
    """Attention, or what takes its place."""
    numbers, recurrent = layer.numbers, layer.state.parameters if layer.state else 0
    if not layer.caches:
        return recurrent
    heads, cache = heads_of(numbers)[0], layer.caches[0]
    rank = numbers.optional("q_lora_rank")
    if latent := numbers.optional("kv_lora_rank"):
        plain, value = numbers.optional("qk_nope_head_dim"), numbers.optional("v_head_dim")
        queries = heads * (plain + numbers.optional("qk_rope_head_dim"))
        rest = hidden * cache.key_size + heads * (latent * (plain + value) + value * hidden)
    else:
        queries = heads * cache.key_size * (2 if numbers.values.get("attn_output_gate") else 1)
        outputs = numbers.optional("o_lora_rank") * numbers.optional("o_groups") * 2 or heads * cache.value_size
        rest = hidden * (cache.kv_heads * (cache.key_size + cache.value_size) + outputs)
    return recurrent + rest + (rank * (hidden + queries) if rank else hidden * queries)
