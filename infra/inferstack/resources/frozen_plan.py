"""Keeps the model's revision and the plan in the state, until the settings behind them change.

The work happens in `check`: it alone sees the old inputs, and what it returns is known at preview.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import pulumi
from pulumi import dynamic

from inferstack.contract.target import Target
from inferstack.models.facts import ModelFacts
from inferstack.models.reference import LocalModel
from inferstack.resources.dynamic import Properties, is_unknown
from inferstack.spec import Spec

_WITHOUT_EFFECT_ON_PLAN = {"name", "paused", "apiKey", "previousApiKey", "hfToken"}
_STORED = ("settings", "model", "facts", "choice")


class FrozenPlan(dynamic.Resource, module="inferstack", name="Plan"):
    facts: pulumi.Output[str]
    choice: pulumi.Output[str]

    def __init__(
        self, provider: dynamic.ResourceProvider, name: str, spec: Spec, sensitive: bool, opts: pulumi.ResourceOptions
    ) -> None:
        settings = {key: value for key, value in spec.to_settings().items() if key not in _WITHOUT_EFFECT_ON_PLAN}
        texts = {"settings": json.dumps(settings, sort_keys=True), "model": model_stamp(spec), "facts": ""}
        props = {
            **{key: pulumi.Output.secret(text) if sensitive else text for key, text in texts.items()},
            "choice": None,
            "hfToken": pulumi.Output.secret(spec.hf_token.value) if spec.hf_token else None,
        }
        super().__init__(provider, name, props, opts)


class PlanLifecycle(dynamic.ResourceProvider):
    def __init__(self, parse: Callable[[Properties, str], Spec], targets: Mapping[str, Target]) -> None:
        self._parse, self._targets = parse, targets

    def check(self, olds: Properties, news: Properties) -> dynamic.CheckResult:
        same_model = olds.get("model") == news["model"]
        if same_model and olds.get("settings") == news["settings"]:
            return dynamic.CheckResult(_stored(olds), [])

        # Imported late, so that an `up` with no changes loads neither the hub client nor the planner.
        from inferstack.contract.planner import choose_plan, read_facts

        spec = self._parse(json.loads(news["settings"]), "endpoint")
        token = None if is_unknown(news.get("hfToken")) else news.get("hfToken")
        target, (model,) = self._targets[spec.target], spec.models
        facts = ModelFacts.model_validate_json(olds["facts"]) if same_model else read_facts(target, spec, model, token)
        planned = {"facts": facts.model_dump_json(), "choice": choose_plan(target, spec, [facts]).model_dump_json()}
        return dynamic.CheckResult(_stored({**news, **planned}), [])

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=_stored(olds) != _stored(news))

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult("plan", _stored(props))

    def update(self, _id: str, _olds: Properties, news: Properties) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_stored(news))


def _stored(props: Properties) -> Properties:
    return {key: props.get(key) for key in _STORED}


def model_stamp(spec: Spec) -> str:
    """Changes when the facts must be read again. A file on disk can change under the same name."""
    stamp = f"{spec.model} for {spec.engine or spec.target}"
    if not isinstance(spec.model, LocalModel):
        return stamp
    try:
        files = _weight_files(spec.model.path)
        changed = max((file.stat().st_mtime_ns for file in files), default=0)
        return f"{stamp}, {sum(file.stat().st_size for file in files)} bytes at {changed}"
    except OSError:
        return f"{stamp}, unreadable"


def _weight_files(path: Path) -> list[Path]:
    return [*path.glob("*.gguf"), *path.glob("*.safetensors")] if path.is_dir() else [path]
