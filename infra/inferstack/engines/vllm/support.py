"""What the pinned vLLM loads. `python -m scripts.engine_tables` derives the table from its source."""

import json
from functools import cache
from pathlib import Path
from typing import Any


@cache
def support() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_suffix(".json").read_text()))
