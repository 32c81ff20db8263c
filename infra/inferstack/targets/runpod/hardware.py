"""RunPod's GPUs and its bundled prices. A GPU's id there is the name that its driver gives it."""

from typing import Literal, NamedTuple

from inferstack.plan import HOURS_PER_MONTH
from inferstack.planning.gpus import DRIVER_NAMES, offered_gpu
from inferstack.planning.offer import Hardware
from inferstack.planning.terms import Price, PriceList


class _Listed(NamedTuple):
    """USD an hour in each cloud, and when it was read."""

    secure: float
    community: float | None
    date: str


_GPUS = {
    "RTX-A5000": _Listed(0.27, 0.16, "2026-11-26"),
    "L4": None,
    "RTX-3090": None,
    "RTX-4090": _Listed(0.89, None, "autumn 2026"),
    "RTX-5090": _Listed(1.19, None, "autumn 2026"),
    "A40": _Listed(0.44, None, "2026-08-19"),
    "RTX-A6000": None,
    "RTX-6000-Ada": None,
    "L40S": _Listed(1.09, 0.79, "2026-11-20"),
    "A100-80GB": _Listed(1.79, 1.19, "2026-11-09"),
    "A100-SXM": _Listed(1.79, 1.39, "2026-11-09"),
    "H100-PCIe": _Listed(2.89, 1.99, "2026-11-09"),
    "H100-SXM": _Listed(3.99, 2.69, "2026-11-09"),
    "H100-NVL": _Listed(3.19, 2.59, "2026-11-09"),
    "H200": _Listed(5.29, None, "autumn 2026"),
}
# USD for a gigabyte and a month, as read on 2026-08-20.
_DISK, _VOLUME, _VOLUME_BEYOND_A_TERABYTE = 0.10, 0.07, 0.05
_TERABYTE = 1000

HARDWARE = Hardware(tuple(offered_gpu(name, DRIVER_NAMES[name]) for name in _GPUS))


def price_list(cloud: Literal["secure", "community"]) -> PriceList:
    gpus = {
        DRIVER_NAMES[name]: Price(usd, listed.date)
        for name, listed in _GPUS.items()
        if listed and (usd := listed.secure if cloud == "secure" else listed.community)
    }
    return PriceList(gpus, _DISK / HOURS_PER_MONTH, volume_usd_per_hour)


def volume_usd_per_hour(gigabytes: float) -> float:
    beyond = max(0, gigabytes - _TERABYTE)
    return ((gigabytes - beyond) * _VOLUME + beyond * _VOLUME_BEYOND_A_TERABYTE) / HOURS_PER_MONTH
