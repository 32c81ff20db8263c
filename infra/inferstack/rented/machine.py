"""The lifecycle of the Pulumi resource that stands for a deployment's one machine.

`create` and `update` end with exactly one machine that carries the deployment's id, or none when paused.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pulumi
from pulumi import dynamic

from inferstack.errors import InferstackError
from inferstack.rented import names
from inferstack.rented.backend import local_state_warning
from inferstack.rented.cloud import Cloud, Machine, Order
from inferstack.rented.renting import remove, remove_all, rent
from inferstack.rented.target import RentedTarget
from inferstack.rented.waiting import Wait
from inferstack.resources.dynamic import Properties, is_unknown

PAUSED = "paused"
_UNKNOWN = "not known yet"
_PLACE = ("cloud", "scope", "deploymentId", "paused")
_INPUTS = (*_PLACE, "candidates", "volume", "caCertificate", "secrets")
# What `refresh` can find that only a new machine mends.
_BROKEN = ("stopped", "failed", "deleting", "edited")


class MachineLifecycle(dynamic.ResourceProvider):
    def __init__(self, targets: Mapping[str, RentedTarget]) -> None:
        self._targets = targets

    def _open(self, props: Properties) -> Cloud:
        return self._targets[props["cloud"]].cloud()(props.get("scope") or {})

    def check(self, olds: Properties, news: Properties) -> dynamic.CheckResult:
        if not olds and not news["paused"] and (warning := local_state_warning()):
            pulumi.log.warn(warning)
        return dynamic.CheckResult(news, [])

    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        cloud, news = self._targets[news["cloud"]].cloud(), _with_placeholders(news)
        broken = olds.get("drift") in _BROKEN
        if replaces := ["drift"] if broken else list(_needs_new_machine(cloud, olds, news)):
            if notice := _replacement_notice(cloud.kind, olds, news):
                pulumi.log.warn(notice)
            # Left standing, a broken machine would be taken for one that an interrupted run made.
            return dynamic.DiffResult(changes=True, replaces=replaces, delete_before_replace=broken)
        if not news["paused"] and _changes_keys(olds, news):
            again = "" if news.get("volume") else " and downloads the model again, since it has no volume"
            pulumi.log.warn(f"Downtime: the {cloud.kind} restarts with the new keys{again}. The URL stays.")
        return dynamic.DiffResult(changes=bool(olds.get("drift")) or olds["inputs"] != _digest(news))

    def create(self, props: Properties) -> dynamic.CreateResult:
        cloud, orders = self._open(props), _orders(props)
        machine, order = (None, orders[0]) if props["paused"] else rent(cloud, orders, _wait(cloud, props))
        _leave_only(cloud, machine, order)
        return dynamic.CreateResult(machine.id if machine else PAUSED, _outputs(props, machine, order))

    def update(self, machine_id: str, olds: Properties, news: Properties) -> dynamic.UpdateResult:
        cloud, order, machine = self._open(news), _kept_order(olds, news) or _orders(news)[0], None
        if not news["paused"]:
            machine = _renewed(cloud, machine_id, order, olds, news)
        _leave_only(cloud, machine, order)
        outputs = _outputs(news, machine, order)
        if machine and olds["name"] == machine.name:
            # An edit that no refresh has seen yet must not pass for the original.
            outputs["fingerprint"] = olds["fingerprint"]
        return dynamic.UpdateResult(outputs)

    def read(self, machine_id: str, props: Properties) -> dynamic.ReadResult:
        cloud = self._open(props)
        strays = [machine.id for machine in cloud.owned(props["deploymentId"]) if machine.id != machine_id]
        drift = "strays" if strays else None
        if strays:
            pulumi.log.warn(f"An interrupted run left {', '.join(strays)} billing. `pulumi up` removes it.")
        if machine_id == PAUSED:
            return dynamic.ReadResult(machine_id, {**props, "drift": drift})
        machine = cloud.machine(machine_id)
        if machine is None:
            return dynamic.ReadResult("", {})
        if machine.state in _BROKEN or machine.fingerprint != props["fingerprint"]:
            drift = machine.state if machine.state in _BROKEN else "edited"
            pulumi.log.warn(f"The {cloud.kind} {machine_id} is {drift}. `pulumi up` replaces it.")
        url = machine.urls[-1] if machine.urls else props["url"]
        return dynamic.ReadResult(machine_id, {**props, "drift": drift, "url": url})

    def delete(self, machine_id: str, props: Properties) -> None:
        if machine_id != PAUSED:
            remove(self._open(props), machine_id)


def _with_placeholders(value: Any) -> Any:
    """What a preview cannot know yet counts as changed."""
    if isinstance(value, dict):
        return {key: _with_placeholders(item) for key, item in value.items()}
    return _UNKNOWN if is_unknown(value) else value


def _orders(props: Properties) -> list[Order]:
    secrets = props["secrets"] if isinstance(props["secrets"], dict) else {}
    return [
        Order(
            props["deploymentId"], candidate["plan"]["hardware"], candidate["request"], candidate["plan"],
            candidate["ceilingUsd"], props.get("volume"), props.get("caCertificate"), secrets.get("caKey"),
            _keys(secrets), secrets.get("hfToken"),
        )
        for candidate in json.loads(props["candidates"])
    ]  # fmt: skip


def _keys(secrets: Properties) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (secrets.get("apiKey"), secrets.get("previousApiKey")))))


def _wait(cloud: Cloud, props: Properties) -> Wait:
    secrets = props["secrets"]
    private = [*_keys(secrets), *filter(None, [secrets.get("hfToken")]), *(secrets.get("settings") or ())]
    return Wait(cloud, props["modelName"], props["timeoutMinutes"], private)


def _digest(props: Properties) -> str:
    return names.digest([props.get(key) or None for key in _INPUTS])


def _outputs(props: Properties, machine: Machine | None, order: Order) -> Properties:
    return {
        **{key: props.get(key) for key in (*_PLACE, "secrets")},
        "inputs": _digest(props),
        "wanted": _orders(props)[0].build,
        "taken": order.build,
        "plan": json.dumps(order.plan),
        "name": machine.name if machine else None,
        "url": machine.urls[-1] if machine else None,
        "fingerprint": machine.fingerprint if machine else None,
        "drift": None,
    }


def _kept_order(olds: Properties, news: Properties) -> Order | None:
    """A fallback stays for as long as the first choice is the same and the fallback is still allowed."""
    orders = _orders(news)
    allowed = orders if orders[0].build == olds["wanted"] else orders[:1]
    return next((order for order in allowed if order.build == olds["taken"]), None)


def _changes_keys(olds: Properties, news: Properties) -> bool:
    order = _kept_order(olds, news)
    return order is not None and not olds["name"].startswith(order.stem)


def _needs_new_machine(cloud: type[Cloud], olds: Properties, news: Properties) -> Iterator[str]:
    yield from (key for key in _PLACE if (olds.get(key) or None) != (news.get(key) or None))
    if olds["paused"] or news["paused"]:
        return
    if news["candidates"] == _UNKNOWN or _kept_order(olds, news) is None:
        yield "candidates"
    elif _changes_keys(olds, news) and not cloud.changes_keys:
        yield "secrets"


def _replacement_notice(kind: str, olds: Properties, news: Properties) -> str | None:
    if olds["paused"]:
        return None
    if news["paused"]:
        return f"Downtime: the {kind} is removed. When you resume, a new one gets a new address."
    if olds.get("drift") in _BROKEN:
        return f"Downtime and a new address: the {kind} is {olds['drift']}, so it is removed before another is rented."
    return (
        f"New URL: another {kind} is rented, with a new address. The old one serves, and both bill, "
        "until the new one has answered."
    )


def _renewed(cloud: Cloud, machine_id: str, order: Order, olds: Properties, news: Properties) -> Machine:
    machine = cloud.machine(machine_id)
    if machine is None:
        raise InferstackError(f"The {cloud.kind} {machine_id} is gone. Run `pulumi up --refresh` to rent another.")
    wait = _wait(cloud, news)
    machine = cloud.renew(machine, order)
    try:
        return wait.until_ready(machine, order, old_keys=_keys(olds["secrets"]))
    except InferstackError as error:
        raise InferstackError(
            f"The {cloud.kind} {machine_id} does not answer after the change: {str(error).rstrip('.')}. It still "
            f"bills. Run `pulumi up` to wait again, or `pulumi up --refresh` to replace it.{wait.last_lines()}"
        ) from None


def _leave_only(cloud: Cloud, machine: Machine | None, order: Order) -> None:
    """Pulumi would delete the machine that it knows of, but not one that a killed run left."""
    try:
        remove_all(cloud, order.deployment_id, but=machine)
    except InferstackError as error:
        if machine is None:
            raise
        raise InferstackError(
            f"The {cloud.kind} {machine.id} answers and bills, but older ones may too. {error}\n"
            "The next `pulumi up` takes it over; `pulumi destroy` removes them all."
        ) from None
    try:
        cloud.tidy(order.deployment_id, order if machine else None)
    except InferstackError as error:
        pulumi.log.warn(f"Some leftovers that do not bill stay until the next change or destroy. {error}")
