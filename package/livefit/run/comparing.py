"""`compare`: runs side by side."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from livefit.errors import FormatError, OptionError
from livefit.files import PathLike, absolute
from livefit.run.finding import find_runs, open_run
from livefit.run.run import Run
from livefit.runs.directory import MANIFEST, SWEEP_MANIFEST
from livefit.runs.sweep_directory import SweepDirectory

if TYPE_CHECKING:
    from livefit.widgets.comparison import Comparison


def compare(
    runs: Iterable[Run | PathLike] | Run | PathLike, *, over: str | Iterable[str] = ()
) -> "Comparison":
    """Overlay the curves of several runs, above a table of their settings and best scores.

    Args:
        runs: Runs, live or ended, or their paths, or a folder of runs, or a sweep.
        over: A setting such as "seed", or several. Runs that differ only in it are drawn as their
            mean, in a band of one standard deviation.

    Returns:
        A widget. Its `table()` gives a DataFrame, and awaiting it waits for all of the runs,
        or for the sweep.

    Example:
        >>> lf.compare([run, run.fork(max_epochs=2).wait()]).table()
    """
    from livefit.widgets.comparison import Comparison

    repeats = [over] if isinstance(over, str) else list(over)
    if isinstance(runs, str | os.PathLike) and (absolute(runs) / SWEEP_MANIFEST).exists():
        sweep, find = SweepDirectory(absolute(runs)), folder_finder(runs)
        return Comparison(*find(), find, repeats, lambda: not sweep.status().state.has_ended)
    if isinstance(runs, str | os.PathLike):
        runs = [runs] if (absolute(runs) / MANIFEST).exists() else find_runs(runs)
    found, unreadable = [], dict(getattr(runs, "unreadable", {}))
    for run in runs if isinstance(runs, Iterable) else [runs]:
        if not isinstance(run, Run | str | os.PathLike):
            raise OptionError(
                f"compare takes a list of runs or of their paths, but got {run!r:.60}."
            )
        path = run.path if isinstance(run, Run) else run
        try:
            is_one = isinstance(run, Run) or (absolute(path) / MANIFEST).exists()
            found += (not is_one and find_runs(path)) or [open_run(path)]
        except FormatError as error:
            unreadable[absolute(path)] = str(error)
    if not found and unreadable:
        raise FormatError(" ".join(unreadable.values()))
    if not found:
        raise OptionError("There are no runs to compare. Pass some, or the folder that holds them.")
    return Comparison(list(dict.fromkeys(found)), unreadable, over=repeats)


def folder_finder(root: PathLike) -> Callable[[], tuple[list[Run], dict[Path, str]]]:
    """Return a function that gives the runs now in a folder, and those that are unreadable."""
    folder = absolute(root)
    known: dict[Path, Run] = {}

    def find() -> tuple[list[Run], dict[Path, str]]:
        runs = find_runs(folder, known)
        known.clear()
        known.update({run.path: run for run in runs})
        return runs, runs.unreadable

    return find
