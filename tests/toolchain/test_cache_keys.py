"""What is made again, and what is not. Tiny programs stand in for llama.cpp's; CMake and the compiler are real."""

import os
import random
import shutil
import subprocess
import sys
import tarfile

import pytest

from inferstack.contract.launch import model_stamp
from inferstack.settings.parsing import parse_settings
from inferstack.toolchain.commands import unpack
from inferstack.toolchain.convert import converter, converter_python
from inferstack.toolchain.llama_cpp import build as engine_build
from inferstack.toolchain.llama_cpp import host, source
from inferstack.toolchain.llama_cpp.build import compiled_engine
from inferstack_serving.weights import checksums
from tests.support.damage import DAMAGES, cut_short, zeroed

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(tiny C)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_executable(llama-server main.c)
add_executable(llama-quantize main.c)
add_executable(llama-imatrix main.c)
"""
PROGRAM = '#include <stdio.h>\nint main(void) { puts("built with GNU " __VERSION__); }'
READ_BY_THE_CONVERTER = (
    "config.json", "tokenizer_config.json", "tokenizer.json", "tokenizer.model", "merges.txt", "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja", "1_Pooling/config.json", "2_Dense/model.safetensors", "README.md",
)  # fmt: skip


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERSTACK_CACHE_DIR", str(tmp_path / "cache"))
    for name in engine_build._FLAGS:
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "cache"


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Of the source, which is the tiny project."""
    archive, done = tmp_path / "source.tar.gz", []
    with tarfile.open(archive, "w:gz") as contents:
        for name, text in (("CMakeLists.txt", PROJECT), ("main.c", PROGRAM)):
            (tmp_path / name).write_text(text)
            contents.add(tmp_path / name, f"llama_cpp_python-{source.RELEASE}/vendor/llama.cpp/{name}")
    monkeypatch.setattr(source, "_fetch", lambda work: done.append(unpack(archive, work)))
    return done


@pytest.fixture
def script(tmp_path, monkeypatch, downloads):
    """Takes the place of fast_build.cmake."""
    path = tmp_path / "fast_build.cmake"
    path.write_text("# as released\n")
    monkeypatch.setattr(engine_build, "_FAST_BUILD", path)
    return path


def compiles():
    said = []
    programs = compiled_engine(said.append)
    assert b"built with" in subprocess.check_output([programs / "llama-quantize"])
    return any(line.startswith("Compiling") for line in said)


def another_compiler(folder, monkeypatch):
    (folder / "newer").write_text("#!/bin/sh\necho 'c++ 99.1.0'\n")
    (folder / "newer").chmod(0o755)
    monkeypatch.setenv("CXX", str(folder / "newer"))


def test_each_input_of_the_engines_build_has_its_own_folder(script, tmp_path, monkeypatch):
    changes = (
        lambda: None,
        lambda: script.write_text("# changed\n"),
        lambda: another_compiler(tmp_path, monkeypatch),
        lambda: monkeypatch.setenv("CXXFLAGS", "-O1"),
        lambda: monkeypatch.setattr(host, "cpu_flags", lambda: ["sse2"]),
        lambda: monkeypatch.setattr(engine_build, "_SWITCHED_OFF", ()),
    )
    folders = []
    for change in changes:
        change()
        folders.append(engine_build._folder(engine_build._options()))

    assert len(set(folders)) == len(changes)


def test_a_build_is_reused_until_it_is_damaged(script, monkeypatch):
    assert (compiles(), compiles()) == (True, False)
    for damage in DAMAGES:
        damage(compiled_engine(print) / "llama-quantize")
        assert (compiles(), compiles()) == (True, False)
    monkeypatch.setenv("CXX", "no-longer-installed")
    assert not compiles()


@pytest.mark.parametrize("damage", [*DAMAGES, os.unlink])
def test_damaged_source_is_downloaded_again(downloads, damage):
    source.llama_cpp_source(print)
    damage(source.llama_cpp_source(print) / "main.c")

    assert ((source.llama_cpp_source(print) / "main.c").read_text(), len(downloads)) == (PROGRAM, 2)


