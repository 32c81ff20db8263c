"""One model on every target, for `inferstack plan`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from inferstack.contract.planner import allowed_engines, offer_of
from inferstack.engines import reads_only_gguf
from inferstack.errors import Problem, SettingsError
from inferstack.models.catalog import catalog_facts
from inferstack.models.facts import ModelFacts
from inferstack.models.lookup import facts_of
from inferstack.models.reference import HubModel
from inferstack.plan import Plan
from inferstack.planning.choice import Candidates
from inferstack.planning.machines import find_machine
from inferstack.planning.offer import Supply
from inferstack.planning.ranking import rank
from inferstack.planning.suitability import Unsuitable
from inferstack.planning.workload import WrongFormat
from inferstack.settings.parsing import parse_settings
from inferstack.spec import Spec
from inferstack.targets import TARGET_NAMES, find_target

# The target whose rules let a model lie anywhere on this machine.
_PLAIN_TARGET = "local"
_ANY_MODEL = "org/repo"


@dataclass(frozen=True)
class Comparison:
    facts: ModelFacts
    # The best first.
    plans: tuple[Plan, ...]
    notes: tuple[str, ...]

    @property
    def nothing_fits(self) -> bool:
        """A cluster without a stated limit does not turn "no" into "maybe"; a model that cannot be sized does."""
        verdicts = {plan.fits for plan in self.plans}
        return True not in verdicts and False in verdicts and (None not in verdicts or self.facts.shape is not None)

    def as_json(self) -> dict[str, Any]:
        return {"model": self.facts.reference, "options": [plan.as_option() for plan in self.plans]}


def compare(settings: Mapping[str, object]) -> Comparison:
    """Each target's best plan; with a target among the settings, a plan for each of its devices."""
    specs = _specs(settings)
    facts = _facts(specs)
    plans: list[Plan] = []
    notes, refused, unsuitable = list(facts.notes), {}, {}
    for spec in specs:
        offer = offer_of(find_target(spec.target), spec)
        try:
            candidates = Candidates(spec, [facts], offer)
        except WrongFormat as error:
            refused[spec.target] = error
            continue
        except Unsuitable as error:
            unsuitable[spec.target] = error
            continue
        shown = candidates.sized if settings.get("target") or spec.hardware else candidates.sized[:1]
        plans += map(candidates.plan_of, shown)
        notes += candidates.warnings
    if not plans:
        raise next(iter((*unsuitable.values(), *refused.values())))
    notes += [f"Left out: {target}. {error}" for target, error in unsuitable.items()]
    if refused:
        other = "safetensors" if facts.format == "gguf" else "GGUF"
        notes.append(
            f"Left out, because this form of the model is not for them: {', '.join(refused)}. Try its {other}."
        )
    if facts.gated and not os.environ.get("HF_TOKEN"):
        notes.append("The model is gated: deploying it needs a hub token (hfToken).")
    # One computer's devices stay in its own order of preference.
    if len(specs) > 1 or offer.hardware.supply is not Supply.AT_HAND:
        plans.sort(key=rank)
    return Comparison(facts, tuple(plans), tuple(dict.fromkeys(notes)))


def _specs(settings: Mapping[str, object]) -> list[Spec]:
    # A local file is sized for any target, so the targets' own rules never see the model.
    model = parse_settings({"target": _PLAIN_TARGET, "model": settings.get("model")}, "plan").model
    if settings.get("target"):
        spec = parse_settings({**settings, "model": _ANY_MODEL}, "plan")
        return [spec.model_copy(update={"model": model})]
    specs, errors = [], []
    for name in TARGET_NAMES:
        try:
            spec = parse_settings({**settings, "target": name, "model": _ANY_MODEL}, "plan")
            specs.append(spec.model_copy(update={"model": model}))
        except SettingsError as error:
            errors.append(error)
    if not specs:
        raise min(errors, key=lambda error: len(error.problems))
    return _with_own_hardware(specs) if specs[0].hardware else specs


def _with_own_hardware(specs: list[Spec]) -> list[Spec]:
    """Each target keeps the names that it offers, and drops out if there are none."""
    kept, placed = [], set[str]()
    for spec in specs:
        devices = find_target(spec.target).hardware(spec).devices
        own = tuple(name for name in spec.hardware if find_machine(name, devices))
        placed.update(own)
        if own:
            kept.append(spec.model_copy(update={"hardware": own}))
    reason = f"is not hardware of {', '.join(spec.target for spec in specs)}"
    way_out = "List a target's hardware with `inferstack plan MODEL --target TARGET`"
    if unknown := [Problem("hardware", name, reason, way_out) for name in specs[0].hardware if name not in placed]:
        raise SettingsError(unknown)
    return kept


def _facts(specs: list[Spec]) -> ModelFacts:
    model = specs[0].model
    if isinstance(model, HubModel) and model.revision is None:
        known = catalog_facts(model, "The hub was not asked (add @main to ask it)")
        if known:
            return known
    engines = (engine for spec in specs for engine in allowed_engines(find_target(spec.target), spec))
    return facts_of(model, None, prefer_gguf=reads_only_gguf(engines))
