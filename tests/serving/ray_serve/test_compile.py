import json

import pytest

from inferstack.targets.rbln.ray_service import serve_arguments
from inferstack.targets.rbln.workload import Image
from inferstack_serving.ray_serve import compilation
from tests.support.hub import Hub, Padded
from tests.support.rbln_compiler import SDK, run_compile_job
from tests.support.vllm_stacks import rbln_job, rbln_workload

TOKEN = "hf_token_of_the_tests"
REBEL = {"STAND_IN_CHIP": "RBLN-CR03"}


@pytest.fixture
def hub():
    names = ("config.json", "model.safetensors", "tokenizer.json", "original/model.safetensors", "pytorch_model.bin")
    with Hub() as running:
        running.model = f"org/model@{running.add('org/model', {name: name for name in names}, gated=TOKEN)}"
        yield running


@pytest.fixture
def compile_with(tmp_path, hub):
    def run(settings=None, **environment):
        job = rbln_job(rbln_workload({"model": hub.model, **(settings or {})}), Image("example.com/serving:1"), None)
        return run_compile_job(job, tmp_path / "volume", hub, **{"HF_TOKEN": TOKEN, **environment})

    return run


def results(tmp_path):
    return sorted((tmp_path / "volume" / "compiled").iterdir())


@pytest.mark.parametrize(
    ("hardware", "chip", "devices", "partition"), [("REBEL", "RBLN-CR03", 1, 8192), ("8xATOM", "RBLN-CA22", 8, 16384)]
)
def test_the_compiler_gets_the_tutorials_parameters(compile_with, tmp_path, hub, hardware, chip, devices, partition):
    assert compile_with({"hardware": hardware}, STAND_IN_CHIP=chip).returncode == 0
    (result,) = results(tmp_path)
    assert json.loads((result / "rbln_config.json").read_text()).items() >= {
        "batch_size": 1, "max_seq_len": 131072, "num_devices": devices, "kvcache_partition_len": partition,
        "npu": chip, "create_runtimes": False,
    }.items()  # fmt: skip
    assert (result / "tokenizer.json").read_text() == "tokenizer.json"
    assert not [request for request in hub.requests if "original/" in request.path or ".bin" in request.path]
    assert not (tmp_path / "volume" / "work").exists()
    key = serve_arguments(rbln_workload({"hardware": hardware, "model": hub.model})).compiled
    assert result == compilation.compiled_folder(tmp_path / "volume", key)


def test_it_compiles_once_for_each_sdk(compile_with, tmp_path):
    compile_with(**REBEL)
    again = compile_with(STAND_IN_FAULT="killed")
    assert (again.returncode, "compiled already" in again.stderr) == (0, True)
    record = tmp_path / "newer" / "rebel_compiler-0.12.1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: rebel-compiler\nVersion: 0.12.1\n")
    assert compile_with(PYTHONPATH=f"{SDK}:{record.parent}").returncode == 0
    assert [path.name.rpartition("-")[2] for path in results(tmp_path)] == ["0.12.1", "none"]


@pytest.mark.parametrize("fault", ["killed", "empty"])
def test_a_half_written_result_never_gets_its_name(compile_with, tmp_path, fault):
    assert compile_with(STAND_IN_FAULT=fault, **REBEL).returncode != 0
    assert results(tmp_path) == []
    assert compile_with(**REBEL).returncode == 0
    assert (results(tmp_path)[0] / "prefill.rbln").exists()


def test_damaged_weights_are_not_compiled(compile_with, tmp_path, hub):
    hub.damage()
    assert "checksum is wrong" in compile_with(**REBEL).stderr
    assert results(tmp_path) == []


def test_a_volume_that_is_too_small_names_its_setting(compile_with, hub):
    hub.model = f"org/huge@{hub.add('org/huge', {'model.safetensors': Padded(b'', 10**18)})}"
    assert "Raise rbln.volumeGb" in compile_with(**REBEL).stderr


def test_a_later_compilation_needs_no_npu(compile_with, tmp_path):
    assert "Set rbln.chip" in compile_with().stderr
    compile_with(**REBEL)
    assert compile_with({"context": 32768}).returncode == 0
    assert [json.loads((path / "rbln_config.json").read_text())["npu"] for path in results(tmp_path)] == [
        "RBLN-CR03"
    ] * 2


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"STAND_IN_CHIP": "RBLN-CA22"}, "the plan is for RBLN-CR"),
        ({"PYTHONPATH": ""}, "lacks the RBLN SDK"),
        ({**REBEL, "HF_TOKEN": "hf_other"}, "is gated"),
    ],
)
def test_a_wrong_npu_image_or_token_is_named(compile_with, environment, cause):
    done = compile_with(**environment)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (1, True, False)
