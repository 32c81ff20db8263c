"""`inferstack status`"""

import json
from typing import Annotated

import typer

from inferstack.cli.options import Json

_QUESTION = "In two sentences, what is a language model?"


def status(
    stack: Annotated[str | None, typer.Option("--stack", "-s", help="One stack. Default: all deployed ones.")] = None,
    try_it: Annotated[bool, typer.Option("--try", help="With -s: also ask the model, and show how to.")] = False,
    as_json: Json = False,
) -> None:
    """Say whether endpoints are healthy, and what they cost. Exits 1 if one is not healthy.

    \b
    inferstack status
    inferstack status -s runpod-gpu --json
    """
    from concurrent.futures import ThreadPoolExecutor

    from inferstack.cli.output import figure, print_table, printable, total_price
    from inferstack.errors import InferstackError
    from inferstack.live.health import status_of
    from inferstack.live.stack import stack_names

    if try_it and (as_json or not stack):
        raise InferstackError("--try needs -s STACK, and does not go with --json.")
    known = stack_names(deployed_only=not stack)
    if stack and stack.rpartition("/")[2] not in (name.rpartition("/")[2] for name in known):
        raise InferstackError(f"There is no stack {stack}. The backend has: {', '.join(known) or 'none'}.")
    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(status_of, [stack] if stack else known))
    prices = [entry["usdPerHour"] for entry in entries]
    if as_json:
        total = None if None in prices else sum(prices)
        typer.echo(json.dumps({"stacks": entries, "usdPerHour": total}, indent=2))
    elif not entries:
        typer.echo("No stack is deployed. `pulumi up -s local` starts one.")
    else:
        rows = (
            (it["stack"], it["state"], it["hardware"], _replicas(it), figure(it["usdPerHour"], 2), it["url"] or "")
            for it in entries
        )
        print_table(("Stack", "State", "Hardware", "Replicas", "$/hour", "URL"), rows)
        for entry in entries:
            if entry["reason"]:
                typer.echo(printable(f"{entry['stack']}: {entry['reason']}"))
            if entry["outdated"]:
                command = f"inferstack upgrade -s {entry['stack']}"
                typer.echo(printable(f"{entry['stack']}: its launch is outdated. `{command}` renders it anew."))
        if not stack:
            typer.echo(f"Total: {total_price(prices)}")
    if not all(entry["healthy"] for entry in entries):
        raise typer.Exit(1)
    if try_it and stack and entries[0]["state"] != "paused":
        _demonstrate(stack)


def _replicas(entry: dict[str, object]) -> str | None:
    return None if entry["wantedReplicas"] is None else f"{entry['readyReplicas']}/{entry['wantedReplicas']}"


def _demonstrate(stack: str) -> None:
    import shlex

    from inferstack.cli.chat import chat

    typer.echo(f"\n> {_QUESTION}")
    chat(_QUESTION, stack, max_tokens=64, temperature=0)
    option = f"-s {shlex.quote(stack)}"
    typer.echo(
        "\nTry it yourself:\n  source .venv/bin/activate\n"
        f'  inferstack chat {option} "Write a haiku about servers"\n'
        f'  eval "$(inferstack connect {option})"   # for any OpenAI client'
    )
