"""A plan as a request for a pod. Names, keys and the volume are added when the pod is rented."""

import base64
import json

from inferstack.api import Json
from inferstack.contract.launch import Draft
from inferstack.engines import find_engine
from inferstack.errors import Problem
from inferstack.models.facts import ModelFacts
from inferstack.rented.container import PORT, container
from inferstack.rented.settings import room_for, too_small
from inferstack.spec import Spec
from inferstack.targets.runpod.settings import RunpodSettings


def render(draft: Draft) -> Json:
    """RunPod shows a pod's arguments and variables to every reader, so sensitive ones become its secrets."""
    spec, facts, plan, sensitive = draft.spec, draft.facts, draft.plan, draft.sensitive
    block, inside = spec.block_as(RunpodSettings), container(spec, facts, plan)
    image = find_engine(plan.engine).image
    private = {}
    if sensitive:
        arguments = base64.b64encode("".join(f"{word}\0" for word in inside.command).encode()).decode()
        private = {**{name: it for name, it in spec.engine_env.items() if it}, "INFERSTACK_ARGUMENTS": arguments}
    pod = {
        "image": block.image or image.reference,
        "gpu": {
            "id": plan.provider_id,
            "count": plan.device_count,
            "minCudaVersion": block.min_cuda_version or image.cuda_version,
        },
        "cloud": block.cloud.upper(),
        "disk": block.disk_for(facts.weights_bytes),
        "ports": [f"{PORT}/http"],
        # As JSON, each argument arrives whole; plain text would be split.
        "args": json.dumps({"entrypoint": inside.entrypoint, "cmd": [] if sensitive else inside.command}),
        "env": {name: value for name, value in inside.environment.items() if name not in private},
        **({"dataCenterIds": list(block.data_centers)} if block.data_centers and not block.volume_gb else {}),
    }
    return {"engine": plan.engine, "pod": pod, "private": private}


def storage_problems(spec: Spec, facts: ModelFacts) -> list[Problem]:
    block = spec.block_as(RunpodSettings)
    key, given = ("volumeGb", block.volume_gb) if block.volume_gb else ("diskGb", block.disk_gb)
    return list(too_small(f"runpod.{key}", given, room_for(facts.weights_bytes)))
