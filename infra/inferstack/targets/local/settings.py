"""The `local` block."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from inferstack.values import ForEngine, NoEffect, Port, Settings, Text, whole_number


def _absolute(text: str) -> str:
    return str(Path(os.path.expanduser(text)).absolute())  # noqa: PTH111 (Path's raises for an unknown user)


class LocalSettings(Settings):
    # Unset: the first free port from 8000, kept for the life of the deployment.
    port: NoEffect[Port | None] = None
    server_path: ForEngine[Annotated[Text, AfterValidator(_absolute)] | None] = None
    start_timeout_seconds: NoEffect[Annotated[int, BeforeValidator(whole_number(1, 86400))]] = 600
