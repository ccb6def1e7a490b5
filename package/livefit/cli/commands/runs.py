"""`livefit runs`."""

from pathlib import Path
from typing import Annotated

import typer


def runs(
    root: Annotated[Path, typer.Argument(help="The folder of runs, or a sweep's.")] = Path("runs"),
    tag: Annotated[list[str] | None, typer.Option(help="List only the runs with this tag.")] = None,
    notes: Annotated[str, typer.Option(help="List only those whose notes hold this text.")] = "",
) -> None:
    """List the runs in a folder, wherever they were started."""
    from livefit.runs.tags import checked_tags
    from livefit.training.finding import find_runs
    from livefit.training.listing import HEADINGS

    rows = [list(HEADINGS), *find_runs(root).tagged(checked_tags(tag or (), notes)).rows()]
    if len(rows) == 1:
        print(f"There are no {'such ' * bool(tag or notes)}runs in {root.absolute()}.")
        return
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
