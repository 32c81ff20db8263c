"""A key for `requests`. Set as a plain header, it would lose to a login in the user's .netrc."""

import requests


class Bearer(requests.auth.AuthBase):
    """None adds no key, and still keeps .netrc out."""

    def __init__(self, key: str | None, scheme: str = "Bearer") -> None:
        self._key, self._scheme = key, scheme

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            # `requests` does not check a header that is set here, and http.client's refusal would quote the key.
            if not (self._key.isascii() and self._key.isprintable()):
                raise requests.exceptions.InvalidHeader("The key holds characters that no key has")
            request.headers["Authorization"] = f"{self._scheme} {self._key}"
        return request
