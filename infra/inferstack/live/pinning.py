"""Writes the revision that serves into a stack file."""

import json
from collections.abc import Iterator

from inferstack.errors import InferstackError, Mistake
from inferstack.live.frozen import model_and_revision
from inferstack.live.stack import LiveStack
from inferstack.models.pinning import pinned
from inferstack.models.reference import parse_reference
from inferstack.settings.stack_config import setting_of
from inferstack.toolchain.pulumi_state import checked_pulumi, selected_stack


def pin_stack(stack: str | None, source: str | None) -> Iterator[str]:
    """Says what it did."""
    stack = stack or selected_stack()
    endpoints = [it for it in LiveStack.load_all(source or stack) if it.outputs]
    if not endpoints:
        raise InferstackError(f"Nothing serves in {source or stack}. Run `pulumi up -s {source or stack}` first.")
    config = json.loads(checked_pulumi("config", "--json", "--show-secrets", f"--stack={stack}"))
    keys = [key for key in config if setting_of(key) == "model" and "." not in key.rpartition(":")[2]]
    if not keys or len(endpoints) > 1:
        listed = ", ".join(f"{it.endpoint}: {_pinned_model(it)}" for it in endpoints)
        raise InferstackError(f"The stack file does not name the model. Write it into the program: {listed}.")
    # Ours come last, and win over the program's own.
    key = max(keys, key=lambda it: it.startswith("inferstack:"))
    written, is_secret, wanted = config[key]["value"], config[key]["secret"], _pinned_model(endpoints[0])
    if source is None and not _is_same_model(written, endpoints[0]):
        raise InferstackError(
            f"The file of {stack} names another model than the one that serves. Run `git pull`, or `pulumi up` first."
        )
    shown = "its secret model" if is_secret else wanted
    if written == wanted:
        yield f"{stack} is pinned to {shown} already."
        return
    checked_pulumi("config", "set", "--secret" if is_secret else "--plaintext", f"--stack={stack}", key, stdin=wanted)
    yield f"Pinned {stack} to {shown}. Commit the stack file."


def _pinned_model(live: LiveStack) -> str:
    model, revision = model_and_revision(live, reveal=True)
    if reference := model and pinned(model, revision):
        return reference
    raise InferstackError(
        "Only a hub model has a revision to pin, and only if the hub or the catalog told it when it was planned. "
        "For a file or a URL, give each version a name of its own."
    )


def _is_same_model(written: str, live: LiveStack) -> bool:
    model, revision = model_and_revision(live, reveal=True)
    try:
        return str(parse_reference(written)) in (model, pinned(str(model), revision))
    except Mistake:
        return False
