"""The hardware table. docs/planning.md says where each column comes from."""

from dataclasses import dataclass, replace
from typing import Literal

from inferstack.units import GIB, MIB


@dataclass(frozen=True)
class Price:
    usd: float
    # When it was read.
    date: str


@dataclass(frozen=True)
class Device:
    name: str
    kind: Literal["cpu", "gpu", "npu"]
    # What an engine can use, which is less than the nominal size. None: the cluster sets no limit.
    memory_bytes: int | None
    gb_per_second: float | None = None
    aliases: tuple[str, ...] = ()
    provider_id: str | None = None
    # For an hour.
    price: Price | None = None
    community_price: Price | None = None
    # How many one replica can have.
    counts: tuple[int, ...] = (1,)
    cpus: float | None = None
    # Set where the memory beside a GPU is known, and so can be checked.
    host_memory_bytes: int | None = None
    # The device's memory is the machine's, as on Apple silicon.
    unified: bool = False
    neighbour_bytes: int = 0
    # In a sentence, where the name would say too little.
    label: str | None = None


@dataclass(frozen=True)
class Machine:
    """The devices of one replica."""

    device: Device
    count: int = 1

    @property
    def name(self) -> str:
        return self.device.name if self.count == 1 else f"{self.count}x{self.device.name}"

    @property
    def label(self) -> str:
        return self.device.label or self.name

    @property
    def memory_bytes(self) -> int | None:
        return None if self.device.memory_bytes is None else self.count * self.device.memory_bytes


def _gpu(name: str, gib: float, gb_per_second: float, *aliases: str) -> tuple[str, Device]:
    return name, Device(name, "gpu", int(gib * GIB), gb_per_second, aliases, counts=tuple(range(1, 9)))


GPUS = dict(
    (
        _gpu("RTX-A5000", 23.5, 768, "A5000"),
        _gpu("L4", 22.0, 300),
        _gpu("RTX-3090", 23.58, 936, "3090"),
        _gpu("RTX-4090", 23.5, 1008, "4090"),
        _gpu("RTX-5090", 31.3, 1792, "5090"),
        _gpu("A40", 44.4, 696),
        _gpu("RTX-A6000", 47.4, 768, "A6000"),
        _gpu("RTX-6000-Ada", 47.4, 960, "6000-Ada"),
        _gpu("L40S", 44.4, 864),
        _gpu("A100-80GB", 79.15, 1935, "A100", "A100-PCIe", "A100-80GB-PCIe"),
        _gpu("A100-SXM", 79.15, 2039, "A100-SXM-80GB", "A100-80GB-SXM", "A100-SXM4"),
        _gpu("A800", 79.15, 1935, "A800-80GB"),
        _gpu("H100-PCIe", 79.1, 2000, "H100-80GB-PCIe"),
        _gpu("H100-SXM", 79.19, 3350, "H100", "H100-80GB", "H100-SXM-80GB", "H100-80GB-SXM", "H100-HBM3"),
        _gpu("H100-NVL", 93.0, 3900, "H100-94GB"),
        _gpu("H200", 139.8, 4800, "H200-SXM", "H200-141GB"),
    )
)


def _offer(gpu: str, provider_id: str, secure: float = 0, community: float = 0, date: str = "") -> Device:
    prices = [Price(usd, date) if usd else None for usd in (secure, community)]
    return replace(GPUS[gpu], provider_id=provider_id, price=prices[0], community_price=prices[1])


