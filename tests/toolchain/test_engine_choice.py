import os

import pytest

from inferstack.errors import InferstackError
from inferstack.toolchain import engine_build, engine_choice, host
from inferstack.toolchain.commands import run
from inferstack.toolchain.engine_choice import choose_server


@pytest.fixture
def on_path(tmp_path, monkeypatch, llama_server):
    """Puts the real engine on PATH, with its output passed through a sed script."""

    def install(edit=""):
        program = tmp_path / "llama-server"
        program.write_text(f'#!/bin/sh\n"{llama_server}" "$@" 2>&1 | sed -e "{edit}"\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        return program

    return install


def test_a_good_server_on_path_is_used(on_path):
    assert on_path() == choose_server(None, print)


@pytest.mark.parametrize(
    ("edit", "words"), [("s/--cache-ram//", "too old"), ("s/CPU : .*/CPU : SSE3 = 1/", "built without")]
)
def test_a_poor_one_is_passed_over_unless_forced(on_path, llama_server, edit, words):
    poor, said = on_path(edit), []

    assert choose_server(None, said.append) == llama_server
    assert words in said[0]
    assert choose_server(str(poor), said.append) == poor


def test_a_forced_server_must_exist(tmp_path):
    with pytest.raises(InferstackError, match=r"local\.serverPath: .* is not a program"):
        choose_server(str(tmp_path), print)


def test_a_missing_compiler_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERSTACK_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")

    with pytest.raises(InferstackError, match=r"needs a C\+\+ compiler\. Install one with `"):
        engine_build.compiled_engine(print)


def test_a_gpu_with_its_toolkit_is_compiled_for(monkeypatch):
    monkeypatch.setattr(host, "gpu_backend", lambda: "CUDA")
    monkeypatch.setattr(host, "cuda_compiler", lambda: "/opt/nvcc")

    assert {"-DGGML_CUDA=ON", "-DCMAKE_CUDA_COMPILER=/opt/nvcc"} <= set(engine_build._options())


def test_a_processor_with_amx_gets_a_build_without_it(monkeypatch, llama_server):
    assert "AMX_INT8" not in engine_choice._extensions_of(llama_server)
    for flags, left_out in ((["avx2"], False), (["amx_int8", "avx2"], True)):
        monkeypatch.setattr(host, "cpu_flags", flags.copy)
        assert ("-DINFERSTACK_WITHOUT_AMX=ON" in engine_build._options()) == left_out


def test_a_failed_step_shows_its_last_lines():
    with pytest.raises(InferstackError, match=r"(?s)Counting failed with status 3.*  100$"):
        run("Counting", ["sh", "-c", "seq 100; exit 3"])
