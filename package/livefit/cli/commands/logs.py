"""`livefit logs`."""

import time
from typing import Annotated

import typer

import livefit as lf
from livefit.cli.arguments import RunPath


def logs(
    path: RunPath,
    tail: Annotated[int, typer.Option(help="How many of the last lines to print.")] = 50,
    rank: Annotated[int, typer.Option(help="The rank whose output to print.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the end.")] = False,
) -> None:
    """Print what a run's training process has printed and warned."""
    from livefit.runs.directory import RunDirectory
    from livefit.runs.logs import LogReader

    run = lf.open_run(path)
    text, reader = run.logs(tail, rank), LogReader(RunDirectory(run.path).log(rank))
    reader.skip_to_end()
    print(text, end="\n" * bool(text), flush=True)
    while follow:
        time.sleep(0.25)
        follow = not run.state.has_ended
        print(reader.read(is_last=not follow), end="", flush=True)
