"""The control channel as its clients see it. docs/gateway.md describes the messages."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

STATE_ROUTE = "/inferstack/state"
CONFIGURATION_ROUTE = "/inferstack/configuration"
# Holds `access_text`, or names the file that does.
ACCESS_VARIABLE = "INFERSTACK_ACCESS"
ACCESS_FILE_VARIABLE = "INFERSTACK_ACCESS_FILE"
# A folder that outlasts the container, for what was fetched and what was applied.
HOME_VARIABLE = "INFERSTACK_HOME"
# Their entries are the user's names, not fields.
_MAPS = ("keys", "environment")


def access_text(key_digests: Mapping[str, str], control_digest: str) -> str:
    """What a container starts with."""
    return json.dumps({"keys": dict(key_digests), "control": control_digest}, sort_keys=True)


def beyond(understood: Collection[str], configuration: Mapping[str, Any]) -> list[str]:
    """The fields of `configuration` that a gateway did not list in its state."""
    return sorted(set(_paths(configuration, "")).difference(understood))


def _paths(value: object, prefix: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, prefix)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield prefix + name
            if name not in _MAPS:
                yield from _paths(item, f"{prefix}{name}.")
