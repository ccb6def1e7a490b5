"""`livefit resume`."""

from typing import Annotated

import typer

from livefit.cli.arguments import RunOrSweepPath
from livefit.cli.following import open_run_or_sweep


def resume(
    path: RunOrSweepPath,
    max_epochs: Annotated[int | None, typer.Option(help="A new limit, for an ended run.")] = None,
    trials: Annotated[int | None, typer.Option(help="Trials to add, for a sweep.")] = None,
    max_time: Annotated[float | None, typer.Option(help="Seconds to add, for a sweep.")] = None,
) -> None:
    """Continue a paused, stopped, failed or lost run or sweep, or give a finished one more."""
    work, extends = open_run_or_sweep(path), trials is not None or max_time is not None
    if max_epochs is not None if hasattr(work, "extend") else extends:
        raise typer.BadParameter("--max-epochs is for a run, and the other options for a sweep.")
    if extends:
        print(work.extend(trials or 0, max_time))
    else:
        print(work.resume(**({} if max_epochs is None else {"max_epochs": max_epochs})))
