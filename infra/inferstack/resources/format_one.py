"""Takes over a deployment of format 1, whose launch lay only in the inputs of the resources that ran it."""

import json
import re
from dataclasses import dataclass

from inferstack.contract.launch import Draft, FormerResources
from inferstack.errors import InferstackError
from inferstack.records import Json
from inferstack.resources.freezing import Frozen, Launch, Parser, Wish, settings_text
from inferstack.toolchain.pulumi_state import stack_resources
from inferstack.values import Effect

_VERSION = "0.1.0"


@dataclass(frozen=True)
class Inheritance:
    frozen: Frozen
    # Where it is, and what it held there.
    scope: Json
    former: Json | None


def inheritance(old: Frozen, wish: Wish, parse: Parser, stack: str, name: str) -> Inheritance:
    """No provider call sees another resource's inputs, so they come from the exported state."""
    try:
        everything = stack_resources(stack, with_secrets=True)
    except InferstackError as error:
        raise InferstackError(
            f"The state of an earlier inferstack must be read once, to keep what runs. {error}"
        ) from None
    # Two endpoints may share a name, under different parents.
    plans = (it for it in everything if it["urn"].endswith(f"/inferstack:Plan::{name}"))
    endpoint_urn = next((it["parent"] for it in plans if it["inputs"]["settings"] == old.settings), "")
    outputs = next((it.get("outputs") or {} for it in everything if it["urn"] == endpoint_urn), {})
    own = [it for it in everything if it.get("parent") == endpoint_urn]
    model_name = outputs.get("modelName") or json.loads(wish.settings)["name"]
    spec, target = parse({**json.loads(old.settings), "name": model_name})
    inputs = {**target.launch_inputs(spec), "sensitive": json.loads(wish.launch_inputs)["sensitive"]}
    texts = {"settings": settings_text(spec), "launchInputs": json.dumps(inputs, sort_keys=True)}
    frozen = Frozen.read({**old.stored(), **texts})

    launches = {}
    # A failed update leaves the plan ahead of what runs.
    if outputs.get("plan") in (None, *(plan.as_option() for plan in frozen.plans)):
        for plan in frozen.plans:
            draft = frozen.draft(spec, plan)
            found = target.inherit(FormerResources(own), draft)
            if found and _users_words(draft) & _words(target.legible(target.render(draft))) <= _words(
                target.legible(found)
            ):
                launches[plan.hardware] = Launch(rendered=found, version=_VERSION)
    ids = [it["id"] for it in own if "id" in it]
    former = {**outputs["deployment"], "ids": ids} if outputs.get("deployment") else None
    return Inheritance(frozen.with_launches(launches), target.scope(spec), former)


def _users_words(draft: Draft) -> set[str]:
    """A launch that lacks one of these, where today's has it, was made for other settings."""
    return _words([draft.spec.to_settings(Effect.ENGINE), draft.facts.revision])


def _words(value: object) -> set[str]:
    if isinstance(value, dict):
        return _words(list(value.values()))
    if isinstance(value, list):
        return set().union(*map(_words, value))
    return set(re.findall(r"[A-Za-z0-9]+", str(value)))
