"""Ports for servers that start a moment later."""

import itertools
import secrets
import socket
from contextlib import suppress

# Above Ray's workers and below the kernel's own range, where any outgoing connection could take one meanwhile.
_PORTS = range(20_000, 32_768)
# Two suites run side by side, so each starts somewhere else.
_CANDIDATES = itertools.islice(itertools.cycle(_PORTS), secrets.randbelow(len(_PORTS)), None)


def free_port():
    for port in itertools.islice(_CANDIDATES, len(_PORTS)):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError(f"No port in {_PORTS} is free")