def test_source_without_checksums_is_downloaded_again(downloads):
    checksums.record_file(source.llama_cpp_source(print).parents[1]).unlink()
    source.llama_cpp_source(print)

    assert len(downloads) == 2


@pytest.fixture
def installs(monkeypatch):
    """Of the converter's environment."""
    done = []

    def install(home):
        shutil.rmtree(home, ignore_errors=True)
        for name in ("bin/python", "lib/torch.py", "lib/__pycache__/torch.pyc"):
            (home / name).parent.mkdir(parents=True)
            (home / name).write_text("#!/bin/sh\nexit 0\n")
        (home / "bin/python").chmod(0o755)
        done.append(home)

    monkeypatch.setattr(converter_python, "_install", install)
    return done


def test_the_converters_environment_follows_its_pins(installs, tmp_path, monkeypatch):
    pythons = [converter_python.converter_python(print) for _ in range(2)]
    monkeypatch.setattr(converter_python, "_TORCH", "99.0")
    pythons.append(converter_python.converter_python(print))
    (tmp_path / "pins").write_text("numpy==99\n")
    monkeypatch.setattr(converter_python, "_PACKAGES", tmp_path / "pins")
    pythons.append(converter_python.converter_python(print))

    assert (len(set(pythons)), len(installs)) == (3, 3)


def test_a_damaged_environment_is_installed_again(installs):
    library = converter_python.converter_python(print).parents[1] / "lib"
    cut_short(library / "__pycache__/torch.pyc")
    converter_python.converter_python(print)
    assert (len(installs), list(library.glob("*/*.pyc"))) == (1, [])

    zeroed(library / "torch.py")
    converter_python.converter_python(print)
    assert len(installs) == 2


@pytest.fixture
def tune(tmp_path):
    folder = tmp_path / "tune"
    for name in ("model.safetensors", *READ_BY_THE_CONVERTER):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("first")
    return folder


@pytest.fixture
def convert(tune, tmp_path, monkeypatch):
    """Returns the result's path, and whether it was made."""
    (tmp_path / "llama-quantize").symlink_to(sys.executable)
    monkeypatch.setattr(converter, "quantizer_for", lambda *_: tmp_path / "llama-quantize")
    monkeypatch.setattr(converter, "_script_for", lambda _: [converter._MODEL_SCRIPT])

    def stand_in(_script, _folder, _quant, _quantizer, work, progress):
        progress("made")
        (work / "small.gguf").write_bytes(random.randbytes(1000))
        return work / "small.gguf"

    def run(quant=None):
        said = []
        return converter.converted_model(tune, quant, said.append, tools=tmp_path), "made" in said

    monkeypatch.setattr(converter, "_convert", stand_in)
    return run


def stamp_of(folder):
    return model_stamp(parse_settings({"target": "local", "model": str(folder)}, "local"))


def edited(path):
    """In place, to the same size, and with its old time."""
    before = path.stat()
    path.write_text("later")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", READ_BY_THE_CONVERTER)
@pytest.mark.parametrize("change", [edited, os.unlink])
def test_a_changed_input_is_noticed_and_converted(tune, convert, name, change):
    stamp, _ = stamp_of(tune), convert()
    change(tune / name)

    assert (stamp_of(tune) != stamp, convert()[1]) == (True, True)


def test_the_weights_the_quantization_and_the_converter_are_inputs_too(tune, convert, monkeypatch):
    results = [convert(), convert("Q8_0")]
    edited(tune / "model.safetensors")
    results.append(convert())
    monkeypatch.setattr(converter_python, "RELEASE", "9.9.9")

    assert len({path for path, _ in (*results, convert())}) == 4


def test_other_files_and_new_times_change_nothing(tune, convert):
    stamp, (result, _) = stamp_of(tune), convert()
    (tune / "checkpoint-500").mkdir()
    for name in ("train.log", "notes.txt", ".tokenizer.json.swp", "checkpoint-500/config.json", "config.json"):
        (tune / name).touch()

    assert (stamp_of(tune), convert()) == (stamp, (result, False))


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_conversion_is_made_again(convert, damage):
    damage(result := convert()[0])

    assert (convert(), convert()) == ((result, True), (result, False))
