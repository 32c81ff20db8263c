"""A pod and, if asked for, its network volume."""

import json

import pulumi
from pulumi import dynamic

from inferstack.contract.deployment import Deployment, Served
from inferstack.rented.resource import RentedMachine, require
from inferstack.targets.runpod.cloud import Runpod
from inferstack.targets.runpod.render import render, storage_problems
from inferstack.targets.runpod.settings import RunpodSettings


class NetworkVolume(dynamic.Resource, module="inferstack", name="NetworkVolume"):
    def __init__(self, deployment: Deployment, block: RunpodSettings) -> None:
        props = {
            "deploymentId": deployment.id,
            "sizeGb": block.volume_gb,
            "dataCenters": list(block.data_centers),
            "gpus": list(dict.fromkeys(plan.provider_id for plan in (deployment.plan, *deployment.fallbacks))),
            "dataCenter": None,
        }
        super().__init__(deployment.providers.rented_volume, f"{deployment.name}-volume", props, deployment.opts)
        self.data_center: pulumi.Output[str] = vars(self)["dataCenter"]


def deploy(deployment: Deployment) -> Served:
    spec, facts = deployment.spec, deployment.facts
    block = spec.block_as(RunpodSettings)
    require(Runpod, spec, facts, storage_problems(spec, facts))
    volume = NetworkVolume(deployment, block) if block.volume_gb else None
    pod = RentedMachine(
        deployment,
        Runpod,
        lambda plan: render(spec, facts, plan, deployment.sensitive),
        volume={"id": volume.id, "dataCenter": volume.data_center} if volume else None,
    )
    return Served(url=pod.url, plan=pod.plan.apply(json.loads), locator={"machineId": pod.id})
