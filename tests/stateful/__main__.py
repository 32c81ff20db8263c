"""`python -m tests.stateful STEPS [FIRST_SEED]` plays that many moves, and prints each way in which the rule broke."""

import json
import sys

from tests.stateful.engines import InProcess
from tests.stateful.moves import sequence
from tests.stateful.world import Broken, play

LENGTH = 40


def main(steps, first_seed=0):
    seeds, commands = {}, 0
    for seed in range(first_seed, first_seed + -(-steps // LENGTH)):
        try:
            commands += len(play(*sequence(seed, LENGTH), InProcess()))
        except Broken as broken:
            if broken.args[0] not in seeds:
                print(f"seed {seed}:", *broken.args, *broken.__notes__, sep="\n", file=sys.stderr)
            seeds.setdefault(broken.args[0], []).append(seed)
    print(json.dumps({"commands": commands, "broken": seeds}))
    return bool(seeds)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
