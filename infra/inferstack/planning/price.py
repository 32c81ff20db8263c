"""What a whole deployment costs at its most replicas."""

from dataclasses import dataclass

from inferstack.plan import HOURS_PER_MONTH
from inferstack.planning import hardware
from inferstack.planning.hardware import Device, Machine, Price
from inferstack.planning.terms import DISK_PRICE, Terms
from inferstack.spec import Spec

_TERABYTE = 1000
_CLOUDS = ("civo", "runpod", "cudo")


@dataclass(frozen=True)
class Cost:
    usd_per_hour: float | None
    basis: str
    # The known part, when only an extra lacks a price.
    least_usd_per_hour: float | None = None
    paused_usd_per_hour: float | None = None


def cost_of(spec: Spec, machine: Machine, terms: Terms, file_bytes: int | None) -> Cost:
    if spec.target == "local":
        return Cost(0, "this machine is free", paused_usd_per_hour=0)
    if spec.target not in _CLOUDS:
        return Cost(None, "it runs on your own cluster")
    lasting = _lasting(spec.target, terms)
    paused = None if None in lasting.values() else _sum(lasting)
    unit = _unit_price(machine.device, terms)
    if unit is None:
        return Cost(None, f"no price is known for {machine.device.name}", paused_usd_per_hour=paused)
    # A Civo node bills whether or not a replica runs on it.
    items = {**lasting, "compute": unit.usd * machine.count * spec.max_replicas}
    if disk_gb := terms.disk_gb_for(file_bytes) if terms.disk_gb_for else terms.disk_gb:
        listed = hardware.RUNPOD_DISK.usd / HOURS_PER_MONTH if spec.target == "runpod" else None
        rate = terms.live_prices.get(DISK_PRICE, listed)
        items["the disk"] = None if rate is None else rate * disk_gb * spec.max_replicas
    basis = f"price of {unit.date}" if unit.date else "live price"
    if unpriced := [name for name, usd in items.items() if usd is None]:
        return Cost(None, f"{basis}, but none is known for {' or '.join(unpriced)}", _sum(items), paused)
    return Cost(_sum(items), basis, paused_usd_per_hour=paused)


def _lasting(target: str, terms: Terms) -> dict[str, float | None]:
    """The hourly price of each thing that outlasts a pause."""
    items: dict[str, float | None] = {}
    nodes = {device.provider_id: _unit_price(device, terms) for device in hardware.OFFERS[target]}
    for node, count in terms.extra_nodes.items():
        price = nodes.get(node)
        items[node] = price.usd * count if price else None if count else 0
    if terms.volume_gb:
        items["the volume"] = runpod_volume_usd_per_hour(terms.volume_gb) if target == "runpod" else None
    if terms.load_balancers:
        items["the load balancer"] = None
    return items


def _sum(items: dict[str, float | None]) -> float:
    return round(sum(filter(None, items.values())), 5)


def _unit_price(device: Device, terms: Terms) -> Price | None:
    live = terms.live_prices.get(device.provider_id or "")
    if live and live > 0:
        return Price(live, "")
    return device.community_price if terms.community else device.price


def runpod_volume_usd_per_hour(gigabytes: float) -> float:
    beyond = max(0, gigabytes - _TERABYTE)
    monthly = (gigabytes - beyond) * hardware.RUNPOD_VOLUME.usd + beyond * hardware.RUNPOD_VOLUME_BEYOND_A_TERABYTE.usd
    return monthly / HOURS_PER_MONTH
