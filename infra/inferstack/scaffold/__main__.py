"""The second half of `inferstack setup`, for when the first has installed another inferstack than the one that ran."""

from functools import partial
from pathlib import Path

from inferstack.scaffold.joining import set_up_pulumi
from inferstack.toolchain.console import run_step

if __name__ == "__main__":
    run_step(partial(set_up_pulumi, Path()))
