"""llama.cpp, built and packed as the `ubuntu-cpu` job of its release.yml does.

To keep the build short, it has one CPU variant, the one that upstream's archive would load on this processor, and only
the programs that we run. `python -m tests.support.stock_engine` builds it.
"""

import os
import platform
import shutil
import tarfile
from pathlib import Path

from filelock import FileLock

from inferstack.core.paths import cache_dir
from inferstack.engines.llama_cpp.release import TAG
from inferstack.toolchain import llama_cpp
from inferstack.toolchain.cache.reuse import key_of
from inferstack.toolchain.commands import own_program, run
from inferstack.toolchain.llama_cpp.host import cpu_flags
from inferstack.toolchain.llama_cpp.source import RELEASE, llama_cpp_source

_PROGRAMS = ("llama-server", "llama-quantize", "llama-imatrix")
_AS_UPSTREAM = (
    "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_INSTALL_RPATH=$ORIGIN", "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    "-DGGML_BACKEND_DL=ON", "-DGGML_NATIVE=OFF", "-DLLAMA_BUILD_EXAMPLES=OFF", "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_TOOLS=ON", "-DLLAMA_BUILD_SERVER=ON", "-DGGML_RPC=ON",
    # Upstream counts its commits, which a source package does not hold.
    f"-DLLAMA_BUILD_NUMBER={TAG[1:]}",
)  # fmt: skip
_SHORTCUTS = ("-DLLAMA_USE_PREBUILT_UI=OFF", "-DLLAMA_ALL_WARNINGS=OFF", "-DGGML_CCACHE=OFF")
# As in ggml/src/CMakeLists.txt, the best first: what each needs beyond AVX2.
_X86_VARIANTS = {
    "zen4": ("AVX512", "AVX512_VBMI", "AVX512_VNNI", "AVX512_BF16"),
    "icelake": ("AVX512", "AVX512_VBMI", "AVX512_VNNI"),
    "cascadelake": ("AVX512", "AVX512_VNNI"),
    "skylakex": ("AVX512",),
    "haswell": (),
}
_CPU_FLAGS = {"AVX512": "avx512bw", "AVX512_VBMI": "avx512vbmi"}


def stock_engine():
    """The folder with the programs and their libraries. Read it, never change it."""
    variant, features = _variant()
    options = [*_AS_UPSTREAM, *_SHORTCUTS, *(f"-DGGML_{it}=ON" for it in features)]
    folder = cache_dir() / "lab" / f"llama.cpp-{variant}-{key_of(RELEASE, options)[:12]}" / f"llama-{TAG}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name("lock")):
        if not folder.exists():
            _compile(options, variant, folder)
    return folder


def release_archive():
    """One folder, named after the tag."""
    folder = stock_engine()
    archive = folder.with_name(f"{folder.name}-bin-ubuntu-{'x64' if _is_x86() else 'arm64'}.tar.gz")
    with FileLock(folder.with_name("lock")):
        if not archive.exists():
            with tarfile.open(f"{archive}.partial", "w:gz", compresslevel=1) as packed:
                packed.add(folder, folder.name)
            Path(f"{archive}.partial").rename(archive)
    return archive


def _is_x86():
    return platform.machine() == "x86_64"


def _variant():
    if not _is_x86():
        return "armv8.0_1", []
    flags = cpu_flags()
    return next(
        it for it in _X86_VARIANTS.items() if all(_CPU_FLAGS.get(need, need.lower()) in flags for need in it[1])
    )


def _compile(options, variant, folder):
    source, build, cmake = llama_cpp_source(print), folder.with_name("build"), own_program("cmake")
    tools = (
        "-GNinja",
        f"-DCMAKE_MAKE_PROGRAM={own_program('ninja')}",
        f"-DCMAKE_PROJECT_INCLUDE={Path(llama_cpp.__file__).with_name('fast_build.cmake')}",
    )
    (build / "CMakeCache.txt").unlink(missing_ok=True)
    run("Configuring the stock engine", [cmake, "-S", source, "-B", build, *tools, *options])
    run("Compiling the stock engine", [cmake, "--build", build, f"-j{os.cpu_count()}", "--target", *_PROGRAMS])
    (build / "bin/libggml-cpu.so").rename(build / f"bin/libggml-cpu-{variant}.so")
    shutil.copy(source / "LICENSE", build / "bin")
    (build / "bin").rename(folder)
    shutil.rmtree(build)


if __name__ == "__main__":
    print(release_archive())
