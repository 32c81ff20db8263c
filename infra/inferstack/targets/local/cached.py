"""Which cached files this machine's servers use, and whether those are sound."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from inferstack.targets.local import processes
from inferstack.targets.local.record import ServerRecord
from inferstack.toolchain.conversion_inputs import condemn_if_cut_short
from inferstack.toolchain.reuse import is_cached, key_of
from inferstack_serving import seals
from inferstack_serving.launch import LaunchSpec
from inferstack_serving.model_check import parts_of

# In an engine's environment: how often its weights had been found damaged when it started.
_DAMAGES = "INFERSTACK_DAMAGES"
_NOTE = "cached.json"


@dataclass(frozen=True)
class Use:
    deployment_id: str
    path: Path
    running: bool


def note_use(record: ServerRecord, launch: LaunchSpec, sources: Iterable[Path]) -> None:
    """The note lasts until `destroy`, so a paused server's files are known too. `sources` were converted."""
    paths = [launch.command[0], *_weights_in([launch.model_path or "", *launch.command]), *sources]
    note = {"engine": _engine_key(record), "model": launch.model_path, "paths": list(map(str, paths))}
    folder = processes.run_folder(record.deployment_id)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / _NOTE).write_text(json.dumps(note))


def kept_model(record: ServerRecord) -> Path | None:
    """The one that has served this launch so far, if it is sound. A new converter alone must not replace it."""
    with suppress(OSError, ValueError):
        note = json.loads((processes.run_folder(record.deployment_id) / _NOTE).read_text())
        parts = _weights_in([note["model"]]) if note["engine"] == _engine_key(record) and not record.upgrading else []
        if parts and all(seals.is_sound(it, thorough=True) for it in parts):
            for part in parts:
                seals.amend(part)
            return parts[0]
    return None


def with_damages_counted(launch: LaunchSpec) -> LaunchSpec:
    """Mended weights have their old path, and need a new engine all the same."""
    count = _damages(_weights_in([launch.model_path or "", *launch.command]))
    return replace(launch, environment={**launch.environment, _DAMAGES: str(count)}) if count else launch


def runs_on_damage(record: ServerRecord) -> bool:
    """Reads only files that were written to. Another stack's `up` may have mended them under this one's engine."""
    download = LaunchSpec.from_json(record.launch).download
    checksums = {Path(it.name).name: it.sha256 for it in download.files} if download else {}
    for process in processes.marked_processes().get(processes.mark(record.deployment_id, record.port or 0), ()):
        with suppress(psutil.Error):
            weights = [it for it in _weights_in(process.cmdline()) if it.exists()]
            for file in weights:
                condemn_if_cut_short(file)
                seals.is_sound(file, thorough=False, sha256=checksums.get(file.name))
            if _damages(weights) not in (0, int(process.environ().get(_DAMAGES, 0))):
                return True
    return False


def uses() -> Iterator[Use]:
    """Running servers are found whatever their data folder."""
    running = set()
    for mark, group in processes.marked_processes().items():
        running.add(owner := mark.partition(":")[0])
        for process in group:
            with suppress(psutil.Error):
                words = (Path(word) for word in process.cmdline() if word.startswith("/"))
                yield from (Use(owner, part, True) for word in words for part in parts_of(word))
    for note in processes.run_folder("").glob(f"*/{_NOTE}"):
        with suppress(OSError, ValueError):
            owner = note.parent.name
            yield from (Use(owner, Path(it), owner in running) for it in json.loads(note.read_text())["paths"])


def _weights_in(words: Iterable[str]) -> list[Path]:
    files = dict.fromkeys(Path(word) for word in words if word.lower().endswith(".gguf"))
    return [part for file in files if is_cached(file) for part in parts_of(file)]


def _damages(files: Iterable[Path]) -> int:
    return sum(known.damages for known in map(seals.seal_of, files) if known)


def _engine_key(record: ServerRecord) -> str:
    return key_of(record.engine, record.release)
