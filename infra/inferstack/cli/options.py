"""Options that several commands share."""

from typing import Annotated

import typer

Stack = Annotated[
    str | None, typer.Option("--stack", "-s", metavar="STACK", help="The stack. Default: the selected one.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
EndpointName = Annotated[
    str | None, typer.Option("--endpoint", "-e", metavar="NAME", help="One of several endpoints in the stack.")
]
