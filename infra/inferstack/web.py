"""`requests`, with credentials that reach the host they are meant for and no other."""

from contextlib import suppress
from typing import Any

import requests

Json = dict[str, Any]

# RunPod's edge turns away some libraries' default names.
USER_AGENT = "inferstack"


class Bearer(requests.auth.AuthBase):
    """As a plain header, a key would lose to a login in .netrc. None adds no key, and still keeps .netrc out."""

    def __init__(self, key: str | None, scheme: str = "Bearer") -> None:
        self._key, self._scheme = key, scheme

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            # `requests` does not check a header that is set here, and http.client's refusal would quote the key.
            if not (self._key.isascii() and self._key.isprintable()):
                raise requests.exceptions.InvalidHeader("The key holds characters that no key has")
            request.headers["Authorization"] = f"{self._scheme} {self._key}"
        return request


class Session(requests.Session):
    """Takes proxies and CA bundles from the environment. A redirect to another host or port goes without a login."""

    def __init__(self, key: str | None = None, scheme: str = "Bearer", *, netrc: bool = False) -> None:
        """`netrc` is for addresses that the user named: without a key, their own login for that host is sent."""
        super().__init__()
        self.headers["User-Agent"] = USER_AGENT
        if key or not netrc:
            self.auth = Bearer(key, scheme)

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        # The base class would go on to look the new address up in .netrc.
        if self.should_strip_auth(response.request.url, prepared_request.url):  # type: ignore[no-untyped-call]
            prepared_request.headers.pop("Authorization", None)


def json_of(response: requests.Response) -> Json | None:
    """None unless the body is a JSON object."""
    with suppress(ValueError, requests.RequestException):
        body = response.json()
        return body if isinstance(body, dict) else None
    return None
