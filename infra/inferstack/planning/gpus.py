"""The GPUs, whoever offers them. docs/planning.md says where each column comes from."""

from dataclasses import replace

from inferstack.engines.devices import Device
from inferstack.units import GIB

_CAPABILITIES = {
    "A100": 80, "A800": 80, "RTX-A": 86, "RTX-30": 86, "A40": 86, "L4": 89, "RTX-40": 89, "RTX-6000-Ada": 89,
    "H100": 90, "H200": 90, "RTX-50": 120,
}  # fmt: skip


def _gpu(name: str, gib: float, gb_per_second: float, teraflops: float, *aliases: str) -> tuple[str, Device]:
    capability = next(it for start, it in _CAPABILITIES.items() if name.startswith(start))
    device = Device(name, "gpu", int(gib * GIB), gb_per_second, aliases, counts=tuple(range(1, 9)))
    return name, replace(device, teraflops=teraflops, capability=capability)


GPUS = dict(
    (
        _gpu("RTX-A5000", 23.5, 768, 111, "A5000"),
        _gpu("L4", 22.0, 300, 121),
        _gpu("RTX-3090", 23.58, 936, 71, "3090"),
        _gpu("RTX-4090", 23.5, 1008, 165, "4090"),
        _gpu("RTX-5090", 31.3, 1792, 209, "5090"),
        _gpu("A40", 44.4, 696, 150),
        _gpu("RTX-A6000", 47.4, 768, 155, "A6000"),
        _gpu("RTX-6000-Ada", 47.4, 960, 364, "6000-Ada"),
        _gpu("L40S", 44.4, 864, 362),
        _gpu("A100-80GB", 79.15, 1935, 312, "A100", "A100-PCIe", "A100-80GB-PCIe"),
        _gpu("A100-SXM", 79.15, 2039, 312, "A100-SXM-80GB", "A100-80GB-SXM", "A100-SXM4"),
        _gpu("A800", 79.15, 1935, 312, "A800-80GB"),
        _gpu("H100-PCIe", 79.1, 2000, 756, "H100-80GB-PCIe"),
        _gpu("H100-SXM", 79.19, 3350, 989, "H100", "H100-80GB", "H100-SXM-80GB", "H100-80GB-SXM", "H100-HBM3"),
        _gpu("H100-NVL", 93.0, 3900, 835, "H100-94GB"),
        _gpu("H200", 139.8, 4800, 989, "H200-SXM", "H200-141GB"),
    )
)

# As nvidia-smi prints them.
DRIVER_NAMES = {
    "RTX-A5000": "NVIDIA RTX A5000",
    "L4": "NVIDIA L4",
    "RTX-3090": "NVIDIA GeForce RTX 3090",
    "RTX-4090": "NVIDIA GeForce RTX 4090",
    "RTX-5090": "NVIDIA GeForce RTX 5090",
    "A40": "NVIDIA A40",
    "RTX-A6000": "NVIDIA RTX A6000",
    "RTX-6000-Ada": "NVIDIA RTX 6000 Ada Generation",
    "L40S": "NVIDIA L40S",
    "A100-80GB": "NVIDIA A100 80GB PCIe",
    "A100-SXM": "NVIDIA A100-SXM4-80GB",
    "H100-PCIe": "NVIDIA H100 PCIe",
    "H100-SXM": "NVIDIA H100 80GB HBM3",
    "H100-NVL": "NVIDIA H100 NVL",
    "H200": "NVIDIA H200",
}


def offered_gpu(name: str, provider_id: str) -> Device:
    return replace(GPUS[name], provider_id=provider_id)
