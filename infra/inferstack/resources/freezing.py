"""Decides what stays as it is: the model's revision, the plan, and what is launched for it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import field_validator

from inferstack.contract.launch import Draft
from inferstack.contract.target import Target
from inferstack.models.facts import ModelFacts
from inferstack.models.pinning import pinned
from inferstack.plan import Choice, Plan
from inferstack.records import FORMAT, Json, Record, from_shared_json, shared_json
from inferstack.spec import Spec
from inferstack.values import MASK, Effect
from inferstack.versions import installed_version

# From stored settings to the spec and its target.
Parser = Callable[[Json], tuple[Spec, Target]]
# Format 1 checks no number. This stands before the facts, where it stumbles over it and quotes it.
TOO_NEW_NOTICE = "Upgrade inferstack: the state is newer. "


class Launch(Record):
    rendered: Json
    # Of the inferstack that rendered it.
    version: str


class Wish(Record):
    """What the user asks for. Each text is JSON but `model`, and is one input, so that it can be one secret."""

    settings: str
    model: str
    # The target's `launch_inputs`, and `sensitive`.
    launch_inputs: str = "{}"


class Frozen(Wish):
    """What was made of a wish."""

    facts: str
    choice: str
    # By hardware.
    launches: str = "{}"

    @field_validator("facts")
    @classmethod
    def _without_notice(cls, facts: str) -> str:
        return facts.removeprefix(TOO_NEW_NOTICE)

    @cached_property
    def model_facts(self) -> ModelFacts:
        return ModelFacts.model_validate_json(self.facts)

    @cached_property
    def chosen(self) -> Choice:
        return Choice.model_validate_json(self.choice)

    @property
    def plans(self) -> tuple[Plan, ...]:
        return self.chosen.plan, *self.chosen.fallbacks

    @cached_property
    def by_hardware(self) -> dict[str, Launch]:
        return {hardware: Launch.read(launch) for hardware, launch in from_shared_json(self.launches).items()}

    def fulfils(self, wish: Wish) -> bool:
        return (self.settings, self.model, self.launch_inputs) == (wish.settings, wish.model, wish.launch_inputs)

    def with_launches(self, launches: dict[str, Launch]) -> "Frozen":
        text = shared_json({hardware: launch.stored() for hardware, launch in launches.items()})
        return Frozen.read({**self.stored(), "launches": text})

    def draft(self, spec: Spec, plan: Plan) -> Draft:
        return Draft(spec, self.model_facts, plan, json.loads(self.launch_inputs).get("sensitive", False))


def settings_text(spec: Spec) -> str:
    settings = spec.to_settings(Effect.PLAN | Effect.ENGINE | Effect.GATEWAY)
    return json.dumps({key: value for key, value in settings.items() if value != MASK}, sort_keys=True)


@dataclass(frozen=True)
class Freezer:
    parse: Parser
    # The newest first. Earlier ones count too: putting a setting back after a failed update must restart nothing.
    known: Sequence[Frozen]

    def freeze(self, wish: Wish, hub_token: str | None, upgrade: bool) -> Frozen:
        """Both sides are compared as today's code reads them, so that a new release moves nothing by itself."""
        spec, target = self.parse(json.loads(wish.settings))
        frozen = self._planned(wish, spec, target, hub_token)
        reusable = () if upgrade else self._alike(wish, spec, Effect.ENGINE)
        launches = {}
        for plan in frozen.plans:
            kept = (
                old.by_hardware.get(plan.hardware)
                for old in reusable
                if (old.facts, old.launch_inputs) == (frozen.facts, wish.launch_inputs)
                and plan.launched() in (it.launched() for it in old.plans)
            )
            launches[plan.hardware] = next(filter(None, kept), None) or _rendered(target, frozen.draft(spec, plan))
        return frozen.with_launches(launches)

    def unpinned(self, wish: Wish) -> Wish:
        """Writing down the revision that is frozen anyway changes nothing, so it is read as the model without it."""
        settings = json.loads(wish.settings)
        for old in self.known:
            plain = json.loads(old.settings)["model"]
            if settings["model"] == pinned(plain, old.model_facts.revision) != plain:
                text = json.dumps({**settings, "model": plain}, sort_keys=True)
                return wish.model_copy(update={"settings": text, "model": wish.model.replace(settings["model"], plain)})
        return wish

    def _planned(self, wish: Wish, spec: Spec, target: Target, hub_token: str | None) -> Frozen:
        if alike := self._alike(wish, spec, Effect.PLAN):
            return Frozen.read({**wish.stored(), "facts": alike[0].facts, "choice": alike[0].choice})

        # Imported late, so that an `up` with no changes loads neither the hub client nor the planner.
        from inferstack.contract.planner import choose_plan, read_facts

        same_model = next((old for old in self.known if old.model == wish.model), None)
        facts = same_model.model_facts if same_model else read_facts(target, spec, spec.models[0], hub_token)
        texts = {
            "facts": same_model.facts if same_model else facts.model_dump_json(),
            "choice": choose_plan(target, spec, [facts]).model_dump_json(),
        }
        return Frozen.read({**wish.stored(), **texts})

    def _alike(self, wish: Wish, spec: Spec, effect: Effect) -> list[Frozen]:
        return [
            old
            for old in self.known
            if old.model == wish.model
            and self.parse(json.loads(old.settings))[0].to_settings(effect) == spec.to_settings(effect)
        ]


def _rendered(target: Target, draft: Draft) -> Launch:
    return Launch(format=FORMAT, rendered=target.render(draft), version=installed_version())
