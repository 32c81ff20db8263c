import io
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferstack.models import config_shape, gguf_shape, packing
from inferstack.models.gguf_header import read_header
from inferstack.models.shape_parts import Unsizable
from tests.support.gguf_files import LLAMA_1B, LLAMA_8B_CONFIG, model_header

LINEAR = {
    "linear_key_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
    "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4,
}  # fmt: skip
SSM = {"ssm.inner_size": 4096, "ssm.state_size": 128, "ssm.conv_kernel": 4, "ssm.group_count": 16}


def from_config(**changes):
    return config_shape.shape_of({**LLAMA_8B_CONFIG, **changes})


def from_gguf(family, changes):
    return gguf_shape.shape_of(read_header(io.BytesIO(model_header(family, {**LLAMA_1B, **changes})), "m", None))


def caches(shape):
    return [(it.layers, it.kv_heads, it.key_size, it.value_size, it.window) for it in shape.caches]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [(32, 8, 128, 128, None)]),
        ({"num_key_value_heads": None}, [(32, 32, 128, 128, None)]),
        ({"model_type": None}, [(32, 8, 128, 128, None)]),
        ({"model_type": "qwen3", "head_dim": 256}, [(32, 8, 256, 256, None)]),
        ({"model_type": "qwen2", "sliding_window": 4096}, [(32, 8, 128, 128, None)]),
        ({"model_type": "gpt_oss", "sliding_window": 128}, [(16, 8, 128, 128, 128), (16, 8, 128, 128, None)]),
        ({"model_type": "deepseek_v3", "kv_lora_rank": 512, "qk_rope_head_dim": 64}, [(32, 1, 576, 0, None)]),
        ({"model_type": "qwen3_next", **LINEAR}, [(8, 8, 128, 128, None)]),
        ({"model_type": "something_new"}, [(32, 8, 128, 128, None)]),
        ({"num_key_value_heads": None, "multi_query": True}, [(32, 1, 128, 128, None)]),
        ({"hybrid_override_pattern": "M-M*" * 8, "ssm_state_size": 128}, [(8, 8, 128, 128, None)]),
        ({"attn_layer_period": 8, "attn_layer_offset": 4, "mamba_d_state": 16}, [(4, 8, 128, 128, None)]),
        ({"full_attn_idxs": [2, 5], "conv_L_cache": 3}, [(2, 8, 128, 128, None)]),
        ({"mamba_d_state": 256}, [(32, 8, 128, 128, None)]),
        ({"state_size": 16, "num_attention_heads": None}, []),
        ({"total_ut_steps": 4}, [(128, 8, 128, 128, None)]),
        (
            {
                "linear_attn_config": {"full_attn_layers": [4, 32], "num_heads": 32, "head_dim": 128},
                "kv_lora_rank": 512,
            },
            [(2, 1, 512, 0, None)],
        ),
        (
            {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128},
            [(32, 1, 576, 0, None), (32, 1, 128, 0, None)],
        ),
        (
            {
                "hybrid_layer_pattern": [0, 1] * 16,
                "sliding_window": 128,
                "swa_num_key_value_heads": 4,
                "v_head_dim": 64,
            },
            [(16, 8, 128, 64, None), (16, 4, 128, 64, 128)],
        ),
        ({"sliding_window_pattern": "LLLG", "sliding_window": 64}, [(24, 8, 128, 128, 64), (8, 8, 128, 128, None)]),
        ({"per_layer_config": {"00": {"head_dim": 512}}}, [(1, 8, 512, 512, None), (31, 8, 128, 128, None)]),
        (
            {"block_configs": [{"attention": {"n_heads_in_group": 8}}, {"attention": {"no_op": True}}] * 16},
            [(16, 4, 128, 128, None)],
        ),
        (
            {
                "model_type": "olmo3",
                "sliding_window": 64,
                "layer_types": ["full_attention"] + ["sliding_attention"] * 31,
            },
            [(1, 8, 128, 128, None), (31, 8, 128, 128, 64)],
        ),
    ],
)
def test_caches_in_a_config(changes, expected):
    assert caches(from_config(**changes)) == expected


