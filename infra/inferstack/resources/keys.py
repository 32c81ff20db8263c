"""Remembers the keys that an endpoint had, before a machine gets others. So `up` can prove that they have ended."""

from collections.abc import Mapping

import pulumi
from pulumi import dynamic
from pydantic import Field

from inferstack.records import Record
from inferstack.resources.dynamic import Properties, has_unknown

_MOST_RETIRED = 4


class KeyRecord(Record):
    keys: dict[str, str] = Field(default_factory=dict, repr=False)
    # The newest first.
    retired: list[str] = Field(default_factory=list, repr=False)


class Keys(dynamic.Resource, module="inferstack", name="Keys"):
    retired: pulumi.Output[list[str]]

    def __init__(
        self,
        provider: dynamic.ResourceProvider,
        name: str,
        keys: Mapping[str, pulumi.Output[str]],
        opts: pulumi.ResourceOptions,
    ) -> None:
        inputs = KeyRecord.inputs(keys=pulumi.Output.secret(dict(keys)), retired=None)
        secret = pulumi.ResourceOptions(additional_secret_outputs=["keys", "retired"])
        super().__init__(provider, name, inputs, opts.merge(secret))


class KeysLifecycle(dynamic.ResourceProvider):
    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=has_unknown(news) or KeyRecord.read(olds).keys != KeyRecord.read(news).keys)

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult("keys", KeyRecord.read(props).stored())

    def update(self, _id: str, olds: Properties, news: Properties) -> dynamic.UpdateResult:
        old, keys = KeyRecord.read(olds), KeyRecord.read(news).keys
        retired = [key for key in dict.fromkeys((*old.keys.values(), *old.retired)) if key not in keys.values()]
        return dynamic.UpdateResult(KeyRecord(keys=keys, retired=retired[:_MOST_RETIRED]).stored())
