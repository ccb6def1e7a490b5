"""`livefit prune`."""

from typing import Annotated

import typer

import livefit as lf
from livefit.cli.arguments import RunPath


def prune(
    path: RunPath,
    keep: Annotated[
        list[str] | None, typer.Option(help="best, which is the default, last, a step or a name.")
    ] = None,
) -> None:
    """Delete the checkpoints of an ended run, except for the best and those that you asked for."""
    kept = [int(each) if each.isdecimal() else each for each in keep or ["best"]]
    print(f"Freed {lf.open_run(path).prune(kept) / 1e6:,.1f} MB.")
