"""RunPod's prices of today, for the plan."""

import os

from inferstack.spec import Spec
from inferstack.targets.runpod.settings import KEY_VARIABLE, RunpodSettings


def live_prices(spec: Spec) -> dict[str, float]:
    return quoted_prices(spec.block_as(RunpodSettings).cloud) if os.environ.get(KEY_VARIABLE) else {}


def quoted_prices(tier: str) -> dict[str, float]:
    # Imported late, so that a plan without a key loads no HTTP client.
    from inferstack.targets.runpod.api import open_api

    gpus = open_api().glance("/catalog/gpus", "gpus")["gpus"]
    # A price stands even for a tier that does not offer the GPU.
    return {gpu["id"]: gpu["price"][tier] for gpu in gpus if gpu.get(tier) and (gpu.get("price") or {}).get(tier)}
