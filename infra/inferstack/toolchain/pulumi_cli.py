"""Puts a `pulumi` into the virtual environment that works without an account."""

import hashlib
import os
import platform
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import requests
from filelock import FileLock

from inferstack.errors import InferstackError
from inferstack.paths import cache_dir, data_dir
from inferstack.toolchain.commands import Progress, conda_create, unpack
from inferstack.web import Session

OLDEST_CLI = (3, 125)
_VERSION = "3.272.0"
_RELEASES = "https://github.com/pulumi/pulumi/releases/download"
_MARK = "# Written by inferstack."

_LAUNCHER = """#!/bin/sh
{mark} Without a login of your own, the state and its passphrase live outside the project.
data={data}
if [ -z "${{PULUMI_BACKEND_URL:-}}${{PULUMI_ACCESS_TOKEN:-}}" ] && [ "${{1:-}}" != login ] &&
  ! grep -qs '^backend:' Pulumi.yaml &&
  ! grep -qs '"current": *"[^"]' "${{PULUMI_CREDENTIALS_PATH:-${{PULUMI_HOME:-$HOME/.pulumi}}}}/credentials.json"
then
  export PULUMI_BACKEND_URL="file://$data/state"
  if [ -z "${{PULUMI_CONFIG_PASSPHRASE+set}}${{PULUMI_CONFIG_PASSPHRASE_FILE:-}}" ]; then
    export PULUMI_CONFIG_PASSPHRASE_FILE="$data/passphrase"
  fi
fi
exec {pulumi} "$@"
"""


def install_pulumi(bin_dir: Path, progress: Progress) -> Path:
    cli = find_pulumi(progress)
    _make_default_backend()
    launcher = bin_dir / "pulumi"
    if cli == launcher.absolute():
        if not launcher.is_symlink():
            return launcher
        cli = launcher.resolve()
    launcher.unlink(missing_ok=True)
    launcher.write_text(_LAUNCHER.format(mark=_MARK, data=shlex.quote(str(data_dir())), pulumi=shlex.quote(str(cli))))
    launcher.chmod(0o755)
    return launcher


def find_pulumi(progress: Progress) -> Path:
    """The one on PATH, else the official download, else conda-forge's."""
    if found := _on_path():
        return found
    home = cache_dir() / "pulumi"
    home.mkdir(parents=True, exist_ok=True)
    official, from_conda = home / _VERSION / "pulumi", home / "conda-forge" / "bin" / "pulumi"
    with FileLock(home / "lock"):
        if cached := next(filter(_is_recent, (official, from_conda)), None):
            return cached
        progress("Getting the Pulumi CLI")
        try:
            _download(official.parent)
        except (requests.RequestException, InferstackError) as error:
            if conda_create(from_conda.parents[1], ["pulumi-core", "pulumi-sdk-python"]):
                return from_conda
            raise InferstackError(
                f"The Pulumi CLI could not be downloaded ({type(error).__name__}: {error}). Install it with "
                "`brew install pulumi` or `curl -fsSL https://get.pulumi.com | sh`, or install micromamba."
            ) from None
    return official


def _on_path() -> Path | None:
    candidates = (Path(folder).absolute() / "pulumi" for folder in os.get_exec_path())
    return next((path for path in candidates if not _is_launcher(path) and _is_recent(path)), None)


def _is_launcher(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _MARK.encode() in file.read(100)
    except OSError:
        return False


def _is_recent(path: Path) -> bool:
    environment = {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
    try:
        answer = subprocess.run([path, "version"], capture_output=True, text=True, timeout=60, env=environment)
    except (OSError, subprocess.TimeoutExpired):
        return False
    version = re.search(r"(\d+)\.(\d+)", answer.stdout)
    return version is not None and (int(version[1]), int(version[2])) >= OLDEST_CLI


def _download(folder: Path) -> None:
    processor = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
    name = f"pulumi-v{_VERSION}-{sys.platform}-{processor}.tar.gz"
    mirror = os.environ.get("INFERSTACK_PULUMI_RELEASES")
    release = f"{mirror or _RELEASES}/v{_VERSION}"
    with Session(netrc=bool(mirror)) as session, tempfile.TemporaryDirectory(dir=folder.parent) as work:
        checksums = session.get(f"{release}/pulumi-{_VERSION}-checksums.txt", timeout=10)
        checksums.raise_for_status()
        archive, digest = Path(work, name), hashlib.sha256()
        with session.get(f"{release}/{name}", stream=True, timeout=30) as reply, archive.open("wb") as file:
            reply.raise_for_status()
            for chunk in reply.iter_content(2**20):
                digest.update(chunk)
                file.write(chunk)
        if [digest.hexdigest(), name] not in map(str.split, checksums.text.splitlines()):
            raise InferstackError(f"{name} does not match its published checksum")
        unpack(archive, Path(work))
        shutil.rmtree(folder, ignore_errors=True)
        Path(work, "pulumi").rename(folder)


def _make_default_backend() -> None:
    data = data_dir()
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    (data / "state").mkdir(mode=0o700, exist_ok=True)
    try:
        descriptor = os.open(data / "passphrase", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return
    with os.fdopen(descriptor, "w") as file:
        file.write(secrets.token_urlsafe(32))
