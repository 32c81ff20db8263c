"""The Pulumi component."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import pulumi

from inferstack.contract.deployment import Deployment, Served
from inferstack.errors import InferstackError, Problem, SettingsError
from inferstack.models.facts import ModelFacts
from inferstack.plan import Choice, Plan
from inferstack.planning.summary import summary
from inferstack.providers import PROVIDERS
from inferstack.resources.frozen_plan import FrozenPlan
from inferstack.resources.identity import Identity
from inferstack.settings.parsing import parse_settings
from inferstack.settings.rules import KEY_RULE, is_valid_key
from inferstack.settings.stack_config import parse_stack_config
from inferstack.spec import Engine, Reach, Spec
from inferstack.targets import find_target
from inferstack.values import SecretValue, folded


class Endpoint(pulumi.ComponentResource):
    """A model behind an OpenAI-compatible URL. docs/settings.md describes the arguments.

    A target's own block is a mapping under the target's name, such as `local={"port": 8001}`.
    """

    url: pulumi.Output[str | None]
    base_url: pulumi.Output[str | None]
    model_name: pulumi.Output[str]
    api_key: pulumi.Output[str | None]
    reach: pulumi.Output[Reach]
    plan: pulumi.Output[dict[str, Any]]
    predict_url: pulumi.Output[str | None]
    ca_certificate: pulumi.Output[str | None]
    deployment: pulumi.Output[dict[str, Any]]

    def __init__(
        self,
        resource_name: str,
        *,
        target: str | None = None,
        model: str | os.PathLike[str] | None = None,
        name: str | None = None,
        engine: Engine | None = None,
        hardware: str | Sequence[str] | None = None,
        context: int | str | None = None,
        concurrency: int | None = None,
        min_replicas: int | None = None,
        max_replicas: int | None = None,
        paused: bool | None = None,
        max_hourly_usd: float | None = None,
        api_key: pulumi.Input[str] | None = None,
        previous_api_key: pulumi.Input[str] | None = None,
        hf_token: pulumi.Input[str] | None = None,
        auth: bool | None = None,
        engine_args: Sequence[str] | None = None,
        engine_env: Mapping[str, str] | None = None,
        fit_check: Literal["error", "warn"] | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **blocks: Mapping[str, Any],
    ) -> None:
        settings = {
            "target": target, "model": model, "name": name, "engine": engine, "hardware": hardware,
            "context": context, "concurrency": concurrency, "minReplicas": min_replicas,
            "maxReplicas": max_replicas, "paused": paused, "maxHourlyUsd": max_hourly_usd, "apiKey": api_key,
            "previousApiKey": previous_api_key, "hfToken": hf_token, "auth": auth, "engineArgs": engine_args,
            "engineEnv": engine_env, "fitCheck": fit_check, **blocks,
        }  # fmt: skip
        try:
            spec = parse_settings(settings, default_name=resource_name)
        except SettingsError as error:
            raise pulumi.RunError(f"Endpoint {resource_name}: {error}") from None
        self._register(resource_name, spec, False, opts)

    @classmethod
    def from_config(cls, resource_name: str = "endpoint", opts: pulumi.ResourceOptions | None = None) -> Self:
        """The endpoint that the stack's configuration describes."""
        config = pulumi.runtime.get_config_env()
        try:
            spec = parse_stack_config(config, pulumi.get_stack(), pulumi.get_project())
        except SettingsError as error:
            raise pulumi.RunError(str(error)) from None
        sensitive = False
        for key in config:
            setting = folded(key.rpartition(":")[2].partition(".")[0])
            if pulumi.runtime.is_config_secret(key):
                sensitive |= setting in ("model", "engineargs", "engineenv")
            elif setting in ("apikey", "previousapikey", "hftoken") and config[key]:
                pulumi.log.warn(f"{key} is in the stack file in clear. Use `pulumi config set --secret {key}`.")
        endpoint = cls.__new__(cls)
        endpoint._register(resource_name, spec, sensitive, opts)
        return endpoint

    def export(self) -> None:
        """Makes the endpoint's outputs the stack's."""
        for name, value in self._outputs.items():
            pulumi.export(name, value)

    def _register(self, name: str, spec: Spec, sensitive: bool, opts: pulumi.ResourceOptions | None) -> None:
        target = find_target(spec.target)
        super().__init__("inferstack:index:Endpoint", name, None, opts)
        inside = pulumi.ResourceOptions(parent=self)
        frozen = FrozenPlan(PROVIDERS.plan, f"{name}-plan", spec, sensitive, inside)
        identity = Identity(PROVIDERS.identity, f"{name}-identity", spec, target.scope(spec), inside)
        key = _checked_key("apiKey", spec.api_key) if spec.api_key else identity.generated_key

        def serve(facts_json: str, choice_json: str) -> Served:
            facts, choice = (
                ModelFacts.model_validate_json(facts_json),
                Choice.model_validate_json(choice_json),
            )
            pulumi.log.info("\n".join((summary(choice.plan), *facts.notes)), self)
            for warning in choice.warnings:
                pulumi.log.warn(warning, self)
            previous = spec.previous_api_key
            deployment = Deployment(
                name, spec, facts, choice.plan, choice.fallbacks,
                id=identity.id,
                api_key=key if spec.auth else None,
                previous_api_key=_checked_key("previousApiKey", previous) if previous else None,
                hf_token=pulumi.Output.secret(spec.hf_token.value) if spec.hf_token else None,
                opts=pulumi.ResourceOptions(parent=self, depends_on=[identity]),
                providers=PROVIDERS,
                scope=target.scope(spec),
                sensitive=sensitive,
            )  # fmt: skip
            try:
                served = target.deploy(deployment)
            except InferstackError as error:
                raise pulumi.RunError(str(error)) from None
            return served

        # The plan is known at preview, so the resources made in this `apply` show there.
        planned = pulumi.Output.unsecret(pulumi.Output.all(frozen.facts, frozen.choice))
        served = planned.apply(lambda texts: serve(*texts))
        chosen = planned.apply(lambda texts: Choice.model_validate_json(texts[1]).plan)

        self.url = served.apply(lambda it: it.url)
        self.base_url = self.url.apply(lambda url: f"{url}/v1" if url else None)
        self.model_name = pulumi.Output.from_input(spec.name)
        self.api_key = served.apply(lambda it: _key_of(it, key)) if spec.auth else pulumi.Output.from_input(None)
        self.reach = pulumi.Output.from_input(target.reach(spec))
        self.plan = served.apply(lambda it: chosen.apply(Plan.as_option) if it.plan is None else it.plan)
        self.predict_url = served.apply(lambda it: it.predict_url)
        self.ca_certificate = served.apply(lambda it: it.ca_certificate)
        self.deployment = pulumi.Output.all(identity.id, chosen, served.apply(lambda it: it.locator)).apply(
            lambda parts: _whereabouts(spec, *parts)
        )
        self._outputs = {
            "url": self.url, "baseUrl": self.base_url, "modelName": self.model_name, "apiKey": self.api_key,
            "reach": self.reach, "plan": self.plan, "predictUrl": self.predict_url,
            "caCertificate": self.ca_certificate, "deployment": self.deployment,
        }  # fmt: skip
        self.register_outputs(self._outputs)


def _whereabouts(spec: Spec, deployment_id: str, plan: Plan, locator: dict[str, Any] | None) -> dict[str, Any]:
    price = {"pausedUsdPerHour": plan.paused_usd_per_hour} if spec.paused else {}
    return {"target": spec.target, "id": deployment_id, "paused": spec.paused, **price, **(locator or {})}


def _key_of(served: Served, default: pulumi.Output[str]) -> pulumi.Output[str]:
    return pulumi.Output.secret(default if served.api_key is None else served.api_key)


def _checked_key(setting: str, secret: SecretValue) -> pulumi.Output[str]:
    """A key that is an `Output` could not be checked with the other settings."""

    def checked(key: object) -> str:
        if not isinstance(key, str) or not is_valid_key(key.strip()):
            raise pulumi.RunError(str(Problem(setting, None, "is not usable as a key", KEY_RULE)))
        return key.strip()

    return pulumi.Output.secret(secret.value).apply(checked)
