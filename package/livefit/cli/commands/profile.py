"""`livefit profile`."""

from typing import Annotated

import typer

import livefit as lf
from livefit.cli.arguments import RunPath


def profile(
    path: RunPath, steps: Annotated[int, typer.Option(help="How many steps to profile.")] = 10
) -> None:
    """Say where the time of a live run's next steps goes, and write a trace of them."""
    print(lf.open_run(path).profile(steps))
