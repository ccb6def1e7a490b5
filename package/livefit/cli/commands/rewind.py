"""`livefit rewind`."""

from typing import Annotated

import typer

import livefit as lf
from livefit.cli.arguments import RunPath


def rewind(
    path: RunPath,
    which: Annotated[str, typer.Argument(help="best, last, a step, or a checkpoint's name.")],
) -> None:
    """Take a run back to one of its checkpoints, in place."""
    run = lf.open_run(path)
    run.rewind(int(which) if which.isdecimal() else which)
    print(run)
