import pytest

from inferstack.engines.run import sole_run
from inferstack.engines.vllm.arguments import environment, server_arguments
from tests.support.rented.stack import facts_of, plan_of, spec_of


def arguments(repo="org/model", architecture=None, engine_args=(), **plan):
    spec = spec_of(target="cudo", engineArgs=list(engine_args))
    facts = facts_of("vllm", repo=repo, architecture=architecture)
    return server_arguments(sole_run(spec, facts, plan_of(spec, **plan)))


def value_of(flag, words):
    return words[words.index(flag) + 1] if flag in words else None


@pytest.mark.parametrize(
    ("repo", "architecture", "reasoning", "tools"),
    [
        ("RedHatAI/DeepSeek-R1-Distill-Qwen-14B-quantized.w4a16", "Qwen2ForCausalLM", "deepseek_r1", None),
        ("RedHatAI/DeepSeek-R1-Distill-Llama-70B-quantized.w4a16", "LlamaForCausalLM", "deepseek_r1", None),
        ("RedHatAI/Llama-3.3-70B-Instruct-FP8-dynamic", "LlamaForCausalLM", None, "llama3_json"),
        ("RedHatAI/Meta-Llama-3.1-405B-Instruct-quantized.w4a16", None, None, "llama3_json"),
        ("meta-llama/Llama-3.1-8B", "LlamaForCausalLM", None, None),
        ("Qwen/Qwen3-0.6B", "Qwen3ForCausalLM", "qwen3", "hermes"),
        ("org/fine-tune", "Qwen3ForCausalLM", "qwen3", "hermes"),
        ("Qwen/Qwen3-4B-Instruct-2507", "Qwen3ForCausalLM", None, "hermes"),
        ("Qwen/Qwen3-Coder-30B-A3B-Instruct", "Qwen3MoeForCausalLM", None, "qwen3_xml"),
        ("openai/gpt-oss-20b", "GptOssForCausalLM", "openai_gptoss", "openai"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "LlamaForCausalLM", None, None),
    ],
)
def test_each_family_gets_its_parsers(repo, architecture, reasoning, tools):
    words = arguments(repo, architecture)
    assert (value_of("--reasoning-parser", words), value_of("--tool-call-parser", words)) == (reasoning, tools)
    assert ("--enable-auto-tool-choice" in words) == bool(tools)


def test_the_plan_sizes_a_gpu_engine():
    assert " ".join(arguments(pipeline_parallel=3, gpu_memory_utilization=0.92)) == (
        "--max-model-len 1024 --max-num-seqs 2 --tensor-parallel-size 1 --pipeline-parallel-size 3 "
        "--gpu-memory-utilization 0.92"
    )


def test_an_npu_gets_no_parallel_size():
    assert "--tensor-parallel-size" not in arguments(device="npu", tensor_parallel=8)


def test_the_users_option_replaces_ours():
    given = ["-tp", "2", "--reasoning_parser=mine", "--no-enable-auto-tool-choice"]
    words = arguments("Qwen/Qwen3-8B", engine_args=given)
    assert words == ["--max-model-len", "1024", "--max-num-seqs", "2", "--tool-call-parser", "hermes", *given]


def test_a_cpu_engine_keeps_to_its_quota():
    spec = spec_of(target="cudo", engineEnv={"VLLM_NO_USAGE_STATS": "0"})
    plan = plan_of(spec, device="cpu", cpus=2.5, kv_cache_bytes=4 * 2**30)
    assert environment(sole_run(spec, facts_of("vllm"), plan)) == {
        "VLLM_NO_USAGE_STATS": "0",
        "VLLM_CPU_KVCACHE_SPACE": "4",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": "2",
    }
