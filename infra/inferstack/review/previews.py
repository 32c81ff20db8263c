"""The real `pulumi preview` of each stack, where there is a backend to ask."""

import os
import tempfile
from dataclasses import dataclass

from inferstack.live.stack import stack_names
from inferstack.toolchain.pulumi_state import run_pulumi

_SECRET_ENDINGS = ("_TOKEN", "_KEY", "_PASSPHRASE", "_PASSWORD", "_KEY_ID", "_BACKEND_URL")


@dataclass(frozen=True)
class Preview:
    stack: str
    failed: bool
    # None for a stack that the backend does not have.
    output: str | None


def run_previews(stacks: list[str]) -> list[Preview] | None:
    """None without a backend, as in a fork or a repository that has no secrets."""
    if not (os.environ.get("PULUMI_BACKEND_URL") or os.environ.get("PULUMI_ACCESS_TOKEN")):
        return None
    in_backend = {name.rpartition("/")[2]: name for name in stack_names(deployed_only=False)}
    with tempfile.NamedTemporaryFile("w") as kubeconfig:
        # A repository secret is text, while KUBECONFIG names a file.
        if content := os.environ.pop("KUBECONFIG_CONTENT", ""):
            kubeconfig.write(content)
            kubeconfig.flush()
            os.environ["KUBECONFIG"] = kubeconfig.name
        return [_preview(it, in_backend[it]) if it in in_backend else Preview(it, False, None) for it in stacks]


def _preview(stack: str, full_name: str) -> Preview:
    done = run_pulumi("preview", "--suppress-outputs", f"--stack={full_name}")
    output = done.stdout + done.stderr
    # GitHub masks secrets in a job's log, but not in a comment.
    for name, value in os.environ.items():
        if name.endswith(_SECRET_ENDINGS) and len(value) >= 6:
            output = output.replace(value, "[secret]")
    return Preview(stack, done.returncode != 0, output.strip())
