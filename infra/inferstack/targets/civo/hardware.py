"""Civo's node sizes, less what each node keeps for itself, and their bundled prices."""

from inferstack.engines.devices import Device
from inferstack.planning.offer import Hardware
from inferstack.planning.terms import Price, PriceList
from inferstack.units import MIB

_FAMILIES = {
    "g4s": {"xsmall": (1, 1), "small": (1, 2), "medium": (2, 4), "large": (4, 8)},
    "g4p": {"small": (4, 16), "medium": (8, 32), "large": (16, 64), "xlarge": (32, 128)},
    "g4c": {"small": (8, 16), "medium": (16, 32), "large": (32, 64), "xlarge": (64, 128)},
    "g4m": {"small": (2, 16), "medium": (4, 32), "large": (8, 64), "xlarge": (16, 128)},
}
# Cores and GiB.
SIZES = {f"{family}.kube.{size}": node for family, sizes in _FAMILIES.items() for size, node in sizes.items()}


def _after_reserve(amount: float, bands: tuple[tuple[float, float], ...]) -> float:
    """Each band is a width, and the share of it that the node keeps."""
    left, reserved = amount, 0.0
    for width, share in bands:
        reserved += min(left, width) * share
        left -= min(left, width)
    return amount - reserved


def _node(name: str, cpus: int, gib: int) -> Device:
    mib = _after_reserve(gib, ((4, 0.25), (4, 0.20), (8, 0.10), (112, 0.06))) * 1024 - 400
    return Device(
        name,
        "cpu",
        round(mib) * MIB,
        provider_id=name,
        cpus=round(_after_reserve(cpus, ((1, 0.06), (1, 0.01), (2, 0.005), (60, 0.0025))), 2),
        neighbour_bytes=256 * MIB,
    )


HARDWARE = Hardware(tuple(_node(name, cpus, gib) for name, (cpus, gib) in SIZES.items()))
# Only the standard family's price is known, by the gigabyte.
PRICES = PriceList(
    {name: Price(round(0.00744 * gib, 5), "2026-10-23") for name, (_, gib) in SIZES.items() if name.startswith("g4s.")}
)
