"""Which llama-server runs on this machine."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from inferstack.engines.llama_cpp.arguments import REQUIRED_FLAGS
from inferstack.errors import Problem, SettingsError
from inferstack.toolchain import host
from inferstack.toolchain.commands import Progress
from inferstack.toolchain.engine_build import built_engine, compiled_engine


def choose_server(forced: str | None, progress: Progress) -> Path:
    """The one that the user forces, else a good one on PATH, else our own build."""
    if forced:
        if not (Path(forced).is_file() and os.access(forced, os.X_OK)):
            way_out = "Name a llama-server file, or remove the setting to have one compiled"
            raise SettingsError([Problem("local.serverPath", forced, "is not a program", way_out)])
        return Path(forced)
    if found := shutil.which("llama-server"):
        flaw = flaw_of(Path(found))
        if flaw is None:
            return Path(found).absolute()
        progress(f"Not using {found}: it {flaw}. Set local.serverPath to use it anyway.")
    return compiled_engine(progress) / "llama-server"


def server_at_hand(forced: str | None) -> Path | None:
    """As `choose_server`, but None where that would compile."""
    if forced:
        return Path(forced)
    if (found := shutil.which("llama-server")) and flaw_of(Path(found)) is None:
        return Path(found).absolute()
    programs = built_engine()
    return programs and programs / "llama-server"


def flaw_of(server: Path) -> str | None:
    usage = set(re.findall(r"[\w-]+", _output(server, "--help")))
    if missing := [flag for flag in REQUIRED_FLAGS if flag not in usage]:
        return f"is too old to know {missing[0]}"
    if lacking := host.vector_extensions() - _extensions_of(server):
        return f"was built without {', '.join(sorted(lacking))}, which this CPU has"
    backend = host.gpu_backend()
    can_do_better = backend == "Metal" or (backend == "CUDA" and host.cuda_compiler())
    return "cannot use this machine's GPU" if can_do_better and not sees_gpu(server) else None


def sees_gpu(server: Path) -> bool:
    devices = _output(server, "--list-devices").partition("Available devices:")[2]
    return re.search(r"^\s*(?!BLAS)\w+: ", devices, re.MULTILINE) is not None


def _extensions_of(server: Path) -> set[str]:
    # The engine tells what it was built with only while it starts. This start ends at the missing model.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        log = _output(server, "--verbose", "--model", f"{folder}/none.gguf", "--host", f"{folder}/probe.sock")
    return set(re.findall(r"(\w+) = 1\b", "".join(re.findall("system_info:.*", log))))


def _output(server: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [server, *arguments], capture_output=True, text=True, errors="replace", timeout=60, input=""
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr
