"""Tells one version of the gateway's source from another."""

import hashlib
from pathlib import Path


def code_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
