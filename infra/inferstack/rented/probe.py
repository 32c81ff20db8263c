"""Asks a machine, through the URL that clients use, for a completion and for a refusal."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import requests

from inferstack.errors import InferstackError
from inferstack.web import USER_AGENT, Bearer, json_of

# A front that serves a domain names its machine, since the domain may still lead to the one before.
MACHINE_HEADER = "Inferstack-Machine"
_TIMEOUT = (5, 60)
_CLOSED_ROUTES = (("GET", "/v1/models"), ("POST", "/invocations"), ("POST", "/tokenize"), ("GET", "/metrics"))


class NotYet(Exception):
    """Its text says what answered instead."""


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
    machine_name: str
    model_name: str
    keys: Sequence[str] = field(repr=False)
    # Set while an engine restarts with other keys; until it has, the old ones work and the new do not.
    old_keys: Sequence[str] | None = field(default=None, repr=False)

    def prove(self, url: str, ca_certificate: str | None) -> None:
        """Raises `NotYet`, or `InferstackError` where waiting cannot help."""
        with trusting(ca_certificate) as verify, requests.Session() as session:
            session.headers["User-Agent"] = USER_AGENT

            def ask(method: str, route: str, key: str | None, body: object = None) -> requests.Response:
                try:
                    return session.request(
                        method, url + route, json=body, auth=Bearer(key),
                        verify=verify, timeout=_TIMEOUT, allow_redirects=False,
                    )  # fmt: skip
                except requests.RequestException as error:
                    raise NotYet(f"no answer ({type(error).__name__})") from None

            for key in self.keys:
                self._check_listing(ask("GET", "/v1/models", key))
            for key in set(self.old_keys or ()) - set(self.keys):
                if ask("GET", "/v1/models", key).status_code != 401:
                    raise NotYet("the old key still works")
            for method, route in _CLOSED_ROUTES:
                _check_closed(route, ask(method, route, None, {} if method == "POST" else None))
            body = {"model": self.model_name, "max_tokens": 4}
            chat = {**body, "messages": [{"role": "user", "content": "Say hello."}]}
            reply = ask("POST", "/v1/chat/completions", self.keys[0], chat)
            if reply.status_code == 400:  # a base model has no chat template
                reply = ask("POST", "/v1/completions", self.keys[0], {**body, "prompt": "Hello,"})
            if reply.status_code != 200 or not (json_of(reply) or {}).get("choices"):
                raise NotYet(f"status {reply.status_code} and no completion")

    def _check_listing(self, reply: requests.Response) -> None:
        body = json_of(reply)
        if reply.headers.get(MACHINE_HEADER, self.machine_name) != self.machine_name:
            raise NotYet("another machine answers there")
        if reply.status_code == 401 and body and self.old_keys is None:
            raise InferstackError("its engine refuses the endpoint's key")
        if reply.status_code != 200 or "data" not in (body or {}):
            raise NotYet(f"status {reply.status_code}")


def _check_closed(route: str, reply: requests.Response) -> None:
    if reply.status_code in (401, 403, 404):
        return
    # vLLM's /metrics is text. A page of HTML comes from the proxy.
    if reply.status_code >= 500 or reply.status_code == 429 or "html" in reply.headers.get("Content-Type", ""):
        raise NotYet(f"status {reply.status_code}")
    raise InferstackError(f"it answers {route} without the key. Look at the image and at engineArgs")
