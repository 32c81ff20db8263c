"""What clients lose, or must do differently, after a change."""

from collections.abc import Iterator
from dataclasses import replace

from inferstack.engines import find_engine
from inferstack.engines.options import EngineOptions
from inferstack.engines.run import Run
from inferstack.inference_service.target import ServiceTarget
from inferstack.review.checks import Checked
from inferstack.spec import Spec
from inferstack.targets import find_target

_TOOLS, _REASONING = "tool calls", "the reasoning parser, so that thoughts come as part of the reply"


def for_clients(old: Checked, new: Checked) -> Iterator[str]:
    before, after = old.spec, new.spec
    if not (before and after):
        return
    if before.name != after.name:
        yield f"Clients must send the model name {after.name} in place of {before.name}."
    yield from _access(before, after)
    if after.min_replicas == 0 < before.min_replicas:
        yield "It scales to zero: after a quiet spell, a request waits for the model to load."
    if not (old.plan and new.plan):
        return
    is_known = (old.is_planned and new.is_planned) or before.context != after.context
    if is_known and new.plan.context < old.plan.context:
        yield f"Shorter context: requests of over {new.plan.context} tokens are refused. It was {old.plan.context}."
    had, has = _abilities(old), _abilities(new)
    for ability in (_TOOLS, _REASONING):
        if (had[ability], has[ability]) == (True, False):
            yield f"Clients lose {ability}."
        elif (had[ability], has[ability]) in ((True, None), (None, False)):
            yield f"Clients may lose {ability}."


def _access(before: Spec, after: Spec) -> Iterator[str]:
    was, now = (find_target(spec.target).reach(spec) for spec in (before, after))
    if now == "public" != was:
        yield "It becomes public: the URL can be reached from the internet."
    elif was != now:
        only = "inside the cluster" if now == "cluster" else "on the machine that runs it"
        yield f"Its reach changes from {was} to {now}: only clients {only} can call it."
    if before.auth != after.auth:
        yield (
            "Clients need a key from now on."
            if after.auth
            else "It needs no key any more: whoever reaches it is served."
        )
    elif after.auth and before.target != after.target and "openshift" in (before.target, after.target):
        yield "The key in use ends, since OpenShift AI takes only its own tokens. Clients need the new apiKey output."
    if _has_predict_url(before) and not _has_predict_url(after):
        yield "The predictUrl output is lost."


def _has_predict_url(spec: Spec) -> bool:
    return spec.target == "local" or isinstance(find_target(spec.target), ServiceTarget)


def _abilities(checked: Checked) -> dict[str, bool | None]:
    """Of the first model. None where only its chat template, or facts that are out of reach, could tell."""
    assert checked.spec and checked.plan
    run = Run(checked.spec.models[0], checked.facts[0], checked.plan.models[0], checked.plan)
    if run.plan.engine == "vllm":
        unknown = None if checked.unchecked else False
        return {ability: found or unknown for ability, found in _parsers(run).items()}
    # llama.cpp goes by the template. The families that get a parser in vLLM are those known to have the ability.
    known = _parsers(replace(run, settings=replace(run.settings, engine_args=())))
    options = EngineOptions(run.settings)
    plain = options.is_on("--no-jinja")
    unparsed = options.text("--reasoning-format", "LLAMA_ARG_THINK") == "none"
    return {
        _TOOLS: False if plain else known[_TOOLS] or None,
        _REASONING: False if plain or unparsed else known[_REASONING] or None,
    }


def _parsers(run: Run) -> dict[str, bool]:
    arguments = tuple(find_engine("vllm").arguments(run))
    options = EngineOptions(replace(run.settings, engine_args=arguments))
    return {
        _TOOLS: bool(options.find("--tool-call-parser") and options.find("--enable-auto-tool-choice")),
        _REASONING: bool(options.find("--reasoning-parser")),
    }
