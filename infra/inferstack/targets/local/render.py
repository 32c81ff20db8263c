"""The launch of a server on this machine. The program's and the model's paths are added when it starts."""

import json
from dataclasses import replace

from inferstack.contract.launch import Draft, FormerResources, model_stamp
from inferstack.engines.launch import launch_of, with_origin
from inferstack.engines.run import sole_run
from inferstack.records import Json
from inferstack.toolchain.source import RELEASE

_FORMAT_ONE_RELEASE = "0.3.36"


def render(draft: Draft) -> Json:
    run = sole_run(draft.spec, draft.facts, draft.plan)
    launch = replace(launch_of(run, draft.spec.auth), model_stamp=model_stamp(draft.spec))
    launch = with_origin(launch, draft.facts, draft.sensitive)
    facts = draft.facts.model_dump_json(include={"reference", "source", "format", "path", "files"})
    return _rendered(launch.to_json(), facts, RELEASE)


def inherit(former: FormerResources) -> Json | None:
    inputs = former.inputs_of("LocalServer")
    return inputs and _rendered(inputs["launch"], inputs["facts"], _FORMAT_ONE_RELEASE)


def _rendered(launch: str, facts: str, release: str) -> Json:
    # The gateway takes these two while it runs, so they are no part of what is frozen.
    fields = {key: value for key, value in json.loads(launch).items() if key not in ("auth", "start_timeout_seconds")}
    return {"launch": fields, "facts": facts, "release": release}
