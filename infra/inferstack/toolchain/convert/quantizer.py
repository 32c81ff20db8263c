"""Quantizes a GGUF file with llama.cpp's own programs."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from inferstack.core.errors import InferstackError
from inferstack.engines.llama_cpp.mix import MIXES
from inferstack.toolchain.commands import Progress, run
from inferstack.toolchain.llama_cpp.choice import engine_programs
from inferstack_serving.engines.llama_cpp.plugin import kernels_for
from inferstack_serving.engines.threads import compute_threads
from inferstack_serving.weights import checksums

# Model-written: chat, prose, code, sums and seven languages.
_CALIBRATION = Path(__file__).with_name("calibration.txt")


def quantizer_for(quant: str, tools: Path | None, progress: Progress) -> Path:
    """The one in `tools`, if that folder has all that `quant` takes."""
    needed = ["llama-quantize", *(["llama-imatrix"] if quant in MIXES else [])]
    has_all = tools and all(shutil.which(name, path=tools) for name in needed)
    folder = tools if tools and has_all else engine_programs(progress, gpu=False)
    quantizer = folder / "llama-quantize"
    usage = subprocess.run([quantizer, "--help"], capture_output=True, text=True, timeout=60).stdout
    known = re.findall(r"^\s*\d+\s+or\s+(\w+)", usage, re.MULTILINE)
    if known and quant not in (*known, *MIXES):
        raise InferstackError(f"model: {quant} is not a quantization of llama.cpp. Use one of: {', '.join(known)}.")
    return quantizer


def ingredients(quant: str) -> list[object]:
    """What a result depends on, beside the model and the quantization's name."""
    return [*MIXES[quant], checksums.sha256_of(_CALIBRATION)] if quant in MIXES else []


def quantize(quantizer: Path, whole: Path, quant: str, environment: Mapping[str, str]) -> Path:
    """The result lies beside `whole`."""
    small, options = whole.with_name("small.gguf"), list[str | Path]()
    base, exceptions = MIXES.get(quant, (quant, {}))
    if quant in MIXES:
        matrix, finder = whole.with_name("importance.gguf"), str(quantizer.with_name("llama-imatrix"))
        reading = ["--ctx-size", "256", "--threads", str(compute_threads()), "--no-ppl", "--parse-special"]
        files: list[str | Path] = ["--model", whole, "--file", _CALIBRATION, "--output", matrix]
        quick = {**environment, **kernels_for(finder, environment).variables}
        run("Finding the weights that matter", [finder, *files, *reading], quick)
        options += ["--imatrix", matrix]
        options += (word for name, kind in exceptions.items() for word in ("--tensor-type", f"{name}={kind}"))
    run("Quantizing the model", [quantizer, *options, whole, small, base])
    return small
