"""The launch of a server on this machine. The program's and the models' paths are added when it starts."""

import json
from dataclasses import replace

from inferstack.contract.launch import Draft, stamp_of
from inferstack.core.records import Json
from inferstack.engines.launch import launch_of, with_origin
from inferstack.engines.llama_cpp.arguments import conversion_of, draft_conversion
from inferstack.engines.llama_cpp.mix import MIXES
from inferstack.engines.run import Run, runs_of
from inferstack.gateway.bundle import Bundle
from inferstack.targets.local.engine_files import engine_files_stamp
from inferstack.toolchain.llama_cpp.source import RELEASE

_LOCATING = {"reference", "source", "format", "path", "files"}
_WHERE_SET = {"projector", "adapters", "draft"}


def render(draft: Draft) -> Json:
    first, *others = (_model(draft, run) for run in runs_of(draft.spec, draft.facts, draft.plan))
    return {**first, "release": RELEASE, "code": Bundle.installed().digest, **({"others": others} if others else {})}


def _model(draft: Draft, run: Run) -> Json:
    references = run.settings.references.values()
    stamps = (*(stamp_of(draft.spec, reference) for reference in references), engine_files_stamp(run.settings))
    stamp = " with ".join(filter(None, stamps))
    launch = with_origin(replace(launch_of(run, draft.spec.auth), model_stamp=stamp), run.facts, draft.sensitive)
    # A draft has no name for clients, so that field says what it is converted to.
    launch = replace(launch, draft=launch.draft and replace(launch.draft, name=draft_conversion(run.settings.draft)))
    facts = run.facts.model_dump_json(include=_LOCATING)
    if more := run.facts.model_dump(mode="json", include=_WHERE_SET, exclude_defaults=True):
        facts = json.dumps(json.loads(facts) | more)
    quant = conversion_of(run.facts, run.task, getattr(run.settings.reference, "quant", None))
    # A launch that names none gets the reference's, or Q4_K_M. So one that was locked without keeps its file.
    if run.settings.prefix or run.task != "chat" or quant in MIXES:
        return {**_rendered(launch.to_json(), facts), "quant": quant}
    return _rendered(launch.to_json(), facts)


def _rendered(launch: str, facts: str) -> Json:
    # The gateway takes these two while it runs, so they are no part of what is locked.
    fields = {key: value for key, value in json.loads(launch).items() if key not in ("auth", "start_timeout_seconds")}
    return {"launch": fields, "facts": facts}
