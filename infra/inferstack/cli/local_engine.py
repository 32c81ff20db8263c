"""For `make up`: gets the `local` stack's engine before Pulumi starts, whose display would hide the progress."""

from pathlib import Path

from inferstack.live.stack import stack_names
from inferstack.settings.stack_files import read_stack
from inferstack.targets.local.settings import LocalSettings
from inferstack.toolchain.commands import Progress
from inferstack.toolchain.console import run_step
from inferstack.toolchain.engine_choice import choose_server


def _get_engine(progress: Progress) -> None:
    # A deployed server keeps its program, also when this release would build another.
    if "local" not in stack_names(deployed_only=True):
        choose_server(read_stack(Path(), "local").block_as(LocalSettings).server_path, progress)


if __name__ == "__main__":
    run_step(_get_engine)
