"""The `kserve` block."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

from inferstack.cluster.settings import ClusterSettings, Cores, Memory, quantity
from inferstack.errors import Mistake
from inferstack.inference_service.settings import ServiceSettings
from inferstack.values import ForPlanAndEngine, NoEffect, decoded, parse_text

_LABEL_PART = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"


def _labels(value: object) -> dict[str, str]:
    value = decoded(value)
    if isinstance(value, str):
        value = dict(item.strip().partition("=")[::2] for item in value.split(","))
    if isinstance(value, Mapping):
        labels = {
            str(key): str(item).lower() if isinstance(item, bool) else parse_text(item) for key, item in value.items()
        }
        pattern = rf"([a-z0-9.-]+/)?{_LABEL_PART}={_LABEL_PART}"
        if all(re.fullmatch(pattern, f"{key}={item}", re.ASCII) for key, item in labels.items()):
            return labels
    raise Mistake("is not a set of node labels", "Use a map, or KEY=VALUE,KEY=VALUE")


class KserveSettings(ServiceSettings, ClusterSettings):
    cpus: ForPlanAndEngine[Cores] = "2"
    memory: ForPlanAndEngine[Memory | None] = None
    node_selector: NoEffect[Annotated[dict[str, str], BeforeValidator(_labels)]] = Field(default_factory=dict)

    def fixed_size(self) -> tuple[float, float | None]:
        return quantity(self.cpus), quantity(self.memory) if self.memory else None

    def wanted_nodes(self) -> Mapping[str, str]:
        return self.node_selector
