"""CUDO's prices of today, for the plan."""

import os
from collections.abc import Sequence

from inferstack.planning.terms import DISK_PRICE
from inferstack.spec import Spec
from inferstack.targets.cudo.settings import KEY_VARIABLE, CudoSettings


def live_prices(spec: Spec) -> dict[str, float]:
    return quoted_prices(spec.block_as(CudoSettings).data_centers) if os.environ.get(KEY_VARIABLE) else {}


def quoted_prices(sites: Sequence[str] = ()) -> dict[str, float]:
    """For one GPU with its cores, memory and address, at the cheapest allowed site."""
    # Imported late, so that a plan without a key loads no HTTP client.
    from inferstack.targets.cudo.api import MACHINE_TYPES, decimal, offer_of, open_api

    prices: dict[str, float] = {}
    for kind in open_api().glance(MACHINE_TYPES, "machineTypes")["machineTypes"]:
        if not kind.get("gpuModel") or (sites and kind["dataCenterId"] not in sites):
            continue
        if price := offer_of(kind, 1, 0).usd_per_hour:
            prices[kind["gpuModel"]] = min(price, prices.get(kind["gpuModel"], price))
        # One figure stands for every site, so it is the dearest.
        prices[DISK_PRICE] = max(decimal(kind.get("minStorageGibPriceHr")) or 0, prices.get(DISK_PRICE, 0))
    return prices
