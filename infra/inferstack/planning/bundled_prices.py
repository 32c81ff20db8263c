"""The prices that ship with inferstack. Each has the day on which it was read, and where."""

import tomllib
from pathlib import Path

from inferstack.planning.terms import Price


def bundled_prices(file: Path, tier: str) -> dict[str, Price]:
    return {name: Price(it["usd"], it["date"]) for name, it in tomllib.loads(file.read_text())[tier].items()}
