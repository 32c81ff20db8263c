"""The client of a gateway's control channel."""

from collections.abc import Mapping

import requests

from inferstack.errors import InferstackError
from inferstack.probe import NoAnswer, NotYet
from inferstack.web import Json, Session, json_of
from inferstack_serving.keys import key_digests
from inferstack_serving.orders import CONFIGURATION_ROUTE, STATE_ROUTE, beyond

_TIMEOUT = (5, 30)


class NoChannel(InferstackError):
    """The gateway has none, or has another control key."""


class Channel:
    """Its calls raise `NotYet` while no gateway answers."""

    def __init__(self, url: str, control_key: str, verify: str | bool = True, on_loopback: bool = False) -> None:
        self._url, self._key, self._verify, self._on_loopback = url, control_key, verify, on_loopback

    def state(self) -> Json:
        return self._ask("GET", STATE_ROUTE, None)

    def apply(self, configuration: Json) -> Json:
        """Asks first, since a format 1 gateway could not refuse."""
        if unknown := beyond(self.state().get("understands", ()), configuration):
            raise InferstackError(f"The gateway does not understand {', '.join(unknown)}. Run `inferstack upgrade`.")
        return self._ask("PUT", CONFIGURATION_ROUTE, configuration)

    def give_keys(self, keys: Mapping[str, str]) -> None:
        if self.state().get("keys") != (digests := key_digests(keys)):
            self.apply({"keys": digests})

    def _ask(self, method: str, route: str, body: Json | None) -> Json:
        with Session(self._key) as session:
            session.trust_env = not self._on_loopback
            try:
                reply = session.request(
                    method, self._url + route, json=body, verify=self._verify, timeout=_TIMEOUT, allow_redirects=False
                )
            except requests.RequestException as error:
                raise NoAnswer(error) from None
        document = json_of(reply) or {}
        if reply.status_code == 200 and "understands" in document:
            return document
        # A proxy's own refusals have other shapes.
        if isinstance(refusal := document.get("error"), dict):
            if reply.status_code in (401, 404):
                raise NoChannel("The gateway does not take this deployment's control key.")
            if reply.status_code == 422:
                raise InferstackError(str(refusal.get("message")))
        raise NotYet(f"status {reply.status_code}")
