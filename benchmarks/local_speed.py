"""Predicted against measured first token and speed on this machine, with the clients of `inferstack bench`.

python -m benchmarks.local_speed [--model MODEL]... [--users N]... [--prompt-tokens P] [--reply-tokens R]
"""

import argparse
import asyncio
import random
import sys

from benchmarks.planned_server import MODELS, Server, planned_server
from benchmarks.servers import stock_server
from inferstack.live.client import Access, client_for
from inferstack.live.load import measure
from inferstack.live.prediction import Predictor
from inferstack.toolchain.calibrate.speed_record import measure_once

_MOST_ERROR = 0.25


async def _errors(server: Server, given: argparse.Namespace) -> list[float]:
    predictor, chance, errors = Predictor(server.spec, server.facts, server.plan), random.Random(), []
    async with client_for(Access(server.url, "model", None, None)) as client:
        await measure(client, 1, 1, chance, max_tokens=2)
        for users in given.users or (1, 4, 16):
            options = {"max_tokens": given.reply_tokens, "ignore_eos": True}
            real = await measure(client, users, given.requests, chance, given.prompt_tokens, **options)
            planned = predictor.outlook(real)
            assert planned and planned.first_token_seconds and planned.total_tokens_per_second
            assert planned.tokens_per_second_under_load and real.stream_tokens_per_second
            pairs = {
                "first token": (planned.first_token_seconds, real.first_token_p50),
                "each": (planned.tokens_per_second_under_load, real.stream_tokens_per_second),
                "in all": (planned.total_tokens_per_second, real.tokens_per_second),
            }
            errors += [ours / theirs - 1 for ours, theirs in pairs.values()]
            cells = (f"{name} {ours:.3g}/{it:.3g} {ours / it - 1:+4.0%}" for name, (ours, it) in pairs.items())
            print(f"{users:3} x ({real.prompt_tokens} + {real.reply_tokens}):", " | ".join(cells), flush=True)
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append")
    parser.add_argument("--users", action="append", type=int)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--reply-tokens", type=int, default=64)
    parser.add_argument("--requests", type=int, default=3)
    given, errors = parser.parse_args(), []
    program = stock_server()
    measure_once(lambda: program, print)
    for model in given.model or MODELS:
        print(f"{model}, predicted/measured")
        context = max(1024, 2 * (given.prompt_tokens + given.reply_tokens))
        with planned_server(program, model=model, context=context, concurrency=16) as server:
            errors += asyncio.run(_errors(server, given))
    if missed := sum(abs(error) > _MOST_ERROR for error in errors):
        sys.exit(f"{missed} of {len(errors)} figures are off by more than {_MOST_ERROR:.0%}.")


if __name__ == "__main__":
    main()
