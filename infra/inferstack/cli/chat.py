"""`inferstack chat`"""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inferstack.cli.options import EndpointName, Stack

if TYPE_CHECKING:
    from inferstack.live.access import Access


def chat(
    prompt: Annotated[str | None, typer.Argument(help="Without it: a conversation, or what is piped in.")] = None,
    stack: Stack = None,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest reply.")] = None,
    temperature: Annotated[float | None, typer.Option(min=0, max=2)] = None,
    endpoint: EndpointName = None,
) -> None:
    """Talk to the model. The reply goes to stdout; reasoning and speed go to stderr.

    \b
    inferstack chat -s local "What is Kubernetes?"
    inferstack chat -s local --system "Answer in French"
    """
    from inferstack.errors import InferstackError
    from inferstack.live.stack import LiveStack

    if prompt is None and not sys.stdin.isatty():
        prompt = sys.stdin.read()
    if prompt is not None and not prompt.strip():
        raise InferstackError("The prompt is empty. Give one as an argument or on stdin.")
    messages = [{"role": "system", "content": system}] if system else []
    given = {"max_tokens": max_tokens, "temperature": temperature}
    options = {name: value for name, value in given.items() if value is not None}
    with LiveStack.load(stack, endpoint).connected() as access:
        if prompt is None:
            _converse(access, messages, options)
        else:
            _ask(access, [*messages, {"role": "user", "content": prompt}], options)


def _converse(access: "Access", opening: list[dict[str, str]], options: dict[str, Any]) -> None:
    import readline  # noqa: F401 (gives `input` editing and history)

    from inferstack.live.client import EndpointFailure

    typer.secho(f"Talking to {access.model}. /new starts over; Ctrl-D ends.", dim=True, err=True)
    messages = opening
    while True:
        try:
            line = input("> ").strip()
        except EOFError:
            typer.echo(err=True)
            return
        if line == "/new":
            messages = opening
        elif line:
            asked = [*messages, {"role": "user", "content": line}]
            try:
                messages = [*asked, {"role": "assistant", "content": _ask(access, asked, options)}]
            except EndpointFailure as failure:
                typer.echo(f"error: {failure}", err=True)
            except KeyboardInterrupt:
                typer.echo(err=True)


def _ask(access: "Access", messages: list[dict[str, str]], options: dict[str, Any]) -> str:
    import asyncio

    from inferstack.cli.output import printable
    from inferstack.live.client import Reply, client_for

    was_reasoning = False

    def show(text: str, is_reasoning: bool) -> None:
        nonlocal was_reasoning
        if is_reasoning != was_reasoning:
            typer.secho("Reasoning: " if is_reasoning else "\n\n", dim=True, err=True, nl=False)
        was_reasoning = is_reasoning
        typer.secho(printable(text), dim=is_reasoning or None, err=is_reasoning, nl=False)

    async def ask() -> Reply:
        async with client_for(access) as client:
            return await client.chat(messages, show, **options)

    reply = asyncio.run(ask())
    typer.echo()
    speed = f", {reply.tokens_per_second:.0f} tokens/s" if reply.tokens_per_second else ""
    cut = ", cut at the length limit" if reply.finish_reason == "length" else ""
    typer.secho(f"[{reply.tokens} tokens{speed}, first after {reply.first_token:.2f} s{cut}]", dim=True, err=True)
    return reply.text