RUNPOD = (
    _offer("RTX-A5000", "NVIDIA RTX A5000", 0.27, 0.16, "2026-11-26"),
    _offer("L4", "NVIDIA L4"),
    _offer("RTX-3090", "NVIDIA GeForce RTX 3090"),
    _offer("RTX-4090", "NVIDIA GeForce RTX 4090", 0.89, 0, "autumn 2026"),
    _offer("RTX-5090", "NVIDIA GeForce RTX 5090", 1.19, 0, "autumn 2026"),
    _offer("A40", "NVIDIA A40", 0.44, 0, "2026-08-19"),
    _offer("RTX-A6000", "NVIDIA RTX A6000"),
    _offer("RTX-6000-Ada", "NVIDIA RTX 6000 Ada Generation"),
    _offer("L40S", "NVIDIA L40S", 1.09, 0.79, "2026-11-20"),
    _offer("A100-80GB", "NVIDIA A100 80GB PCIe", 1.79, 1.19, "2026-11-09"),
    _offer("A100-SXM", "NVIDIA A100-SXM4-80GB", 1.79, 1.39, "2026-11-09"),
    _offer("H100-PCIe", "NVIDIA H100 PCIe", 2.89, 1.99, "2026-11-09"),
    _offer("H100-SXM", "NVIDIA H100 80GB HBM3", 3.99, 2.69, "2026-11-09"),
    _offer("H100-NVL", "NVIDIA H100 NVL", 3.19, 2.59, "2026-11-09"),
    _offer("H200", "NVIDIA H200", 5.29, 0, "autumn 2026"),
)

CUDO = (
    _offer("RTX-A5000", "RTX A5000"),
    _offer("A40", "A40 (compute mode)"),
    _offer("L40S", "L40S (compute mode)"),
    _offer("RTX-A6000", "RTX A6000"),
    _offer("A100-80GB", "A100 80GB PCIe"),
    _offer("A800", "A800 PCIe"),
    _offer("H100-SXM", "H100 SXM"),
    _offer("H100-NVL", "H100 NVL"),
)

RBLN = (
    Device("ATOM", "npu", 16 * GIB - 288 * MIB, aliases=("RBLN-ATOM",), provider_id="ATOM", counts=(1, 2, 4, 8, 16)),
    Device("REBEL", "npu", 140 * GIB, aliases=("RBLN-REBEL", "Rebel100"), provider_id="REBEL", counts=(1, 2, 4, 8)),
)


def _after_reserve(amount: float, bands: tuple[tuple[float, float], ...]) -> float:
    """Each band is a width, and the share of it that the node keeps."""
    left, reserved = amount, 0.0
    for width, share in bands:
        reserved += min(left, width) * share
        left -= min(left, width)
    return amount - reserved


def _civo_node(name: str, cpus: int, gib: int) -> Device:
    mib = _after_reserve(gib, ((4, 0.25), (4, 0.20), (8, 0.10), (112, 0.06))) * 1024 - 400
    return Device(
        name,
        "cpu",
        round(mib) * MIB,
        provider_id=name,
        # Only the standard family's price is known, by the gigabyte.
        price=Price(round(0.00744 * gib, 5), "2026-10-23") if name.startswith("g4s.") else None,
        cpus=round(_after_reserve(cpus, ((1, 0.06), (1, 0.01), (2, 0.005), (60, 0.0025))), 2),
        neighbour_bytes=256 * MIB,
    )


_CIVO_FAMILIES = {
    "g4s": {"xsmall": (1, 1), "small": (1, 2), "medium": (2, 4), "large": (4, 8)},
    "g4p": {"small": (4, 16), "medium": (8, 32), "large": (16, 64), "xlarge": (32, 128)},
    "g4c": {"small": (8, 16), "medium": (16, 32), "large": (32, 64), "xlarge": (64, 128)},
    "g4m": {"small": (2, 16), "medium": (4, 32), "large": (8, 64), "xlarge": (16, 128)},
}
CIVO = tuple(
    _civo_node(f"{family}.kube.{size}", cpus, gib)
    for family, sizes in _CIVO_FAMILIES.items()
    for size, (cpus, gib) in sizes.items()
)

OFFERS = {"civo": CIVO, "runpod": RUNPOD, "cudo": CUDO, "rbln": RBLN}

# For a gigabyte and a month.
RUNPOD_DISK = Price(0.10, "2026-08-20")
RUNPOD_VOLUME = Price(0.07, "2026-08-20")
RUNPOD_VOLUME_BEYOND_A_TERABYTE = Price(0.05, "2026-08-20")
