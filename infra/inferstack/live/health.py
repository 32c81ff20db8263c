"""Whether a stack is healthy, or why not."""

import asyncio
from typing import Any

from inferstack.contract.operations import Replicas
from inferstack.errors import InferstackError
from inferstack.live.access import Access
from inferstack.live.client import client_for
from inferstack.live.outdated import is_outdated
from inferstack.live.stack import LiveStack, operations_of


def status_of(name: str) -> dict[str, Any]:
    """One entry of `inferstack status --json`. One stack's failure does not hide the others."""
    outputs: dict[str, Any] = {}
    replicas, trouble, outdated = None, None, None
    try:
        stack = LiveStack.load(name)
        outputs = stack.outputs
        outdated = is_outdated(stack)
        replicas = operations_of(stack.locator).replicas()
        trouble = _trouble(stack, replicas)
    except InferstackError as error:
        trouble = str(error)
    plan, locator = outputs.get("plan") or {}, outputs.get("deployment") or {}
    resting = "paused" if locator.get("paused") else "idle" if replicas and not replicas.wanted else "healthy"
    return {
        "stack": name,
        "healthy": trouble is None,
        "state": "unhealthy" if trouble else resting,
        "reason": trouble,
        "target": locator.get("target"),
        "hardware": plan.get("hardware"),
        "url": outputs.get("url"),
        "version": locator.get("launch", {}).get("version"),
        "outdated": outdated,
        "readyReplicas": replicas.ready if replicas else None,
        "wantedReplicas": replicas.wanted if replicas else None,
        "usdPerHour": locator.get("pausedUsdPerHour") if locator.get("paused") else plan.get("usdPerHour"),
    }


def _trouble(stack: LiveStack, replicas: Replicas) -> str | None:
    if replicas.ready < replicas.wanted:
        return replicas.trouble or f"{replicas.ready} of {replicas.wanted} replicas are ready"
    # A request would wake a deployment that has scaled to zero.
    if replicas.wanted:
        with stack.connected() as access:
            asyncio.run(_check(access))
    return None


async def _check(access: Access) -> None:
    async with client_for(access) as client:
        await client.check()
