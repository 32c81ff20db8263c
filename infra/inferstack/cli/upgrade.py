"""`inferstack upgrade`"""

import os
import signal
import subprocess
import sys
from typing import Annotated

import typer

from inferstack.cli.options import Stack


def upgrade(
    stack: Stack = None,
    preview: Annotated[bool, typer.Option("--preview", help="Only show what would change and restart.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Off a terminal, it never does.")] = False,
) -> None:
    """Run `pulumi up` with the image, boot text, flags and gateway of the installed inferstack.

    A plain `up` keeps those that were launched. The model's revision and the plan stay either way.

    \b
    inferstack upgrade -s runpod-gpu --preview
    inferstack upgrade -s runpod-gpu
    """
    from inferstack.contract.launch import UPGRADE_VARIABLE
    from inferstack.live.stack import LiveStack
    from inferstack.toolchain.pulumi_state import pulumi_program

    LiveStack.load(stack)
    arguments = ["preview"] if preview else ["up"] if sys.stdin.isatty() and not yes else ["up", "--yes"]
    command = [pulumi_program(), *arguments, *([f"--stack={stack}"] if stack else [])]
    with subprocess.Popen(command, env={**os.environ, UPGRADE_VARIABLE: "1"}) as process:
        # Ctrl-C reaches Pulumi too, which must be left to record what it has made.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        raise typer.Exit(1 if process.wait() else 0)
