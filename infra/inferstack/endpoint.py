"""The Pulumi component."""

import json
from typing import Any, Self

import pulumi

from inferstack.contract.deployment import API_KEY, PREVIOUS_API_KEY, Deployment, Served
from inferstack.errors import InferstackError, Problem, SettingsError
from inferstack.plan import Plan
from inferstack.planning.summary import summary
from inferstack.providers import PROVIDERS
from inferstack.records import Json, digest
from inferstack.resources.frozen_plan import FrozenPlan, PlanRecord
from inferstack.resources.identity import Identity
from inferstack.resources.keys import Keys
from inferstack.settings.parsing import parse_settings
from inferstack.settings.rules import KEY_RULE, is_valid_key
from inferstack.settings.stack_config import parse_stack_config
from inferstack.spec import Reach, Spec
from inferstack.targets import find_target
from inferstack.values import SecretValue, folded


class Endpoint(pulumi.ComponentResource):
    """A model behind an OpenAI-compatible URL. It takes the settings of docs/settings.md, in snake case.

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

    def __init__(self, resource_name: str, *, opts: pulumi.ResourceOptions | None = None, **settings: Any) -> None:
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
        frozen = FrozenPlan(PROVIDERS.plan, f"{name}-plan", spec, target, sensitive, self)
        identity = Identity(PROVIDERS.identity, f"{name}-identity", spec, target.scope(spec), inside)
        keys = _keys(spec, identity.generated_key)
        ring = Keys(PROVIDERS.keys, f"{name}-keys", keys, inside)

        def serve(record: PlanRecord) -> Served:
            facts, choice = record.model_facts, record.chosen
            pulumi.log.info("\n".join((summary(choice.plan), *facts.notes)), self)
            for warning in choice.warnings:
                pulumi.log.warn(warning, self)
            deployment = Deployment(
                name, record.settled(spec, target), facts, choice.plan, choice.fallbacks,
                launches={hardware: launch.rendered for hardware, launch in record.by_hardware.items()},
                id=identity.id,
                keys=keys,
                retired_keys=ring.retired,
                control_key=ring.control_key,
                hf_token=pulumi.Output.secret(spec.hf_token.value) if spec.hf_token else None,
                opts=pulumi.ResourceOptions(parent=self, depends_on=[identity]),
                providers=PROVIDERS,
                scope=target.scope(spec),
                sensitive=sensitive,
                former=json.loads(record.former),
                upgrading=frozen.upgrading,
            )  # fmt: skip
            try:
                return target.deploy(deployment)
            except InferstackError as error:
                raise pulumi.RunError(str(error)) from None

        # The plan is known at preview, so the resources made in this `apply` show there.
        served = frozen.record.apply(serve)
        chosen = frozen.record.apply(lambda record: record.chosen.plan)

        self.url = served.apply(lambda it: it.url)
        self.base_url = self.url.apply(lambda url: f"{url}/v1" if url else None)
        self.model_name = pulumi.Output.from_input(spec.name)
        self.api_key = served.apply(lambda it: _key_of(it, keys[API_KEY])) if keys else pulumi.Output.from_input(None)
        self.reach = frozen.record.apply(lambda record: target.reach(record.settled(spec, target)))
        self.plan = served.apply(lambda it: chosen.apply(Plan.as_option) if it.plan is None else it.plan)
        self.predict_url = served.apply(lambda it: it.predict_url)
        self.ca_certificate = served.apply(lambda it: it.ca_certificate)
        self.deployment = pulumi.Output.all(
            identity.id, frozen.record, self.plan, served.apply(lambda it: it.locator)
        ).apply(lambda parts: _whereabouts(spec, *parts))
        self._outputs = {
            "url": self.url, "baseUrl": self.base_url, "modelName": self.model_name, "apiKey": self.api_key,
            "reach": self.reach, "plan": self.plan, "predictUrl": self.predict_url,
            "caCertificate": self.ca_certificate, "deployment": self.deployment,
        }  # fmt: skip
        self.register_outputs(self._outputs)


def _whereabouts(spec: Spec, deployment_id: str, record: PlanRecord, option: Json, locator: Json | None) -> Json:
    price = {"pausedUsdPerHour": record.chosen.plan.paused_usd_per_hour} if spec.paused else {}
    launch = record.by_hardware[option["hardware"]]
    stamp = {"version": launch.version, "digest": digest(launch.rendered)}
    return {
        "target": spec.target,
        "id": deployment_id,
        "paused": spec.paused,
        "launch": stamp,
        **price,
        **(locator or {}),
    }


def _keys(spec: Spec, generated: pulumi.Output[str]) -> dict[str, pulumi.Output[str]]:
    given = {API_KEY: spec.api_key, PREVIOUS_API_KEY: spec.previous_api_key}
    chosen = {name: _checked_key(name, secret) for name, secret in given.items() if secret}
    return {API_KEY: generated, **chosen} if spec.auth else {}


def _key_of(served: Served, default: pulumi.Output[str]) -> pulumi.Output[str]:
    return pulumi.Output.secret(default if served.api_key is None else served.api_key)


def _checked_key(setting: str, secret: SecretValue) -> pulumi.Output[str]:
    """A key that is an `Output` could not be checked with the other settings."""

    def checked(key: object) -> str:
        if not isinstance(key, str) or not is_valid_key(key.strip()):
            raise pulumi.RunError(str(Problem(setting, None, "is not usable as a key", KEY_RULE)))
        return key.strip()

    return pulumi.Output.secret(secret.value).apply(checked)
