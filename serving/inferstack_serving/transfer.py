"""Brings one URL's bytes into a file, and goes on where it stopped when the connection breaks."""

import re
from collections.abc import Callable
from time import sleep
from typing import BinaryIO

import httpx2

_TRIES = 6
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_FAULTS = (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError)
_LONGEST_PAUSE = 300


class TransferFailed(Exception):
    """The text is a short cause. It never quotes the URL, which may be signed, or the token."""

    def __init__(self, cause: str, reply: httpx2.Response | None = None, passing: bool = False) -> None:
        super().__init__(cause)
        self.status = reply.status_code if reply else None
        self.headers = reply.headers if reply else httpx2.Headers()
        self.passing = passing or self.status in _PASSING_STATUSES


def transfer(
    url: str, token: str | None, file: BinaryIO, size: int | None, timeout: float, on_bytes: Callable[[int], None]
) -> None:
    """Appends what `file` lacks. It gives up after several tries in a row that get no further."""
    furthest, failures = file.tell(), 0
    while file.tell() != size:
        try:
            return _attempt(url, token, file, size, timeout, on_bytes)
        except TransferFailed as failure:
            failures = 1 if file.tell() > furthest else failures + 1
            furthest = max(furthest, file.tell())
            if not failure.passing or failures == _TRIES:
                raise
            sleep(_pause(failure, failures))
    return None


def _attempt(
    url: str, token: str | None, file: BinaryIO, size: int | None, timeout: float, on_bytes: Callable[[int], None]
) -> None:
    headers = {"User-Agent": "inferstack", "Accept-Encoding": "identity"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    if file.tell():
        headers["Range"] = f"bytes={file.tell()}-"
    try:
        # httpx2 drops the token when it is redirected to another host or port, and never reads .netrc.
        with httpx2.stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as reply:
            _line_up(file, reply, size)
            for chunk in reply.iter_bytes():
                file.write(chunk)
                on_bytes(file.tell())
    # An ImportError is for a SOCKS proxy, which needs another package.
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, ImportError) as error:
        raise TransferFailed(type(error).__name__, passing=isinstance(error, _PASSING_FAULTS)) from None
    if size is not None and file.tell() != size:
        raise TransferFailed(f"{file.tell()} bytes came, not {size}", passing=file.tell() < size)


def _line_up(file: BinaryIO, reply: httpx2.Response, size: int | None) -> None:
    """Makes `file` end where the reply's body starts."""
    if reply.status_code == 206:
        if not reply.headers.get("Content-Range", "").startswith(f"bytes {file.tell()}-"):
            file.truncate(file.seek(0))
            raise TransferFailed("the server sent another range", passing=True)
    elif reply.status_code == 200:
        stated = None if "Content-Encoding" in reply.headers else reply.headers.get("Content-Length")
        # A proxy's page must not cost the part that is here already.
        if size is not None and stated not in (None, str(size)):
            raise TransferFailed(f"the server offers {stated} bytes, not {size}")
        file.truncate(file.seek(0))
    else:
        raise TransferFailed(f"status {reply.status_code}", reply)


def _pause(failure: TransferFailed, failures: int) -> float:
    if failure.status is None:
        return 1
    asked = re.fullmatch(r"([0-9]+)", failure.headers.get("Retry-After", ""))
    if not asked and failure.status == 429:
        # The hub tells in this header when its limit starts anew.
        asked = re.search(r"\bt=([0-9]+)", failure.headers.get("RateLimit", ""))
    return min(int(asked[1]), _LONGEST_PAUSE) if asked else min(1 << (failures - 1), 8)
