"""`inferstack pause` and `inferstack resume`"""

import typer

from inferstack.cli.options import EndpointName, Stack


def pause(stack: Stack = None, endpoint: EndpointName = None) -> None:
    """Release the compute, and keep the key and the volumes. It applies the deployed settings, and edits no file.

    \b
    inferstack pause -s runpod-gpu
    """
    _set_paused(stack, endpoint, True)


def resume(stack: Stack = None, endpoint: EndpointName = None) -> None:
    """Start a paused endpoint, and wait for its reply. It applies the deployed settings, and edits no file.

    \b
    inferstack resume -s runpod-gpu
    """
    _set_paused(stack, endpoint, False)


def _set_paused(stack: str | None, endpoint: str | None, paused: bool) -> None:
    from inferstack.live.pausing import set_paused

    if not set_paused(stack, endpoint, paused):
        raise typer.Exit(1)
