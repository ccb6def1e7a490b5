"""`livefit tag`."""

from typing import Annotated

import typer

import livefit as lf
from livefit.cli.arguments import RunPath


def tag(
    path: RunPath,
    tags: Annotated[list[str] | None, typer.Argument(help="The tags to add.")] = None,
    remove: Annotated[list[str] | None, typer.Option(help="A tag to take away.")] = None,
    notes: Annotated[str | None, typer.Option(help="A text to replace the notes.")] = None,
) -> None:
    """Change a run's tags or notes, and print them."""
    run = lf.open_run(path)
    run.tags = [each for each in (*run.tags, *(tags or ())) if each not in (remove or ())]
    if notes is not None:
        run.notes = notes
    print(f"tags: {', '.join(run.tags)}\nnotes: {run.notes}")
