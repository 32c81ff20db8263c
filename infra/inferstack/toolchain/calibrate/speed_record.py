"""This machine's measured speeds, kept in the cache for each processor, thread count, engine and plug-in."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from inferstack.core.paths import cache_dir
from inferstack.engines.devices import CpuSpeeds
from inferstack.toolchain.cache.reuse import key_of
from inferstack.toolchain.commands import Progress
from inferstack.toolchain.llama_cpp import host
from inferstack_serving.engines.llama_cpp import plugin
from inferstack_serving.engines.threads import compute_threads
from inferstack_serving.weights import checksums

SWITCH = "INFERSTACK_MEASURE"
# A new number has every machine measured again.
_METHOD = 2
# So that a machine which stays busy is not measured by every command.
_BUSY_SECONDS = 600


@dataclass(frozen=True)
class Record:
    speeds: CpuSpeeds
    server: str
    quiet: bool
    made: float


# What this command measured or found. It alone may use a busy machine's figures: a preview would lock them.
_in_use: dict[Path, Record] = {}


def kept_speeds(forced_server: str | None) -> CpuSpeeds | None:
    """Starts no program, so without `forced_server` it takes the newest record of an engine that is still there."""
    if _is_off():
        return None
    stem = _stem()
    if stem in _in_use:
        return _in_use[stem].speeds
    files = [_file(Path(forced_server))] if forced_server else stem.parent.glob(f"{stem.name}-*.json")
    records = [it for file in files if (it := _read(file)) and it.quiet]
    return max(records, key=lambda record: record.made).speeds if records else None


def measure_once(find_server: Callable[[], Path | None], progress: Progress) -> None:
    """Afterwards `kept_speeds` has this engine's speeds, or `progress` was told why not."""
    if _is_off():
        return
    server = find_server()
    if server is None:
        progress("This machine is not measured: the first `pulumi up` on local gets the engine for that.")
        return
    record = _fresh(_file(server)) or _measured(server, progress)
    if record:
        _in_use[_stem()] = record
        checksums.amend(_file(server))
    if record and not record.quiet:
        progress(f"This machine was busy when it was measured. The figures last for {_BUSY_SECONDS // 60} minutes.")


def _measured(server: Path, progress: Progress) -> Record | None:
    from filelock import FileLock

    from inferstack.toolchain.calibrate.speed_trial import trial
    from inferstack.toolchain.llama_cpp.trial import TrialFailed

    file = _file(server)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # Two trials at once would measure each other.
        with FileLock(file.with_name("lock")):
            if record := _fresh(file):
                return record
            progress("Measuring this machine's speed, once. That takes about 20 s.")
            speeds, quiet = trial(server, compute_threads())
            record = Record(speeds, str(server.absolute()), quiet, time.time())
            file.write_text(json.dumps(asdict(record)))
            checksums.record(file, origin=f"{host.cpu_name()}, {speeds.threads} threads{'' if quiet else ', busy'}")
            return record
    except (TrialFailed, OSError) as error:
        progress(f"This machine is not measured: {error}. {SWITCH}=off leaves that out.")
        return None


def _fresh(file: Path) -> Record | None:
    record = _read(file)
    return record if record and (record.quiet or 0 <= time.time() - record.made < _BUSY_SECONDS) else None


def _read(file: Path) -> Record | None:
    """None if it is damaged, or its engine has changed or gone."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        if checksums.is_valid(file, thorough=True):
            stored = json.loads(file.read_bytes())
            record = Record(**{**stored, "speeds": CpuSpeeds(**stored["speeds"])})
            return record if _file(Path(record.server)) == file else None
    return None


def _file(server: Path) -> Path:
    build = None
    with suppress(OSError):
        status = server.stat()
        build = (status.st_size, status.st_mtime_ns)
    return Path(f"{_stem()}-{key_of(build)[:12]}.json")


def _stem() -> Path:
    kernels = [checksums.sha256_of(it) for it in sorted(plugin.FOLDER.glob("*.so"))]
    machine = key_of(_METHOD, host.cpu_name(), host.cpu_flags(), compute_threads(), kernels)
    return cache_dir() / "speed" / machine[:12]


def _is_off() -> bool:
    return os.environ.get(SWITCH, "").strip().lower() in ("off", "0", "false", "no")
