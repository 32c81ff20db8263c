"""`inferstack orphans`"""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inferstack.cli.options import Json, Stack

if TYPE_CHECKING:
    from inferstack.contract.operations import Marked


def orphans(
    stack: Stack = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove those of this deployment, after asking.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: Json = False,
) -> None:
    """List machines and volumes with inferstack's mark that this stack does not hold. Exits 1 if any remain.

    Those of another deployment are never removed: they may be a teammate's production.

    \b
    inferstack orphans -s runpod-gpu
    inferstack orphans -s runpod-gpu --delete
    """
    from inferstack.cli.output import figure, print_table, total_price
    from inferstack.live.stack import Holdings, operations_of

    holdings = Holdings.load(stack)
    found = {
        item: operations
        for operations in map(operations_of, holdings.places or [_place_in_stack_file(stack)])
        for item in operations.marked()
        if item.deployment_id != holdings.deployment_id or item.id not in holdings.resource_ids
    }
    ours = [item for item in found if item.deployment_id == holdings.deployment_id]
    if not as_json and found:
        rows = (
            (it.kind, it.name, it.id, "this one" if it in ours else it.deployment_id, figure(it.usd_per_hour, 3))
            for it in found
        )
        print_table(("Kind", "Name", "Id", "Deployment", "$/hour"), rows)
        typer.echo(f"Total: {total_price([item.usd_per_hour for item in found])}")
    elif not as_json:
        typer.echo("No orphans.")
    removed = ours if delete and ours and (yes or _confirmed(len(ours))) else []
    for item in removed:
        found[item].remove(item)
        typer.echo(f"Removed {item.kind} {item.name}.", err=True)
    if delete and len(ours) < len(found):
        typer.echo("Those of other deployments stay. Destroy their stacks, or use the provider's console.", err=True)
    if as_json:
        typer.echo(json.dumps({"orphans": [_entry(item, item in ours, item in removed) for item in found]}, indent=2))
    if len(removed) < len(found):
        raise typer.Exit(1)


def _confirmed(count: int) -> bool:
    typer.echo(
        f"Remove the {count} of this deployment? A `pulumi up` in progress would lose its machine. [y/N] ",
        err=True,
        nl=False,
    )
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _place_in_stack_file(stack: str | None) -> dict[str, str]:
    """An empty state does not say where to look."""
    from pathlib import Path

    from inferstack.live.stack import run_pulumi
    from inferstack.settings.stack_files import read_stack
    from inferstack.targets import find_target

    name = stack or run_pulumi("stack", "--show-name").stdout.strip()
    spec = read_stack(Path(), name.rpartition("/")[2])
    return {"target": spec.target, **find_target(spec.target).scope(spec)}


def _entry(item: "Marked", ours: bool, removed: bool) -> dict[str, Any]:
    return {
        "kind": item.kind, "id": item.id, "name": item.name, "deploymentId": item.deployment_id,
        "thisDeployment": ours, "usdPerHour": item.usd_per_hour, "removed": removed,
    }  # fmt: skip
