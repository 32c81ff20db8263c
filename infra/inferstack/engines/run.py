"""What an engine's command is rendered from."""

from dataclasses import dataclass

from inferstack.models.facts import ModelFacts, Task
from inferstack.plan import ModelPlan, Plan
from inferstack.spec import ModelSettings, Spec


@dataclass(frozen=True)
class Run:
    """One model on one machine."""

    settings: ModelSettings
    facts: ModelFacts
    plan: ModelPlan
    machine: Plan

    @property
    def task(self) -> Task:
        return self.settings.task or self.facts.task


def runs_of(spec: Spec, facts: ModelFacts, plan: Plan) -> list[Run]:
    return [Run(*parts, plan) for parts in zip(spec.models, facts.each, plan.models, strict=True)]


def sole_run(spec: Spec, facts: ModelFacts, plan: Plan) -> Run:
    """For a renderer that starts one engine. It fails rather than leave a second model out."""
    (settings,), (planned,) = spec.models, plan.models
    return Run(settings, facts, planned, plan)
