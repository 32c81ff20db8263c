"""Compiles llama-server and the quantizer for this machine, once."""

import os
import platform
import re
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from inferstack.core.errors import InferstackError
from inferstack.core.paths import cache_dir
from inferstack.toolchain.cache.reuse import key_of, reading, reusable
from inferstack.toolchain.commands import Progress, own_program, run
from inferstack.toolchain.llama_cpp import host
from inferstack.toolchain.llama_cpp.source import RELEASE, llama_cpp_source
from inferstack_serving.engines.threads import usable_cpus
from inferstack_serving.weights import checksums

_PROGRAMS = ("llama-server", "llama-quantize", "llama-imatrix")
_FAST_BUILD = Path(__file__).with_name("fast_build.cmake")
# CMake takes these from the environment.
_COMPILERS = {"CC": "cc", "CXX": "c++"}
_FLAGS = ("CFLAGS", "CXXFLAGS", "LDFLAGS", "CUDAFLAGS", "CUDAARCHS", "CUDAHOSTCXX", "CMAKE_TOOLCHAIN_FILE")
_MEMORY_PER_JOB = 3 * 2**29
_SWITCHED_OFF = (
    "LLAMA_OPENSSL", "LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES", "LLAMA_BUILD_APP",
    "LLAMA_USE_PREBUILT_UI", "LLAMA_ALL_WARNINGS", "LLAMA_SUBPROCESS", "GGML_CCACHE",
)  # fmt: skip
# The plug-in stands between the engine's libraries, which lie beside its programs wherever those are copied to.
_WITH_LIBRARIES = (
    "-DBUILD_SHARED_LIBS=ON", "-DCMAKE_PLATFORM_NO_VERSIONED_SONAME=ON", "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    "-DCMAKE_INSTALL_RPATH=$ORIGIN",
)  # fmt: skip


def compiled_engine(progress: Progress) -> Path:
    """The folder that holds the programs."""
    options = _options()
    folder = _folder(options)
    programs = folder / "bin"
    if reusable(programs, progress):
        return programs
    _require_compilers()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        progress("Waiting for another process that is compiling the engine")
        held = lock.acquire()
    with held:
        if not checksums.is_valid(programs, thorough=False):
            source = llama_cpp_source(progress)
            with reading(source.parents[1]):
                _compile(source, folder, options, progress)
    return programs


def built_engine() -> Path | None:
    """As `compiled_engine`, if that need not compile."""
    programs = _folder(_options()) / "bin"
    return programs if checksums.is_valid(programs, thorough=False) else None


def _folder(options: list[str]) -> Path:
    # Machines that share a home folder must not run each other's instructions.
    machine = f"{RELEASE}-{platform.machine()}-{key_of(options, host.cpu_flags())[:12]}"
    flags = {name: value for name in _FLAGS if (value := os.environ.get(name))}
    stem, compilers = f"{machine}-{key_of(checksums.sha256_of(_FAST_BUILD), flags)[:8]}", _compiler_versions(options)
    own = cache_dir() / "engine" / f"{stem}-{key_of(compilers)[:8]}"
    if not all(compilers):
        # A build outlives the compiler that made it.
        return max((it.parent for it in own.parent.glob(f"{stem}-*/bin")), default=own)
    return own


def _compiler_versions(options: list[str]) -> list[str]:
    """Of C, C++ and, if it is used, CUDA. Empty for one that is missing."""
    commands = [_compiler(variable) for variable in _COMPILERS]
    commands += [[it.partition("=")[2]] for it in options if it.startswith("-DCMAKE_CUDA_COMPILER=")]
    return [" ".join((*it[1:], text)) if (text := host.version_text(*it)) else "" for it in commands]


def _compiler(variable: str) -> list[str]:
    return os.environ.get(variable, "").split() or [_COMPILERS[variable]]


def _options() -> list[str]:
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *(f"-D{name}=OFF" for name in _SWITCHED_OFF)]
    options += _WITH_LIBRARIES if platform.system() == "Linux" else ["-DBUILD_SHARED_LIBS=OFF"]
    if "amx_int8" in host.cpu_flags():
        options.append("-DINFERSTACK_WITHOUT_AMX=ON")
    backend = host.gpu_backend()
    if backend == "CUDA" and (compiler := host.cuda_compiler()):
        return [*options, "-DGGML_CUDA=ON", f"-DCMAKE_CUDA_COMPILER={compiler}"]
    return [*options, f"-DGGML_METAL={'ON' if backend == 'Metal' else 'OFF'}"]


def _require_compilers() -> None:
    if not all(shutil.which(_compiler(variable)[0]) for variable in _COMPILERS):
        install = host.install_hint("build-essential", "gcc-c++", "xcode-select --install")
        raise InferstackError(f"Compiling the engine needs a C++ compiler. Install one with `{install}`.")


def _compile(source: Path, folder: Path, options: list[str], progress: Progress) -> None:
    # An SSH host that downloads its engine does not have this package.
    import psutil

    build, cmake = folder / "build", own_program("cmake")
    # An interrupted build goes on where it stopped, even from another project's environment.
    (build / "CMakeCache.txt").unlink(missing_ok=True)
    tools = (
        "-G",
        "Ninja",
        f"-DCMAKE_MAKE_PROGRAM={own_program('ninja')}",
        f"-DCMAKE_PROJECT_INCLUDE={_FAST_BUILD}",
    )
    progress("Compiling the engine for this machine, once")
    run("Configuring the engine's build", [cmake, "-S", source, "-B", build, *tools, *options])

    def report(line: str) -> None:
        if step := re.match(r"\[(\d+)/(\d+)\]", line):
            progress(f"Compiling the engine: {int(step[1]) * 20 // int(step[2]) * 5}%")

    jobs = max(1, min(usable_cpus(), psutil.virtual_memory().available // _MEMORY_PER_JOB))
    command = [cmake, "--build", str(build), "--parallel", str(jobs), "--target", *_PROGRAMS]
    run("Compiling the engine", command, {**os.environ, "NINJA_STATUS": "[%f/%t] "}, report)
    shutil.rmtree(folder / "bin", ignore_errors=True)
    (build / "bin").rename(folder / "bin")
    checksums.record(folder / "bin")
    shutil.rmtree(build)
