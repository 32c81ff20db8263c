"""Other versions of inferstack's source, to put on PYTHONPATH."""

import io
import os
import shutil
import subprocess
import tarfile

from inferstack.engines.llama_cpp.release import TAG
from inferstack.gateway.bundle import Bundle
from tests.support.engine_releases import NEXT_TAG
from tests.support.project import ROOT

FORMAT_ONE = "0bc1565"
# By state format: the commit that counts as its release, and the version that it had.
RELEASES = {1: (FORMAT_ONE, "0.1.0"), 2: ("bc5e277", "0.1.1.dev178+gbc5e277b1")}
FAST_CLOCK = ROOT / "tests/support/fast_clock"
# As the first line of boot.sh.
BREAKS_THE_GATEWAY = "exit 7\n"
_PARTS = ("infra", "serving", "images")


def released_source(state_format, folder):
    commit, version = RELEASES[state_format]
    done = subprocess.run(["git", "archive", commit, *_PARTS], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, f"This test needs commit {commit}: run `git fetch --unshallow`. {done.stderr}"
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder)
    as_version(folder / "infra", version, {})
    return folder


def next_release(folder, images=True):
    """Today's source with a change in all that is launched: boot text, flags, the gateway and the images' tags."""
    for part in _PARTS:
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (
        "infra/inferstack/gateway/boot.sh",
        "serving/inferstack_serving/http/app.py",
    ):
        with (folder / name).open("a") as file:
            file.write("# A comment.\n")
    edits = {
        **({f'TAG = "{TAG}"': f'TAG = "{NEXT_TAG}"', "v0.35.0": "v0.35.1"} if images else {}),
        '"VLLM_NO_USAGE_STATS": "1"': '"VLLM_NO_USAGE_STATS": "true"',
        "glibc.malloc.hugetlb=1": "glibc.malloc.hugetlb=0",
    }
    for path in (folder / "infra/inferstack/engines").rglob("*.py"):
        text = path.read_text()
        for old in [old for old in edits if old in text]:
            text = text.replace(old, edits.pop(old))
        path.write_text(text)
    assert not edits, f"The engines no longer hold {edits}"
    return folder


def release_gateway(monkeypatch, more=None, first_line=""):
    """In this process, the installed bundle gets `more` files, by path, and a line at the top of its boot.sh."""
    contents = {**Bundle.installed().contents, "inferstack_serving/next.py": os.urandom(8).hex().encode()}
    contents["boot.sh"] = first_line.encode() + contents["boot.sh"].removeprefix(BREAKS_THE_GATEWAY.encode())
    released = Bundle(contents | (more or {}))
    monkeypatch.setattr(Bundle, "installed", lambda: released)
    return released


def python_path(source=None, fast=False):
    parts = [*([source / "infra", source / "serving"] if source else []), *([FAST_CLOCK] if fast else [])]
    return {"PYTHONPATH": os.pathsep.join(map(str, parts))}


def as_version(folder, version, environment):
    """The variables under which today's code takes itself for that version."""
    record = folder / f"inferstack-{version}.dist-info"
    record.mkdir(parents=True, exist_ok=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: inferstack\nVersion: {version}\n")
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), environment.get("PYTHONPATH"))))}
