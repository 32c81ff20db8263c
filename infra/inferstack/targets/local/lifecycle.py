"""The local server as a dynamic resource. Every change is an update in place."""

from collections.abc import Callable

import pulumi
from pulumi import dynamic

from inferstack import clock
from inferstack.errors import InferstackError
from inferstack.probe import NotYet, Probe
from inferstack.resources import this_run
from inferstack.resources.dynamic import Properties, has_unknown, is_unknown, without
from inferstack.targets.local import cached, orders, processes, server
from inferstack.targets.local.record import ServerRecord
from inferstack_serving.launch import LaunchSpec

_SECONDS_BEYOND_START = 300


class ServerLifecycle(dynamic.ResourceProvider):
    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        if is_unknown(news["deploymentId"]) or news["deploymentId"] != olds["deploymentId"]:
            return dynamic.DiffResult(changes=True)
        unknown = [name for name, value in news.items() if has_unknown(value)]
        old, new = ServerRecord.read(olds), ServerRecord.read(without(news, *unknown))
        this_run.declared.add(("server", new.deployment_id))
        if not old.paused and not new.paused and _lacks_room_for_both(old, new):
            pulumi.log.warn("Memory cannot hold the old and the new engine at once: expect downtime while it loads.")
        if new.wanted_port not in (None, old.port):
            pulumi.log.warn(f"The URL changes to http://{server.HOST}:{new.wanted_port}.")
        if not new.paused and _gets_new_gateway(old, new):
            pulumi.log.warn("Downtime: the gateway restarts with the installed code, and loads the model again.")
            return dynamic.DiffResult(changes=True)
        if unknown or _asked_for(old) != _asked_for(new) or old.running == new.paused:
            return dynamic.DiffResult(changes=True)
        if trouble := _trouble(old):
            pulumi.log.warn(f"{trouble} `pulumi up` mends that.")
        return dynamic.DiffResult(changes=trouble is not None)

    def create(self, props: Properties) -> dynamic.CreateResult:
        new = ServerRecord.read(props)
        # After `up --replace` or a kill, the server may be there already.
        running = (port for port in processes.ports_of(new.deployment_id) if server.status(new.deployment_id, port))
        return dynamic.CreateResult("server", _converge(new.model_copy(update={"port": next(running, None)}), new))

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        old = ServerRecord.read(props)
        return dynamic.ReadResult(id_, {**props, "running": server.status(old.deployment_id, old.port) is not None})

    def update(self, _id: str, olds: Properties, news: Properties) -> dynamic.UpdateResult:
        old, new = ServerRecord.read(olds), ServerRecord.read(news)
        if old.deployment_id != new.deployment_id:
            processes.stop(old.deployment_id)
        return dynamic.UpdateResult(_converge(old, new))

    def delete(self, _id: str, props: Properties) -> None:
        if ("server", props["deploymentId"]) not in this_run.declared:
            processes.stop(props["deploymentId"])


def _asked_for(record: ServerRecord) -> tuple[object, ...]:
    return record.format, record.fingerprint, record.release, record.wanted_port, record.paused


def _trouble(record: ServerRecord) -> str | None:
    """How this machine differs from the state."""
    expected = set() if record.paused else {record.port}
    if processes.ports_of(record.deployment_id) - expected:
        return "An interrupted run left a server running."
    if record.paused:
        return None
    status = server.status(record.deployment_id, record.port)
    if status is None:
        return "The server is not running."
    if status["fingerprint"] != record.fingerprint:
        return "The server has the settings of an interrupted run."
    if cached.runs_on_damage(record):
        return "The server runs on damaged weights."
    try:
        _prove(record, record.port)
    except NotYet as answer:
        return f"The server does not answer: {answer}."
    return None


def _prove(record: ServerRecord, port: int | None) -> None:
    probe = Probe(LaunchSpec.from_json(record.launch).model_name, list(record.keys.values()))
    probe.prove_on_loopback(f"http://{server.HOST}:{port}")


def _converge(old: ServerRecord, new: ServerRecord) -> Properties:
    this_run.declared.add(("server", new.deployment_id))
    program = old.program if old.engine == new.engine and old.release == new.release else None
    if new.paused:
        processes.stop(new.deployment_id)
        port = new.wanted_port or old.port
    else:
        port, program = _serve(old, new, program)
        _await_reply(new, port)
    return new.model_copy(update={"port": port, "program": program, "running": not new.paused}).stored()


def _serve(old: ServerRecord, new: ServerRecord, program: str | None) -> tuple[int, str]:
    """The port, and the engine's program."""
    deployment_id = new.deployment_id
    current = old.port if server.status(deployment_id, old.port) else None
    # Whatever else carries the id is left from an interrupted run, and may hold the port.
    processes.stop(deployment_id, keep_port=current)
    launch = None
    if current and new.wanted_port in (None, current):
        launch = _prepared(new, program)
        if not _gets_new_gateway(old, new):
            mends_in_little_room = _lacks_room_for_two(old, new) and cached.runs_on_damage(old)
            _give_order(new, launch, current, _lacks_room_for_both(old, new) or mends_in_little_room)
            return current, launch.command[0]
        processes.stop(deployment_id)
        current = None

    # The port is taken first: a clash must not wait for a download.
    with server.listen(new.wanted_port, preferred=old.port) as listener:
        port: int = listener.getsockname()[1]
        launch = launch or _prepared(new, program)
        if current and _lacks_room_for_two(old, new):
            processes.stop(deployment_id)
        server.start(deployment_id, listener)
    survivor = current
    try:
        _give_order(new, launch, port, make_room=False)
        survivor = port
    finally:
        processes.stop(deployment_id, keep_port=survivor)
    return port, launch.command[0]


def _await_reply(record: ServerRecord, port: int) -> None:
    """The gateway restarts an engine that hangs, and a busy one has a queue."""
    for _ in clock.polls(LaunchSpec.from_json(record.launch).start_timeout_seconds):
        try:
            return _prove(record, port)
        except NotYet as answer:
            last = answer
    raise InferstackError(f"The server does not answer: {last}. `inferstack logs` tells why.")


def _gets_new_gateway(old: ServerRecord, new: ServerRecord) -> bool:
    if new.upgrading:
        return server.is_outdated(new.deployment_id, old.port)
    status = server.status(new.deployment_id, old.port)
    return status is not None and not orders.understands(status, LaunchSpec.from_json(new.launch))


def _prepared(record: ServerRecord, program: str | None) -> LaunchSpec:
    # Imported late, so that an `up` with no changes loads neither the hub client nor the toolchain.
    from inferstack.targets.local.preparation import prepared_for

    return prepared_for(record, program, _once_each())


def _give_order(record: ServerRecord, launch: LaunchSpec, port: int, make_room: bool) -> None:
    order = orders.order_for(server.status(record.deployment_id, port), launch, record, make_room)
    server.apply(record.deployment_id, port, order, launch.start_timeout_seconds + _SECONDS_BEYOND_START)


def _lacks_room_for_both(old: ServerRecord, new: ServerRecord) -> bool:
    return (old.engine, old.wanted_port) != (new.engine, new.wanted_port) and _lacks_room_for_two(old, new)


def _lacks_room_for_two(old: ServerRecord, new: ServerRecord) -> bool:
    return 0 < new.available_bytes < old.needed_bytes + new.needed_bytes


def _once_each() -> Callable[[str], None]:
    said: set[str] = set()

    def say(text: str) -> None:
        if text not in said:
            said.add(text)
            print(text, flush=True)

    return say
