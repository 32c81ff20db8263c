"""The memory that a machine's engines share."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Protocol

from inferstack_serving.engines.process import Engine
from inferstack_serving.spec.launch import LaunchSpec


class Tenant(Protocol):
    launch: LaunchSpec

    @property
    def holds_memory(self) -> bool: ...

    @property
    def claim(self) -> tuple[bool, float]:
        """The lowest gives way first."""

    async def give_way(self) -> None: ...


class EnginePool:
    def __init__(self, tenants: Callable[[], Iterable[Tenant]]) -> None:
        self._tenants = tenants
        self.is_shared = False
        self._profiling = asyncio.Lock()
        # Held from making room for a model until it is loaded.
        self.moving_in = asyncio.Lock()

    async def start(self, launch: LaunchSpec) -> Engine:
        # vLLM measures the GPU's free memory as it starts, and would count a neighbour's growth as its own.
        async with self._profiling if launch.engine == "vllm" else nullcontext():
            return await Engine.start(launch, f"[{launch.model_name}] " if self.is_shared else "")

    async def clear_for(self, launch: LaunchSpec) -> None:
        """Unloads on-demand models until this one fits."""
        while loaded := [it for it in self._tenants() if it.launch.on_demand and it.holds_memory]:
            if 0 < launch.needed_bytes + sum(it.launch.needed_bytes for it in loaded) <= launch.room_bytes:
                return
            await min(loaded, key=lambda it: it.claim).give_way()
