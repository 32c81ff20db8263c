"""The `local` target's one resource."""

from dataclasses import replace

import pulumi
from pulumi import dynamic

from inferstack.contract.deployment import Deployment, Served
from inferstack.engines.launch import launch_of
from inferstack.engines.run import sole_run
from inferstack.resources.frozen_plan import model_stamp
from inferstack.targets.local.settings import LocalSettings


class Server(dynamic.Resource, module="inferstack", name="LocalServer"):
    port: pulumi.Output[float | None]


def deploy(deployment: Deployment) -> Served:
    spec, plan = deployment.spec, deployment.plan
    settings = spec.block_as(LocalSettings)
    launch = replace(
        launch_of(sole_run(spec, deployment.facts, plan), spec.auth),
        start_timeout_seconds=settings.start_timeout_seconds,
        model_stamp=model_stamp(spec),
    )
    inputs = {
        "deploymentId": deployment.id,
        "launch": deployment.guarded(launch.to_json()),
        "facts": deployment.guarded(
            deployment.facts.model_dump_json(include={"reference", "source", "format", "path", "files"})
        ),
        "quant": getattr(spec.model, "quant", None),
        "serverPath": settings.server_path,
        "wantedPort": settings.port,
        "paused": spec.paused,
        "apiKey": deployment.api_key,
        "previousApiKey": deployment.previous_api_key,
        "hfToken": deployment.hf_token,
        "neededBytes": plan.needed_bytes,
        "availableBytes": plan.available_bytes,
        "port": None,
    }
    server = Server(deployment.providers.local_server, f"{deployment.name}-server", inputs, deployment.opts)
    url = server.port.apply(lambda port: f"http://127.0.0.1:{int(port)}" if port else None)
    return Served(
        url=url,
        predict_url=url.apply(lambda root: f"{root}/v1/models/{spec.name}:predict" if root else None),
        locator=server.port.apply(lambda port: {"port": int(port) if port else None}),
    )
