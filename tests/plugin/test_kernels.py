"""Each kernel against plain numpy, inside the stock engine's ggml. tests/plugin/trials.py draws the cases."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from inferstack_serving.engines.llama_cpp import plugin

ROOT = Path(__file__).parents[2]
BUILD = runpy.run_path(str(ROOT / "scripts/build_plugin.py"))
# By the start of a trial's name. The dense products and a prompt's attention have the digits of 16-bit integers.
BOUNDS = {
    "matmul": 1e-5, "experts": 1e-5, "rows": 0, "dense": 1e-4, "norm": 5e-6, "gelu": 2e-6, "attention reply": 1e-5,
    "attention prompt": 6e-3,
}  # fmt: skip


def assert_within_bounds(engine, seeds, variables):
    command = [sys.executable, "-m", "tests.plugin.trials", engine, str(seeds)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "GOMP_SPINCOUNT": "300", **variables}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr[-4000:]
    worst = json.loads(done.stdout)
    kinds = {name: next(it for it in BOUNDS if name.startswith(it)) for name in worst}
    assert set(kinds.values()) == set(BOUNDS)
    assert {name: error for name, error in worst.items() if not error <= BOUNDS[kinds[name]]} == {}


@pytest.mark.parametrize("variant", plugin.usable_variants())
def test_each_kernel_runs_and_is_within_its_bound(llama_server, variant):
    assert_within_bounds(llama_server.parent, 24, plugin.preloading(variant, {}))


def test_they_are_clean_under_the_sanitizers(llama_server, tmp_path):
    library, variant = tmp_path / "checked.so", plugin.usable_variants()[0]
    checks = ("-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    command = ["g++", "-shared", *checks, *BUILD["options"](variant), ROOT / "plugin/kernels.cpp", "-o", library]
    subprocess.run(command, check=True)
    runtime = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()

    assert_within_bounds(
        llama_server.parent, 8, {"LD_PRELOAD": f"{runtime}:{library}", "ASAN_OPTIONS": "detect_leaks=0"}
    )


@pytest.mark.slow
def test_the_shipped_libraries_are_what_the_source_compiles_to(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/build_plugin.py", tmp_path], check=True)

    shipped, built = ({it.name: it.read_bytes() for it in folder.iterdir()} for folder in (plugin.FOLDER, tmp_path))
    stale = [name for name in {*shipped, *built} if shipped.get(name) != built.get(name)]
    assert (len(built), stale) == (len(plugin.VARIANTS), []), "Run `make plugin`."