@pytest.mark.parametrize(
    ("family", "changes", "expected"),
    [
        ("llama", {}, [(16, 8, 64, 64, None)]),
        ("phi3", {"attention.sliding_window": 2047}, [(16, 8, 64, 64, None)]),
        ("qwen3", {"attention.key_length": 128, "attention.value_length": 128}, [(16, 8, 128, 128, None)]),
        ("gemma3", {"attention.sliding_window": 512}, [(14, 8, 64, 64, 512), (2, 8, 64, 64, None)]),
        ("lfm2", {"attention.head_count_kv": [0, 0, 8, 0] * 4, "shortconv.l_cache": 3}, [(4, 8, 64, 64, None)]),
        ("something-new", {}, [(16, 8, 64, 64, None)]),
        ("mamba2", {**SSM, "attention.head_count": 0}, []),
        ("falcon-h1", SSM, [(16, 8, 64, 64, None)]),
        ("laguna", {"attention.sliding_window": 512}, [(4, 8, 64, 64, None), (12, 8, 64, 64, 512)]),
        ("glm-dsa", {"attention.indexer.key_length": 128}, [(16, 8, 64, 64, None), (16, 1, 128, 0, None)]),
        (
            "deepseek4",
            {"attention.compress_ratios": [0, 4] * 8, "attention.sliding_window": 128},
            [(16, 1, 64, 0, 128), (8, 1, 16, 0, None)],
        ),
        ("qwen35", SSM, [(4, 8, 64, 64, None)]),
        ("glm4moe", {"nextn_predict_layers": 1}, [(15, 8, 64, 64, None)]),
        (
            "deepseek2",
            {"attention.head_count_kv": 1, "attention.key_length": 576, "attention.key_length_mla": 192},
            [(16, 1, 576, 0, None)],
        ),
        (
            "gemma4",
            {
                "attention.sliding_window": 512,
                "attention.sliding_window_pattern": [True, False] * 8,
                "attention.shared_kv_layers": 4,
                "attention.key_length_swa": 32,
                "attention.value_length_swa": 32,
            },
            [(6, 8, 32, 32, 512), (6, 8, 64, 64, None)],
        ),
    ],
)
def test_caches_in_a_gguf_header(family, changes, expected):
    assert caches(from_gguf(family, changes)) == expected


def test_both_formats_agree_on_a_hybrid_models_state():
    config = from_config(model_type="qwen3_next", num_hidden_layers=16, **LINEAR)
    assert config.state_bytes == from_gguf("qwen3next", SSM).state_bytes == 12 * 4 * (4096 * 128 + 3 * 8192)


def test_both_formats_count_only_the_recurrent_layers_states():
    fields = {"ssm_state_size": 128, "mamba_num_heads": 64, "mamba_head_dim": 64, "n_groups": 16}
    config = from_config(num_hidden_layers=16, hybrid_override_pattern="M-M*" * 4, **fields)
    kinds = {"attention.head_count_kv": [0, 0, 0, 8] * 4, "feed_forward_length": [0, 8192, 0, 0] * 4}
    assert config.state_bytes == from_gguf("nemotron_h", SSM | kinds).state_bytes == 8 * 4 * (4096 * 128 + 3 * 8192)


def test_a_nested_text_config_gets_its_familys_defaults():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": 34, "sliding_window": 1024}
    shape = config_shape.shape_of({"model_type": "gemma3", "text_config": text})
    assert caches(shape) == [(29, 4, 256, 256, 1024), (5, 4, 256, 256, None)]


def test_parameters_are_counted():
    assert from_config().parameters == pytest.approx(8_030_261_248, rel=0.001)
    mixtral = from_config(model_type="mixtral", vocab_size=32000, num_local_experts=8, num_experts_per_tok=2)
    assert mixtral.parameters == pytest.approx(46.7e9, rel=0.001)


def test_only_yarn_stretches_the_context():
    assert from_config(rope_scaling={"rope_type": "llama3", "factor": 8.0}).max_context == 131072
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    assert from_config(max_position_embeddings=32768, rope_scaling=yarn).max_context == 131072


@pytest.mark.parametrize(
    "changes",
    [
        {"mamba_novel_size": 4},
        {"is_encoder_decoder": True},
        {"layer_types": ["novel_attention"] * 32},
        {"layer_types": ["linear_attention", "full_attention"] * 16},
        {"num_hidden_layers": 10**9},
        {"num_attention_heads": 0},
        {"hidden_size": "big"},
        {"head_dim": -1},
        {"vocab_size": float("nan")},
    ],
)
def test_what_cannot_be_sized_is_not_guessed(changes):
    with pytest.raises(Unsizable):
        from_config(**changes)


@pytest.mark.parametrize(
    ("scheme", "name"),
    [
        (None, "bf16"),
        ({"quant_method": "awq", "bits": 4}, "awq"),
        ({"config_groups": {"g": {"weights": {"num_bits": 4, "type": "int"}, "input_activations": None}}}, "w4a16"),
        ({"config_groups": {"g": {"weights": {"num_bits": 8, "type": "float"}}}}, "fp8"),
    ],
)
def test_quantization(scheme, name):
    assert packing.quantization_of({**LLAMA_8B_CONFIG, "quantization_config": scheme}) == name


KEYS = [*LLAMA_8B_CONFIG, "text_config", "layer_types", "rope_scaling", "quantization_config", "num_kv_shared_layers"]
KEYS += ["quantization", "block_configs", "per_layer_config", "compress_ratios", "state_size", "moe_layer_freq"]
KEYS += ["sliding_window_pattern", "hybrid_override_pattern", "mlp_hidden_act", "sparse_attention_config"]
SCALARS = st.none() | st.integers() | st.floats() | st.text(max_size=4)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(KEYS), SCALARS | st.lists(SCALARS) | st.dictionaries(st.text(), SCALARS)))
def test_any_config_gives_a_shape_or_is_unknown(changes):
    config = {**LLAMA_8B_CONFIG, **changes}
    assert (packing.quantization_of(config) or "").isprintable()
    with suppress(Unsizable):
        assert not config_shape.shape_of(config).is_encoder
