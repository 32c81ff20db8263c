"""Asks the Pulumi CLI what a backend holds."""

import json
import os
import shutil
import subprocess
from typing import Any

from inferstack.errors import InferstackError
from inferstack.toolchain.commands import own_program

# How the state marks a secret.
_SECRET_SIGNATURE = "4dabf18193072939515e22adb298388d"


def pulumi_program() -> str:
    program = shutil.which(own_program("pulumi"))
    if program is None:
        raise InferstackError("The Pulumi CLI is missing. `make setup` or `inferstack init` installs it.")
    return program


def run_pulumi(*arguments: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
    command = [pulumi_program(), "--non-interactive", "--color=never", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, stdin=subprocess.DEVNULL)


def ask_stack(stack: str | None, *arguments: str) -> Any:
    """None is the selected stack."""
    done = run_pulumi("stack", *arguments, *([f"--stack={stack}"] if stack else []))
    if done.returncode:
        cause = done.stderr.strip().removeprefix("error: ").rstrip(".")
        raise InferstackError(f"Pulumi says: {cause}. `pulumi stack ls` lists the stacks; name one with -s.")
    return json.loads(done.stdout)


def stack_resources(stack: str | None, with_secrets: bool = False) -> list[dict[str, Any]]:
    exported = ask_stack(stack, "export", *(["--show-secrets"] if with_secrets else []))
    return list(_plain((exported.get("deployment") or {}).get("resources") or []))


def _plain(value: Any) -> Any:
    """A secret that was not decrypted is None."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _SECRET_SIGNATURE in value:
        return _plain(json.loads(value.get("plaintext", "null")))
    return {key: _plain(item) for key, item in value.items()}
