"""Words a configuration for the gateway that runs, which may be an earlier release's."""

import json

from inferstack.records import Json
from inferstack.targets.local.record import ServerRecord
from inferstack_serving.keys import key_digests
from inferstack_serving.launch import LaunchSpec
from inferstack_serving.orders import beyond

# A format 1 gateway lists nothing, and drops what it does not know.
_FORMAT_ONE_FIELDS = (
    "model_name", "engine", "command", "context", "concurrency", "environment", "model_path", "model_stamp",
    "download", "cache_dir", "host", "port", "auth", "start_timeout_seconds", "drain_seconds",
)  # fmt: skip
_FORMAT_ONE = ("models", *(f"models.{name}" for name in _FORMAT_ONE_FIELDS))


def understands(status: Json, launch: LaunchSpec) -> bool:
    # The model is on disk by the time that the gateway hears of it.
    fields = {**json.loads(launch.to_json()), "download": None}
    return not beyond(status.get("understands", _FORMAT_ONE), {"models": [fields]})


def order_for(status: Json | None, launch: LaunchSpec, record: ServerRecord, make_room: bool) -> Json:
    if status is not None and "understands" not in status:
        keys = list(record.keys.values())
        return {"launch": launch.to_json(), "keys": keys, "fingerprint": record.fingerprint, "makeRoom": make_room}
    parts = {"models": [json.loads(launch.to_json())], "keys": key_digests(record.keys)}
    return {"configuration": {**parts, "fingerprint": record.fingerprint, "make_room": make_room}}
