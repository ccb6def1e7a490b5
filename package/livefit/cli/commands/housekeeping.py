"""The commands that list, label and clear away runs."""

from pathlib import Path
from typing import Annotated

import typer

import livefit as lf
from livefit.cli.arguments import RunOrSweepPath, RunPath
from livefit.cli.following import open_run_or_sweep


def runs(
    root: Annotated[Path, typer.Argument(help="The folder of runs, or a sweep's.")] = Path("runs"),
    tag: Annotated[list[str] | None, typer.Option(help="List only the runs with this tag.")] = None,
    notes: Annotated[str, typer.Option(help="List only those whose notes hold this text.")] = "",
) -> None:
    """List the runs in a folder, wherever they were started."""
    from livefit.run.finding import HEADINGS, find_runs
    from livefit.runs.facts import checked_tags

    rows = [list(HEADINGS), *find_runs(root).tagged(checked_tags(tag or (), notes)).rows()]
    if len(rows) == 1:
        print(f"There are no {'such ' * bool(tag or notes)}runs in {root.absolute()}.")
        return
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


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


def prune(
    path: RunPath,
    keep: Annotated[
        list[str] | None, typer.Option(help="best, which is the default, last, a step or a name.")
    ] = None,
) -> None:
    """Delete the checkpoints of an ended run, except for the best and those that you asked for."""
    kept = [int(each) if each.isdecimal() else each for each in keep or ["best"]]
    print(f"Freed {lf.open_run(path).prune(kept) / 1e6:,.1f} MB.")


def delete(path: RunOrSweepPath) -> None:
    """Delete the folder of an ended run or sweep. Forks stay whole."""
    work = open_run_or_sweep(path)
    work.delete()
    print(f"Deleted {work.path}")
