"""Turns a safetensors folder into a quantized GGUF file with llama.cpp's own tools, once."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from inferstack.errors import InferstackError
from inferstack.paths import cache_dir
from inferstack.toolchain.commands import Progress, run
from inferstack.toolchain.conversion_inputs import former_conversion, model_key
from inferstack.toolchain.converter_python import converter_python, recipe
from inferstack.toolchain.engine_build import compiled_engine
from inferstack.toolchain.reuse import key_of, reading, reusable
from inferstack.toolchain.source import llama_cpp_source
from inferstack_serving import seals

DEFAULT_QUANT = "Q4_K_M"
_UNQUANTIZED = ("F32", "F16", "BF16")


def converted_model(folder: Path, quant: str | None, progress: Progress, tools: Path | None = None) -> Path:
    """`tools` is a folder that may hold a `llama-quantize`, which spares the engine's build."""
    quant = quant or DEFAULT_QUANT
    with reading(folder):
        key = key_of(model_key(folder), recipe())[:16]
        result = former_conversion(folder, quant) or cache_dir() / "converted" / f"{key}-{quant}.gguf"
        if not reusable(result, progress):
            _make(result, folder, quant, tools, progress)
    return result


def _make(result: Path, folder: Path, quant: str, tools: Path | None, progress: Progress) -> None:
    beside = shutil.which("llama-quantize", path=tools) if tools else None
    quantizer = Path(beside) if beside else compiled_engine(progress) / "llama-quantize"
    _require_known(quant, quantizer)
    result.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{result}.lock"), reading(quantizer.parent):
        if not seals.is_sound(result, thorough=False):
            result.unlink(missing_ok=True)
            # A fixed name: what a killed conversion left is removed by the next one.
            work = result.with_suffix(".work")
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            try:
                _convert(folder, quant, quantizer, work, progress).replace(result)
            finally:
                shutil.rmtree(work)
            seals.seal(result, origin=str(folder).removeprefix(f"{cache_dir() / 'models'}/"))


def _require_known(quant: str, quantizer: Path) -> None:
    usage = subprocess.run([quantizer, "--help"], capture_output=True, text=True, timeout=60).stdout
    known = re.findall(r"^\s*\d+\s+or\s+(\w+)", usage, re.MULTILINE)
    if known and quant not in known:
        raise InferstackError(f"model: {quant} is not a quantization of llama.cpp. Use one of: {', '.join(known)}.")


def _convert(folder: Path, quant: str, quantizer: Path, work: Path, progress: Progress) -> Path:
    source, python = llama_cpp_source(progress), converter_python(progress)
    whole, small = work / "whole.gguf", work / "small.gguf"
    precision = quant.lower() if quant in _UNQUANTIZED else "auto"
    progress(f"Converting the model to GGUF {quant}, once")
    command = [python, source / "convert_hf_to_gguf.py", folder, "--outtype", precision, "--outfile", whole]
    with reading(source.parents[1]), reading(python.parents[1]):
        run("Converting the model", list(map(str, command)), _converter_environment(work))
    if quant in _UNQUANTIZED:
        return whole
    run("Quantizing the model", [quantizer, whole, small, quant])
    return small


def _converter_environment(work: Path) -> dict[str, str]:
    # The converter reads a stranger's files, so it gets no credentials and no hub.
    kept = {name: os.environ[name] for name in ("PATH", "LANG", "TMPDIR") if name in os.environ}
    return {**kept, "HOME": str(work), "HF_HUB_OFFLINE": "1"}
