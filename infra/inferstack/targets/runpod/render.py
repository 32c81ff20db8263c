"""A plan as a request for a pod. Names, keys and the volume are added when the pod is rented."""

import json

from inferstack.api import Json
from inferstack.contract.launch import Draft
from inferstack.engines import find_engine
from inferstack.errors import Problem, SettingsError
from inferstack.models.facts import ModelFacts
from inferstack.planning.terms import disk_bytes
from inferstack.rented.container import PORT, container, others_of
from inferstack.rented.settings import room_for, too_small
from inferstack.spec import Spec
from inferstack.targets.runpod.settings import RunpodSettings
from inferstack_serving.launch import LAUNCH_VARIABLE

# The proxy cuts a request after 100 s without a byte.
_SILENCE_SECONDS = 75
# Of a request to the API. The name, the secrets' references and the volume are added later.
_MOST_BYTES = 102_400
_BYTES_ADDED = 1024
_BYTES_A_REFERENCE = 200


def render(draft: Draft) -> Json:
    """RunPod shows a pod's arguments and variables to every reader, so sensitive ones become its secrets."""
    spec, facts, plan, sensitive = draft.spec, draft.facts, draft.plan, draft.sensitive
    block, inside = spec.block_as(RunpodSettings), container(spec, facts, plan, _SILENCE_SECONDS, sensitive)
    image = find_engine(plan.engine).image
    private = {}
    if sensitive:
        private = {name: it for name in (*spec.engine_env, LAUNCH_VARIABLE) if (it := inside.environment[name])}
    pod = {
        "image": block.image or image.reference,
        "gpu": {
            "id": plan.provider_id,
            "count": plan.device_count,
            "minCudaVersion": block.min_cuda_version or image.cuda_version,
        },
        "cloud": block.cloud.upper(),
        "disk": block.disk_for(disk_bytes(facts.each)),
        "ports": [f"{PORT}/http"],
        # As JSON, each argument arrives whole; plain text would be split.
        "args": json.dumps({"entrypoint": inside.entrypoint, "cmd": inside.command}),
        "env": {name: value for name, value in inside.environment.items() if name not in private},
        **({"dataCenterIds": list(block.data_centers)} if block.data_centers and not block.volume_gb else {}),
    }
    others = others_of(draft, _SILENCE_SECONDS)
    _check_size(pod, private)
    return {"engine": plan.engine, "gateway": True, "pod": pod, "private": private, **others}


def _check_size(pod: Json, private: dict[str, str]) -> None:
    size = max(
        len(json.dumps(pod)) + _BYTES_A_REFERENCE * len(private), *map(len, map(json.dumps, ("", *private.values())))
    )
    if (excess := size + _BYTES_ADDED - _MOST_BYTES) > 0:
        reason = f"with engineEnv, chatTemplate and the addresses, is {excess} bytes more than RunPod takes for a pod"
        raise SettingsError([Problem("engineArgs", None, reason, "Shorten them, or put a long text on the volume")])


def storage_problems(spec: Spec, facts: ModelFacts) -> list[Problem]:
    block = spec.block_as(RunpodSettings)
    key, given = ("volumeGb", block.volume_gb) if block.volume_gb else ("diskGb", block.disk_gb)
    return list(too_small(f"runpod.{key}", given, room_for(facts.stored_bytes)))
