"""What an engine runs on."""

from dataclasses import dataclass
from typing import Literal

from inferstack.engines.cpu_speeds import CpuSpeeds

# A pod asks for more than the plan counts.
POD_MARGIN = 1.15
_SECOND_SIDECAR = 64 * 2**20


@dataclass(frozen=True)
class Device:
    name: str
    kind: Literal["cpu", "gpu", "npu"]
    # What an engine can use, which is less than the nominal size. None: the cluster sets no limit.
    memory_bytes: int | None
    gb_per_second: float | None = None
    aliases: tuple[str, ...] = ()
    provider_id: str | None = None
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
    # Of a processor that has been measured.
    speeds: CpuSpeeds | None = None
    # Dense, on 16-bit numbers.
    teraflops: float | None = None
    # NVIDIA's compute capability, times ten.
    capability: int | None = None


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

    @property
    def bytes_for_each_of_two(self) -> float | None:
        """An update has no downtime where a node has room for the old pod and the new one."""
        available, neighbours = self.memory_bytes, self.device.neighbour_bytes
        if not (available and neighbours):
            return None
        return (available - neighbours - _SECOND_SIDECAR) / 2 / POD_MARGIN + neighbours


@dataclass(frozen=True)
class Limits:
    """What bounds an engine's memory, beside the size of its devices."""

    # The machine has other work, so a default must leave most of it alone.
    shared: bool = False
    # A cache pool of a fixed size.
    kv_cache_bytes: int | None = None
    # The settings that a refusal should name.
    kv_cache_setting: str | None = None
    memory_setting: str | None = None
    # This model's part of a machine that it shares with others.
    share_bytes: int | None = None
    # Another model's plan counts the gateway.
    counts_gateway: bool = True
