"""Compiles plugin/ into the libraries that the gateway preloads into llama.cpp. The same source gives the same bytes.

python scripts/build_plugin.py [FOLDER]
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inferstack.core.paths import cache_dir
from inferstack.engines.llama_cpp.release import COMMIT
from inferstack.toolchain.commands import run_online
from inferstack.toolchain.llama_cpp.source import llama_cpp_source
from inferstack_serving.engines.llama_cpp.plugin import FOLDER, VARIANTS, library_name

SOURCES = sorted((Path(__file__).parents[1] / "plugin").glob("*.cpp"))
_HEADERS = ("ggml/include", "ggml/src", "ggml/src/ggml-cpu", "include", "common")
# Another release would give other bytes.
_ZIG = "ziglang==0.17.1"
# An old C library, so that it loads on any host. It needs no C++ library.
_TARGET = ("-target", "x86_64-linux-gnu.2.28")
_STRICT = ("-O3", "-g0", "-Wall", "-Wextra", "-Werror", "-Wno-nullability-completeness")


def options(variant: str) -> list[str]:
    """For any compiler."""
    engine = llama_cpp_source(print)
    features = (f"-m{flag.replace('_', '')}" for flag in VARIANTS[variant])
    return [
        *("-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics"),
        *("-fno-strict-aliasing", "-DNDEBUG", f'-DINFERSTACK_COMMIT="{COMMIT}"', f'-DINFERSTACK_VARIANT="{variant}"'),
        *(f"-isystem{engine / it}" for it in _HEADERS),
        *(f"-ffile-prefix-map={it}/=" for it in (engine, SOURCES[0].parent)),
        *features,
    ]


def zig() -> Path:
    """It is large, so it is installed at first use."""
    home = cache_dir() / "lab" / _ZIG.replace("==", "-")
    if not home.exists():
        options = ("--only-binary=:all:", "--upgrade", "--target", draft := home.with_name(f"{home.name}.partial"))
        run_online("Installing Zig", [sys.executable, "-m", "pip", "install", *options, _ZIG])
        draft.rename(home)
    return home / "ziglang/zig"


def build(variant: str, folder: Path, compiler: Path) -> None:
    processor = "+".join(("x86_64_v2-slow_unaligned_mem_32", *(flag.replace("_", "") for flag in VARIANTS[variant])))
    with tempfile.TemporaryDirectory() as work:
        objects = [Path(work, f"{it.stem}.o") for it in SOURCES]
        for source, made in zip(SOURCES, objects, strict=True):
            command = [
                str(compiler),
                "c++",
                *_TARGET,
                f"-mcpu={processor}",
                *_STRICT,
                *options(variant),
                "-c",
                str(source),
            ]
            subprocess.run([*command, "-o", made], check=True)
        # The engine's functions are looked up when they are first called, so a program without them still starts.
        linking = ("-shared", "-s", "-Wl,-z,lazy", "-o", str(folder / library_name(variant)))
        subprocess.run([compiler, "cc", *_TARGET, *linking, *objects], check=True)
    (folder / library_name(variant)).chmod(0o644)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER)
    folder, compiler = parser.parse_args().folder, zig()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda variant: build(variant, folder, compiler), VARIANTS))


if __name__ == "__main__":
    main()
