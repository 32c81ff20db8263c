"""Whether what a stack launched is what the installed inferstack would launch."""

import json

from inferstack.live.stack import LiveStack, operations_of
from inferstack.records import digest
from inferstack.resources.freezing import Frozen
from inferstack.settings.parsing import spec_and_target
from inferstack.toolchain.pulumi_state import stack_resources


def is_outdated(stack: LiveStack) -> bool | None:
    """None where a failed update hides what it was launched from."""
    launched = stack.locator.get("launch")
    # Format 1 recorded none.
    if launched is None or operations_of(stack.locator).has_outdated_gateway():
        return True
    resources = stack_resources(stack.name, with_secrets=True)
    parents = {it["parent"] for it in resources if it.get("id") == stack.locator["id"]}
    for resource in (it for it in resources if it["type"].endswith("/inferstack:Plan") and it["parent"] in parents):
        frozen = Frozen.read(resource["inputs"])
        spec, target = spec_and_target(json.loads(frozen.settings))
        if plan := next((it for it in frozen.plans if it.as_option() == stack.outputs["plan"]), None):
            return bool(digest(target.render(frozen.draft(spec, plan))) != launched["digest"])
    return None
