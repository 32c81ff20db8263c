"""What this machine offers an engine and its compiler."""

import os
import platform
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from inferstack.toolchain.llama_cpp.nvidia_smi import QUERIES, Card, cards_in, mig_instances, visible
from inferstack.toolchain.llama_cpp.release_builds import HostFacts, numbers_in
from inferstack_serving.engines.llama_cpp.plugin import linux_cpu_flags


@cache
def facts() -> HostFacts:
    """Kept for the process, since nvidia-smi can take seconds. For the memory that is in use just now, call `cards`."""
    if sys.platform == "darwin":
        # A Python that was built for an old macOS is told 10.16 by the system's own files.
        return HostFacts("Darwin", platform.machine(), output("sw_vers", "-productVersion").strip())
    library, version = platform.libc_ver()
    return HostFacts(platform.system(), platform.machine(), version if library == "glibc" else "", cards(), _glibcxx())


def cards() -> tuple[Card, ...]:
    """Those that an engine would open."""
    found: list[Card] = next(filter(None, (cards_in(output("nvidia-smi", *query)) for query in QUERIES)), [])
    instances = mig_instances(output("nvidia-smi", "--list-gpus")) if any(it.mig for it in found) else {}
    return visible(found, instances, os.environ.get("CUDA_VISIBLE_DEVICES"))


def libraries_stamp() -> int | None:
    """Changes when a library or a driver is installed."""
    with suppress(OSError):
        return Path("/etc/ld.so.cache").stat().st_mtime_ns
    return None


def _glibcxx() -> str:
    """Of the libstdc++ that a program would load, which need not be this Python's."""
    first = [f"{it}/libstdc++.so.6" for it in os.environ.get("LD_LIBRARY_PATH", "").split(":") if it]
    system = re.findall(r"libstdc\+\+\.so\.6 \(libc6,\w*-?64.*=> (.*)", output("/sbin/ldconfig", "--print-cache"))
    for file in (*first, *system):
        with suppress(OSError):
            found = re.findall(rb"GLIBCXX_(3\.4\.\d+)\0", Path(file).read_bytes())
            return max((it.decode() for it in found), key=numbers_in, default="")
    return ""


def cpu_name() -> str:
    if sys.platform == "darwin":
        return output("sysctl", "-n", "machdep.cpu.brand_string").strip()
    name = re.search(r"^(?:model name|CPU part)\s*:(.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1].strip() if name else platform.machine()


def cpu_flags() -> list[str]:
    """Everything that `-march=native` may rely on."""
    if sys.platform == "darwin":
        return output("sysctl", "-n", "machdep.cpu.brand_string").split()
    return linux_cpu_flags()


def gpu_backend() -> Literal["Metal", "CUDA"] | None:
    here = facts()
    if here.system == "Darwin":
        return "Metal" if here.processor == "arm64" else None
    return "CUDA" if here.cards else None


def cuda_compiler() -> str | None:
    return shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def version_text(*command: str) -> str:
    """Empty for a program that is missing or does not run."""
    try:
        done = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout + done.stderr


def install_hint(debian: str, fedora: str, mac: str) -> str:
    if sys.platform == "darwin":
        return mac
    return f"sudo dnf install {fedora}" if shutil.which("dnf") else f"sudo apt-get install {debian}"


def output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
