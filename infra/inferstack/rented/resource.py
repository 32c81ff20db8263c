"""What both targets' `deploy` functions share: the machine's resource and its inputs."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

import pulumi
from pulumi import dynamic

from inferstack.api import Json
from inferstack.contract.deployment import Deployment
from inferstack.errors import Problem, SettingsError
from inferstack.models.facts import ModelFacts
from inferstack.plan import Plan
from inferstack.rented.cloud import Cloud
from inferstack.rented.settings import RentedSettings
from inferstack.resources.dynamic import Properties
from inferstack.spec import Spec

Renderer = Callable[[Plan], Json]

_AUTO_FALLBACK_LIMIT = 1.5
_SHORTEST_PRIVATE_TEXT = 6


class RentedMachine(dynamic.Resource, module="inferstack", name="RentedMachine"):
    url: pulumi.Output[str | None]
    plan: pulumi.Output[str]

    def __init__(
        self,
        deployment: Deployment,
        cloud: type[Cloud],
        render: Renderer,
        volume: pulumi.Input[Json] | None = None,
        ca_certificate: pulumi.Input[str] | None = None,
        ca_key: pulumi.Input[str] | None = None,
    ) -> None:
        spec = deployment.spec
        props = machine_inputs(spec, deployment.scope, (deployment.plan, *deployment.fallbacks), render)
        secrets: dict[str, Any] = {
            "apiKey": deployment.api_key,
            "previousApiKey": deployment.previous_api_key,
            "hfToken": deployment.hf_token,
            "caKey": ca_key,
            "settings": _private_texts(spec, deployment.facts) if deployment.sensitive else None,
        }
        props |= {
            "deploymentId": deployment.id,
            "candidates": deployment.guarded(props["candidates"]),
            "volume": volume,
            "caCertificate": ca_certificate,
            "secrets": pulumi.Output.secret({key: value for key, value in secrets.items() if value is not None}),
            "url": None,
            "plan": None,
        }
        opts = deployment.opts.merge(pulumi.ResourceOptions(additional_secret_outputs=["secrets"]))
        name = f"{deployment.name}-{cloud.kind.lower()}"
        super().__init__(deployment.providers.rented_machine, name, props, opts)


def machine_inputs(spec: Spec, scope: dict[str, str], plans: Sequence[Plan], render: Renderer) -> Properties:
    """The inputs that need no other resource. The first plan is the previewed one, the others its fallbacks."""
    candidates = [
        {"plan": plan.as_option(), "request": render(plan), "ceilingUsd": _ceiling(spec, plans[0])} for plan in plans
    ]
    return {
        "cloud": spec.target,
        "scope": scope,
        "paused": spec.paused,
        "candidates": json.dumps(candidates, sort_keys=True),
        "modelName": spec.name,
        "timeoutMinutes": spec.block_as(RentedSettings).start_timeout_minutes,
    }


def require(cloud: type[Cloud], spec: Spec, facts: ModelFacts, problems: Sequence[Problem]) -> None:
    """Raises all that the user has yet to supply. A preview needs no account, so there the key alone only warns."""
    if facts.gated and not spec.hf_token:
        way_out = "Accept its licence on the hub, then `pulumi config set --secret hfToken`"
        problems = [*problems, Problem("hfToken", None, f"is required, because {facts.repo} is gated", way_out)]
    if not os.environ.get(cloud.key_variable, "").strip():
        missing = Problem(cloud.key_variable, None, "is not set", f"Export an API key of your {cloud.title} account")
        if pulumi.runtime.is_dry_run() and not problems:
            pulumi.log.warn(f"{missing} `pulumi up` needs it.")
            return
        problems = [*problems, missing]
    if problems:
        raise SettingsError(problems)


def _ceiling(spec: Spec, previewed: Plan) -> float | None:
    """The plan is frozen and prices are not, so the limit is checked again when renting."""
    if spec.max_hourly_usd is not None or spec.hardware or not previewed.usd_per_hour:
        return spec.max_hourly_usd
    return previewed.usd_per_hour * _AUTO_FALLBACK_LIMIT


def _private_texts(spec: Spec, facts: ModelFacts) -> list[str]:
    values = (word.partition("=")[2] if word.startswith("-") else word for word in spec.engine_args)
    texts = (*values, *spec.engine_env.values(), urlsplit(facts.url or "").query)
    return [text for text in texts if len(text) >= _SHORTEST_PRIVATE_TEXT]
