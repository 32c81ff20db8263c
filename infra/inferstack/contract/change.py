"""What a target can say of a change from the settings alone, with no account and no state."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from inferstack.contract.target import Planned
from inferstack.errors import Problem
from inferstack.models.facts import ModelFacts
from inferstack.plan import Plan
from inferstack.spec import Spec
from inferstack.values import Effect, Settings


@dataclass(frozen=True)
class Proposal:
    # Taken to be deployed. None for a stack that is new on this target.
    old: Spec | None
    new: Spec
    facts: ModelFacts
    # The stack's keys for Pulumi's providers, such as `civo:region`.
    provider_config: Mapping[str, object]


class Refuses(ABC):
    """Its preview refuses more than the settings' parser, the planner and `render` do."""

    @abstractmethod
    def refusals(self, proposal: Proposal) -> Iterable[Problem | str]:
        """Without what a shipped stack leaves for its user to supply, unless the change takes that away."""

    def doubts(self, old: Spec, new: Spec) -> Iterable[str]:
        """Refusals that hang on what the state holds."""
        return ()


def differ(old: Settings, new: Settings, *fields: str) -> bool:
    return any(getattr(old, name) != getattr(new, name) for name in fields)


def relaunches(old: Planned, new: Planned, but: Collection[str] = ()) -> bool:
    """Whether the engine is launched in another way. `but` names the fields that never reach it on this target."""

    def rendered(settings: Settings) -> dict[str, object]:
        # The plan says which engine runs, whether or not the setting names it.
        names = (name for name, effect in settings.effects().items() if effect & Effect.ENGINE and name != "engine")
        return {name: getattr(settings, name) for name in names if name not in but}

    def launched(plan: Plan) -> object:
        return (
            plan.model_copy(update={"models": plan.models[:1]}).launched() if "other_models" in but else plan.launched()
        )

    before, after = ((rendered(it.spec), rendered(it.spec.block), launched(it.plan)) for it in (old, new))
    return before != after
