"""What a target's `deploy` function takes and returns."""

from dataclasses import dataclass
from typing import Any, TypeVar

import pulumi
from pulumi.dynamic import ResourceProvider

from inferstack.models.facts import ModelFacts
from inferstack.plan import Plan
from inferstack.spec import Spec

Value = TypeVar("Value")


@dataclass(frozen=True)
class Providers:
    """The entry classes of `providers.py`, which stands above every resource that needs one."""

    identity: ResourceProvider
    plan: ResourceProvider
    local_server: ResourceProvider
    rented_machine: ResourceProvider
    rented_volume: ResourceProvider
    readiness: ResourceProvider
    image_lease: ResourceProvider
    teardown_gate: ResourceProvider
    certificate_authority: ResourceProvider


@dataclass(frozen=True)
class Deployment:
    # The prefix of Pulumi resource names. `spec.name` is the endpoint's.
    name: str
    spec: Spec
    facts: ModelFacts
    plan: Plan
    fallbacks: tuple[Plan, ...]
    # Ten hex digits that mark all that this deployment makes. Unknown at the first preview.
    id: pulumi.Output[str]
    # Secrets. `api_key` is None when `auth` is false.
    api_key: pulumi.Output[str] | None
    previous_api_key: pulumi.Output[str] | None
    hf_token: pulumi.Output[str] | None
    # For every resource: the endpoint is the parent, and the identity outlives it.
    opts: pulumi.ResourceOptions
    providers: Providers
    scope: dict[str, str]
    # The user made `model`, `engineArgs` or `engineEnv` a secret.
    sensitive: bool = False

    def guarded(self, value: Value) -> pulumi.Input[Value]:
        """For an input that carries the model's address or the engine's arguments and variables."""
        return pulumi.Output.secret(value) if self.sensitive else value


@dataclass(frozen=True)
class Served:
    # The root, without /v1. It must depend on the resource that waited for the first reply.
    url: pulumi.Input[str | None]
    # Set these two only where they differ from the deployment's: a fallback was taken, a token is the key.
    plan: pulumi.Input[dict[str, Any]] | None = None
    api_key: pulumi.Input[str] | None = None
    predict_url: pulumi.Input[str | None] = None
    ca_certificate: pulumi.Input[str | None] = None
    # Exported as `deployment`, with the target and the id: how `inferstack` finds logs and ports. No secrets.
    locator: pulumi.Input[dict[str, Any]] | None = None
