"""The `local` target's one resource."""

import json

import pulumi
from pulumi import dynamic

from inferstack.contract.deployment import Deployment, Served
from inferstack.targets.local.record import ServerRecord
from inferstack.targets.local.settings import LocalSettings


class Server(dynamic.Resource, module="inferstack", name="LocalServer"):
    port: pulumi.Output[float | None]


def deploy(deployment: Deployment) -> Served:
    spec, plan = deployment.spec, deployment.plan
    settings = spec.block_as(LocalSettings)
    live = {"auth": spec.auth, "start_timeout_seconds": settings.start_timeout_seconds}
    inputs = ServerRecord.inputs(
        deployment_id=deployment.id,
        launch=deployment.guarded(json.dumps(deployment.launch["launch"] | live, sort_keys=True)),
        facts=deployment.guarded(deployment.launch["facts"]),
        release=deployment.launch["release"],
        quant=getattr(spec.model, "quant", None),
        server_path=settings.server_path,
        on_gpu=plan.device == "gpu",
        wanted_port=settings.port,
        paused=spec.paused,
        keys=pulumi.Output.secret(dict(deployment.keys)),
        hf_token=deployment.hf_token,
        needed_bytes=plan.needed_bytes,
        available_bytes=plan.available_bytes,
        upgrading=deployment.upgrading,
        port=None,
    )
    server = Server(deployment.providers.local_server, f"{deployment.name}-server", inputs, deployment.opts)
    url = server.port.apply(lambda port: f"http://127.0.0.1:{int(port)}" if port else None)
    return Served(
        url=url,
        predict_url=url.apply(lambda root: f"{root}/v1/models/{spec.name}:predict" if root else None),
        locator=server.port.apply(lambda port: {"port": int(port) if port else None}),
    )
