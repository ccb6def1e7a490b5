"""`livefit resume`."""

from typing import Annotated

import typer

import livefit as lf
from livefit.cli.arguments import RunPath


def resume(
    path: RunPath,
    max_epochs: Annotated[int | None, typer.Option(help="A new limit, for an ended run.")] = None,
) -> None:
    """Continue a paused, stopped, failed or lost run, or give a finished one more epochs."""
    print(lf.open_run(path).resume(**({} if max_epochs is None else {"max_epochs": max_epochs})))
