import pytest

from inferstack.targets.local.hardware import memory_limits
from inferstack.units import GIB, MIB
from tests.support.planning import GPT_OSS, LLAMA_1B, LLAMA_8B, SMOL, choice_for, plan_for


def test_the_small_model_gets_sixteen_slots_for_free(machine):
    machine.total = 7 * GIB
    plan = choice_for("local", SMOL, maxHourlyUsd=0).plan
    assert (plan.context, plan.concurrency, plan.usd_per_hour) == (4096, 16, 0)


def test_the_default_leaves_half_of_the_cgroups_limit(machine):
    machine.limits = [4 * GIB]
    plan = plan_for("local", LLAMA_1B)
    assert plan.available_bytes == 4 * GIB
    assert 1 < plan.concurrency < 16
    assert plan.needed_bytes <= 2 * GIB


def test_a_model_that_crowds_the_machine_gets_a_warning(machine):
    assert not choice_for("local", LLAMA_8B).warnings
    machine.total = 6 * GIB
    assert "other programs may swap" in choice_for("local", LLAMA_8B).warnings[0]


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/memory.max": "max", "sys/fs/cgroup/a/memory.max": "4096\n"},
        {"proc/self/cgroup": "3:cpu:/\n2:memory:/a", "sys/fs/cgroup/memory/memory.limit_in_bytes": "4096"},
    ],
)
def test_cgroup_limits(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limits(tmp_path) == [4096]


def test_a_cuda_card_is_used_when_the_model_fits_on_it(machine):
    machine.backend, machine.output = "CUDA", "NVIDIA GeForce RTX 3070, 8192\n"
    plan = plan_for("local", LLAMA_1B)
    assert (plan.device, plan.available_bytes, plan.tokens_per_second) == ("gpu", (8192 - 512) * MIB, None)
    assert plan_for("local", GPT_OSS).device == plan_for("local", LLAMA_1B, hardware="cpu").device == "cpu"
    assert plan_for("local", GPT_OSS, engineArgs="--cpu-moe").device == "gpu"
    machine.total = 8 * GIB
    assert "beside the GPU's memory" in plan_for("local", GPT_OSS, hardware="gpu", engineArgs="--cpu-moe").reason


def test_only_visible_cards_count(machine, monkeypatch):
    machine.backend, machine.output = "CUDA", "NVIDIA L40S, 46068\n" * 3
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,2")
    assert plan_for("local", LLAMA_8B).hardware == "2xL40S"


def test_apple_silicon_lends_the_gpu_a_part_of_its_memory(machine):
    machine.backend, machine.output, machine.total = "Metal", "Apple M2 Pro\n", 18 * GIB
    plan = plan_for("local", LLAMA_8B)
    assert (plan.hardware, plan.device, plan.available_bytes) == ("Apple-M2-Pro", "gpu", 12 * GIB)
