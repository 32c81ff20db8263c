"""A new release's gateway on a machine that runs. tests/rented/test_container.py has the real loader."""

import itertools
import random
from contextlib import suppress

import pytest

from inferstack.core.errors import InferstackError
from inferstack.core.rest import Api
from inferstack.gateway.bundle import Bundle
from tests.support.releases import BREAKS_THE_GATEWAY, release_gateway
from tests.support.rented.stack import KEY, stack_on

NEW_KEY = "second-key-0123456789"


class Killed(BaseException):
    """Like the end of the process, this passes every handler."""


def running(stack):
    engine = stack.cloud.engine_of(stack.machine_id)
    return stack.machine_id, stack.outputs["url"], engine.bundle["digest"].decode(), engine.former


def test_a_release_changes_nothing_until_an_upgrade_renews_the_gateway_in_place(stack, monkeypatch):
    stack.up()
    machine, url, *_ = running(stack)
    released = release_gateway(monkeypatch)
    assert stack.up() == "same"
    assert stack.up(upgrading=True) == "updated"
    assert any(it.startswith("Downtime") and "installed code" in it and "URL stays" in it for it in stack.messages)
    assert running(stack) == (machine, url, released.digest, None)
    assert (stack.up(upgrading=True), len(stack.cloud.created)) == ("same", 1)


def test_any_change_after_a_release_keeps_the_machine_and_brings_todays_gateway(stack, monkeypatch):
    stack.up()
    machine, url, *_ = running(stack)
    released, stack.secrets = release_gateway(monkeypatch), {"apiKey": NEW_KEY}
    stack.up()
    assert running(stack) == (machine, url, released.digest, None)
    assert [stack.cloud.engine_of(machine).admits(it) for it in (KEY, NEW_KEY)] == [False, True]


def test_a_gateway_that_fails_gives_way_to_the_old_one_and_its_keys(stack, monkeypatch):
    stack.up()
    before, stack.secrets = running(stack), {"apiKey": NEW_KEY}
    release_gateway(monkeypatch, first_line=BREAKS_THE_GATEWAY)
    with pytest.raises(InferstackError, match=r"(?s)exited with status 1.*serves again"):
        stack.up(upgrading=True)
    assert (running(stack), stack.cloud.engine_of(stack.machine_id).admits(KEY)) == (before, True)

    # The line that it logged does not count against the next one.
    released = release_gateway(monkeypatch)
    stack.up(upgrading=True)
    assert running(stack) == (*before[:2], released.digest, None)


def test_a_pod_that_restarts_at_any_call_of_an_upgrade_has_one_whole_bundle(monkeypatch):
    # Each killed upgrade leaves a release of its own in the pod's secrets, so these must be small.
    small = Bundle({name: it for name, it in Bundle.installed().contents.items() if not name.endswith(".so")})
    monkeypatch.setattr(Bundle, "installed", lambda: small)
    with stack_on("runpod") as stack:
        stack.up()
        send, known = Api._send, {running(stack)[2]}
        # In three parts, so that there is a moment between them.
        padding = 260_000 - len(Bundle.installed().archive)
        for last in itertools.count():
            large = {"inferstack_serving/large": random.Random(last).randbytes(padding)}
            known.add(release_gateway(monkeypatch, large).digest)
            writes = itertools.count()

            def mortal(api, method, path, last=last, writes=writes, **options):
                reply = send(api, method, path, **options)
                if method != "GET" and next(writes) == last:
                    raise Killed
                return reply

            with monkeypatch.context() as patch, suppress(Killed):
                patch.setattr(Api, "_send", mortal)
                stack.up(upgrading=True)
                break
            stack.cloud.restart(stack.machine_id)
            assert running(stack)[2] in known
        assert (last > 3, len(stack.cloud.created)) == (True, 1)
