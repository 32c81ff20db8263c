"""Remembers the keys that an endpoint had, before a machine gets others. So `up` can prove that they have ended.

It also makes the control key, which changes the others in a running gateway and is no output.
"""

import secrets
from collections.abc import Mapping

import pulumi
from pulumi import dynamic
from pydantic import Field

from inferstack.contract.deployment import API_KEY
from inferstack.records import Record
from inferstack.resources.dynamic import Properties, has_unknown

_MOST_RETIRED = 4


class KeyRecord(Record):
    keys: dict[str, str] = Field(default_factory=dict, repr=False)
    # The newest first.
    retired: list[str] = Field(default_factory=list, repr=False)
    control_key: str | None = Field(default=None, repr=False)


class Keys(dynamic.Resource, module="inferstack", name="Keys"):
    retired: pulumi.Output[list[str]]

    def __init__(
        self,
        provider: dynamic.ResourceProvider,
        name: str,
        keys: Mapping[str, pulumi.Output[str]],
        opts: pulumi.ResourceOptions,
    ) -> None:
        inputs = KeyRecord.inputs(keys=pulumi.Output.secret(dict(keys)), retired=None, control_key=None)
        secret = pulumi.ResourceOptions(additional_secret_outputs=["keys", "retired", "controlKey"])
        super().__init__(provider, name, inputs, opts.merge(secret))
        self.control_key: pulumi.Output[str] = vars(self)["controlKey"]


class KeysLifecycle(dynamic.ResourceProvider):
    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        old = KeyRecord.read(olds)
        changes = has_unknown(news) or not old.control_key or old.keys != KeyRecord.read(news).keys
        if (
            not has_unknown(news)
            and (new := KeyRecord.read(news).keys)
            and old.keys.get(API_KEY) not in (None, *new.values())
        ):
            pulumi.log.warn(
                "The key in use ends, and its clients get 401. To move them over first, set previousApiKey."
            )
        return dynamic.DiffResult(changes=changes)

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult("keys", KeyRecord(keys=KeyRecord.read(props).keys, control_key=_new_key()).stored())

    def update(self, _id: str, olds: Properties, news: Properties) -> dynamic.UpdateResult:
        old, keys = KeyRecord.read(olds), KeyRecord.read(news).keys
        retired = [key for key in dict.fromkeys((*old.keys.values(), *old.retired)) if key not in keys.values()]
        new = KeyRecord(keys=keys, retired=retired[:_MOST_RETIRED], control_key=old.control_key or _new_key())
        return dynamic.UpdateResult(new.stored())


def _new_key() -> str:
    return secrets.token_hex(24)
