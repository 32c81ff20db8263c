"""What an engine's command is rendered from."""

from dataclasses import dataclass

from inferstack.models.facts import ModelFacts
from inferstack.plan import MachinePlan, ModelPlan, Plan
from inferstack.spec import ModelSettings, Spec


@dataclass(frozen=True)
class Run:
    """One model on one machine."""

    settings: ModelSettings
    facts: ModelFacts
    plan: ModelPlan
    machine: MachinePlan


def sole_run(spec: Spec, facts: ModelFacts, plan: Plan) -> Run:
    """For a renderer that starts one engine. It fails rather than leave a second model out."""
    (settings,), (planned,) = spec.models, plan.models
    return Run(settings, facts, planned, plan)
