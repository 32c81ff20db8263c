"""The one answer to "has it answered?": a real completion with the key, and a refusal without it."""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import requests
from urllib3.exceptions import InsecureRequestWarning

from inferstack.errors import InferstackError
from inferstack.web import Bearer, Session, json_of

# A front that serves a domain names its machine, since the domain may still lead to the one before.
MACHINE_HEADER = "Inferstack-Machine"
LISTING = ("GET", "/v1/models")
_CLOSED_ROUTES = (LISTING, ("POST", "/invocations"), ("POST", "/tokenize"), ("GET", "/metrics"))
_TIMEOUT = (5, 60)

_Ask = Callable[[str, str, str | None, object], requests.Response]


class NotYet(Exception):
    """Its text says what answered instead."""


class NoAnswer(NotYet):
    def __init__(self, cause: requests.RequestException) -> None:
        super().__init__(f"no answer ({type(cause).__name__})")
        self.kind = type(cause)


class KeyRefused(NotYet):
    """Passes by itself only while new keys are on their way."""


class Busy(NotYet):
    """It lives, and its queue is full."""


class Exposed(InferstackError):
    """It answers strangers."""


@contextmanager
def trusting(ca_certificate: str | None) -> Iterator[str | bool]:
    """The `verify` argument of `requests`."""
    if ca_certificate is None:
        yield True
        return
    with tempfile.NamedTemporaryFile("w", suffix=".pem") as file:
        file.write(ca_certificate)
        file.flush()
        yield file.name


@dataclass(frozen=True)
class Probe:
    model_name: str
    # All of these must work. Without any, the endpoint has no key.
    keys: Sequence[str] = field(default=(), repr=False)
    # Keys that it had before, none of which may work.
    retired: Sequence[str] = field(default=(), repr=False)
    machine_name: str | None = None
    closed_routes: Sequence[tuple[str, str]] = _CLOSED_ROUTES

    def prove(self, url: str, ca_certificate: str | None = None) -> None:
        """Raises `NotYet` or `Exposed`."""
        with trusting(ca_certificate) as verify, Session() as session:
            self._prove(session, url, verify)

    def prove_on_loopback(self, url: str) -> None:
        """Past any proxy. Through a tunnel, the API server vouches for a pod's self-signed certificate."""
        with Session() as session, warnings.catch_warnings():
            warnings.simplefilter("ignore", InsecureRequestWarning)
            session.trust_env = False
            self._prove(session, url, verify=False)

    def _prove(self, session: requests.Session, url: str, verify: str | bool) -> None:
        def ask(method: str, route: str, key: str | None, body: object) -> requests.Response:
            try:
                return session.request(
                    method, url + route, json=body, auth=Bearer(key),
                    verify=verify, timeout=_TIMEOUT, allow_redirects=False,
                )  # fmt: skip
            except requests.RequestException as error:
                raise NoAnswer(error) from None

        for key in self.keys:
            self._check_listing(ask(*LISTING, key, None))
        if self.keys:
            for method, route in self.closed_routes:
                _check_closed(route, ask(method, route, None, {} if method == "POST" else None))
            for key in set(self.retired) - set(self.keys):
                if ask(*LISTING, key, None).status_code not in (401, 403):
                    raise NotYet("the old key still works")
        self._complete(ask)

    def _check_listing(self, reply: requests.Response) -> None:
        body = json_of(reply)
        if self.machine_name and reply.headers.get(MACHINE_HEADER, self.machine_name) != self.machine_name:
            raise NotYet("another machine answers there")
        if reply.status_code == 401 and body:
            raise KeyRefused("it refuses the endpoint's key")
        if reply.status_code != 200 or "data" not in (body or {}):
            raise NotYet(f"status {reply.status_code}")

    def _complete(self, ask: _Ask) -> None:
        key, body = next(iter(self.keys), None), {"model": self.model_name, "max_tokens": 2}
        reply = ask("POST", "/v1/chat/completions", key, {**body, "messages": [{"role": "user", "content": "Hello"}]})
        if reply.status_code == 400:  # a base model has no chat template
            reply = ask("POST", "/v1/completions", key, {**body, "prompt": "Hello,"})
        if reply.status_code != 200 or not (json_of(reply) or {}).get("choices"):
            raise (Busy if reply.status_code == 429 else NotYet)(f"status {reply.status_code} and no completion")


def _check_closed(route: str, reply: requests.Response) -> None:
    if reply.status_code in (401, 403, 404):
        return
    # vLLM's /metrics is text. A page of HTML comes from the proxy.
    if reply.status_code >= 500 or reply.status_code == 429 or "html" in reply.headers.get("Content-Type", ""):
        raise NotYet(f"status {reply.status_code}")
    raise Exposed(f"it answers {route} without the key. Look at the image and at engineArgs")
