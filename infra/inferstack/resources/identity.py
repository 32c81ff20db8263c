"""A deployment's random id and generated key. Deleting it sweeps up whatever still carries the id."""

import secrets
from collections.abc import Mapping

import pulumi
from pulumi import dynamic

from inferstack.contract.abilities import Sweeps
from inferstack.contract.target import Target
from inferstack.resources.dynamic import Properties
from inferstack.spec import Spec


class Identity(dynamic.Resource, module="inferstack", name="Identity"):
    def __init__(
        self,
        provider: dynamic.ResourceProvider,
        name: str,
        spec: Spec,
        scope: dict[str, str],
        opts: pulumi.ResourceOptions,
    ) -> None:
        props = {
            "place": {"target": spec.target, "scope": scope},
            "userChosen": spec.api_key is not None,
            "generatedKey": None,
        }
        secret = pulumi.ResourceOptions(additional_secret_outputs=["generatedKey"])
        super().__init__(provider, name, props, opts.merge(secret))
        self.generated_key: pulumi.Output[str] = vars(self)["generatedKey"]


class IdentityLifecycle(dynamic.ResourceProvider):
    def __init__(self, targets: Mapping[str, Target]) -> None:
        self._targets = targets

    def create(self, props: Properties) -> dynamic.CreateResult:
        outputs = {"places": [props["place"]], "userChosen": props["userChosen"], "generatedKey": _new_key()}
        return dynamic.CreateResult(secrets.token_hex(5), outputs)

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        changes = news["place"] not in olds["places"] or news["userChosen"] != olds["userChosen"]
        return dynamic.DiffResult(changes=changes)

    def update(self, _id: str, olds: Properties, news: Properties) -> dynamic.UpdateResult:
        # Earlier places stay listed: a failed update may have left something there.
        places = olds["places"] if news["place"] in olds["places"] else [*olds["places"], news["place"]]
        # A key that the user rotated away from must not come back when `apiKey` is removed.
        key = _new_key() if news["userChosen"] and not olds["userChosen"] else olds["generatedKey"]
        return dynamic.UpdateResult({"places": places, "userChosen": news["userChosen"], "generatedKey": key})

    def delete(self, deployment_id: str, props: Properties) -> None:
        for place in props["places"]:
            if isinstance(target := self._targets[place["target"]], Sweeps):
                target.sweep(deployment_id, place.get("scope") or {})


def _new_key() -> str:
    return f"sk-{secrets.token_hex(24)}"
