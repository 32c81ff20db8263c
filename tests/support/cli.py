"""The installed `inferstack` command, run as a user would."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from inferstack_serving.engines.llama_cpp.plugin import usable_variants

PROGRAM = Path(sys.executable).with_name("inferstack")


def inferstack(project, *arguments, status=0, stdin="", environment=None):
    """`project` has a `folder` and an `environment`."""
    own = Path(project.folder, ".venv/bin/inferstack")
    done = subprocess.run(
        [own if own.exists() else PROGRAM, *arguments],
        cwd=project.folder,
        env=project.environment | (environment or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=850,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


@contextmanager
def connected(project, *options):
    """The stack's outputs, with the local address of `inferstack connect`."""
    done = inferstack(project, "connect", "-s", project.stack, "--minutes=10", *options)
    base_url = re.search(r"OPENAI_BASE_URL=(\S+)", done.stdout)[1]
    try:
        yield project.outputs() | {"baseUrl": base_url, "url": base_url.removesuffix("/v1")}
    finally:
        os.kill(int(re.search(r"kill (\d+)", done.stderr)[1]), signal.SIGTERM)


def assert_commands_work(project, chat=True):
    """The commands that are the same on every target. Without `chat`, the engine is a stand-in that cannot stream."""
    stack = ("-s", project.stack)
    (entry,) = json.loads(inferstack(project, "status", *stack, "--json").stdout)["stacks"]
    assert (entry["state"], entry["hardware"]) == ("healthy", project.outputs()["plan"]["hardware"])
    assert inferstack(project, "logs", *stack, "-n", "5").stdout.strip()
    assert inferstack(project, "orphans", *stack).stdout == "No orphans.\n"
    if chat:
        assert "tokens" in inferstack(project, "chat", *stack, "--max-tokens=4", "Name a colour.").stderr
        bench = inferstack(project, "bench", *stack, "-c", "2", "--requests=1", "--max-tokens=4", "--json")
        (result,) = json.loads(bench.stdout)["results"]
        assert (result["failed"], "firstTokenSecondsP50" in result["predicted"]) == (0, True)


def assert_runs_our_kernels(project):
    """The best that this processor takes, as `status` tells."""
    told = inferstack(project, "status", "-s", project.stack).stdout
    best = next(iter(usable_variants()), None)
    assert (f"the engine runs inferstack's {best} kernels" if best else "the engine runs llama.cpp's own") in told
