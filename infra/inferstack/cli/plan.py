"""`inferstack plan`. Its imports are inside the command, so that `--help` does not pay for them."""

from typing import Annotated

import typer

from inferstack.cli.options import Json


def plan(
    model: Annotated[str, typer.Argument(help="org/repo, org/repo:QUANT, a hub or GGUF URL, or a local path.")],
    target: Annotated[str | None, typer.Option("--target", "-t", help="Show all hardware of this target.")] = None,
    hardware: Annotated[
        list[str] | None, typer.Option(help="Such as L40S, 3xA100-80GB or g4s.kube.large. Repeat it to compare.")
    ] = None,
    engine: Annotated[str | None, typer.Option(help="llama.cpp or vllm.")] = None,
    context: Annotated[str | None, typer.Option(help="Tokens for each request, such as 4096 or 8k.")] = None,
    concurrency: Annotated[str | None, typer.Option(help="Requests that one replica generates at once.")] = None,
    engine_arg: Annotated[
        list[str] | None, typer.Option(help="An argument of the engine, as --engine-arg=--kv-cache-dtype=fp8.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show where a model fits, how fast it runs and what it costs. Needs no account."""
    import json

    from inferstack.cli.comparison import compare

    comparison = compare(
        {
            "model": model,
            "target": target,
            "hardware": ",".join(hardware or ()),
            "engine": engine,
            "context": context,
            "concurrency": concurrency,
            "engineArgs": engine_arg,
        }
    )
    if as_json:
        typer.echo(json.dumps(comparison.as_json(), indent=2))
        for note in comparison.notes:
            typer.echo(note, err=True)
    else:
        from inferstack.cli.plan_table import print_comparison

        print_comparison(comparison)
    if comparison.nothing_fits:
        raise typer.Exit(1)
