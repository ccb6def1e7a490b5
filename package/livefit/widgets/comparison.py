"""Several runs on the same charts, over a table of what differs between them."""

import math
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from itertools import count
from pathlib import Path
from textwrap import shorten
from typing import Any, Self

from livefit.colours import nth_colour
from livefit.errors import LivefitError
from livefit.files import PathLike
from livefit.plots.numbers import score
from livefit.watching.charts import lines_in_comparison
from livefit.watching.grouping import group_runs
from livefit.watching.groups import MeanRun, average_board
from livefit.watching.handle import RunHandle, wait_until
from livefit.watching.scoreboard import Scoreboard, scoreboard
from livefit.watching.watched_run import WatchedRun
from livefit.watching.wording import for_buttons, one_line
from livefit.widgets.card import Page, Part
from livefit.widgets.curves import Curves, Plotted
from livefit.widgets.gallery import Gallery
from livefit.widgets.live import LiveWidget
from livefit.widgets.run_view import OpenedRun
from livefit.widgets.still import Still

Finder = Callable[[], tuple[Sequence[RunHandle], Mapping[Path, str]]]

_ENDED_AT_A_TIME = 10
_FIND_SECONDS, _TABLE_SECONDS, _AVERAGE_SECONDS = 2.0, 0.9, 2.0
_IN_A_STILL = 30


class Comparison(LiveWidget):
    """Several runs on the same charts, above a table of their scores and differing settings.

    `compare` returns one. Display it in a notebook to see it. Awaiting it waits until every run has
    ended, whether or not it succeeded.

    Args:
        runs: The runs to show, which are kept as the attribute `runs`.
        unreadable: The folders that could not be opened as runs, each with the reason.
        find: A function that gives the runs and the unreadable folders anew, to follow a folder.
        over: The settings to average over. Runs that differ only in these get one row and line.
        expects_more: A function that says whether more runs are to come, as in a live sweep.

    Example:
        >>> comparison = lf.compare([run])
        >>> table = comparison.table()
    """

    _views: tuple[str, ...] = ("comparison", "run")

    def __init__(
        self,
        runs: Sequence[RunHandle],
        unreadable: dict[Path, str],
        find: Finder | None = None,
        over: Sequence[str] = (),
        expects_more: Callable[[], bool] = lambda: False,
    ) -> None:
        super().__init__()
        self.runs, self._unreadable, self._find = list(runs), unreadable, find
        self._followed: dict[Path, WatchedRun] = {}
        self._numbers: dict[Path, int] = {}
        self._turns, self._found_at = count(), time.monotonic()
        self._opened = OpenedRun(self._wake, lambda fork: self.runs.append(fork))
        self._over, self._expects_more = over, expects_more
        self._groups: dict[str, list[WatchedRun]] = {}
        self._means: dict[Path, MeanRun] = {}
        self._averaged_at = -math.inf
        if over:
            self.table()  # so that a wrong name is an error in the cell

    def table(self) -> Any:
        """Tabulate the runs.

        Returns:
            A DataFrame with a row for each run: its scores, and the settings that differ.
            "best val_loss" is the score that chose a run's best checkpoint, and "val_acc at best"
            is another score of that checkpoint.
            With `over`, a row has the means of a group's finished runs, and their `count`.
        """
        import pandas as pd

        with self._lock:
            self._refresh_runs(whole=True)
            return pd.DataFrame(list(self._scoreboard().rows.values()))

    def report(self, path: PathLike) -> Path:
        """Write one HTML file that shows this without a server, and return its absolute path."""
        with self._lock:
            self._find_runs()
            fresh = Comparison(self.runs, dict(self._unreadable), over=self._over)
        return fresh._report(path)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from wait_until(self._has_ended, "The runs go on.")
        self._confirm_still()
        return self

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(run.path.name for run in self.runs)}>"

    def _has_ended(self) -> bool:
        if self._expects_more():
            return False
        with self._lock:
            self._find_runs()
            return all(run.state.has_ended for run in self.runs)

    def _find_runs(self) -> None:
        if self._find:
            runs, unreadable = self._find()
            self.runs, self._unreadable = list(runs), dict(unreadable)
            self._found_at = time.monotonic()

    def _refresh_runs(self, *, whole: bool = False) -> None:
        """Refresh the live runs, and a few of the ended ones in turn."""
        if whole or time.monotonic() > self._found_at + _FIND_SECONDS:
            self._find_runs()
        turn, turns = next(self._turns), math.ceil(len(self.runs) / _ENDED_AT_A_TIME)
        known, followed = self._followed, {}
        for place, handle in enumerate(list(self.runs)):
            try:
                run = known.get(handle.path)
                if whole or run is None or run.ending is None or place % turns == turn % turns:
                    run = run or WatchedRun(handle)
                    run.refresh(whole=whole)
                followed[handle.path] = run
            except (LivefitError, OSError) as error:  # one run must not hide the others
                self.runs.remove(handle)
                gone = "Its folder was deleted or moved."
                self._unreadable[handle.path] = str(error) if handle.path.exists() else gone
        self._followed = followed

    def _scoreboard(self) -> Scoreboard:
        runs = list(self._followed.values())
        board = scoreboard(runs, self._unreadable)
        if not self._over:
            return board
        self._groups = group_runs(runs, self._over)
        return average_board(board, self._groups)

    def _averaged(self, *, at_once: bool) -> dict[Path, MeanRun]:
        """A new mean is sent whole, so one is made only now and then."""
        is_due, means = at_once or time.monotonic() > self._averaged_at + _AVERAGE_SECONDS, {}
        for members in self._groups.values():
            path = members[0].run.path
            known = self._means.get(path)
            is_fresh = known and known.versions == [run.version for run in members]
            means[path] = known if known and (is_fresh or not is_due) else MeanRun(members)
        self._means = means
        if is_due:
            self._averaged_at = time.monotonic()
        return means

    def _listed_runs(self) -> dict[str, RunHandle]:
        readable = [path for path in self._board.rows if path in self._followed]
        return {str(self._number(path)): self._followed[path].run for path in readable}

    def _build(self, card: Page) -> None:
        self._part = Part(card, "comparison")
        self._part.handlers["open"] = self._open
        self._curves, self._gallery = Curves(self._part), Gallery(self._part)
        self._tabled: tuple[object, float] = (None, 0)
        self._opened.build(card)

    def _draw(self) -> None:
        self._refresh_runs(whole=bool(self._part.room))
        runs = self._followed
        endings = (*(run.ending for run in runs.values()), len(self._unreadable) + 1)
        stamp = endings, {path: run.doing for path, run in runs.items()}, dict(self._unreadable)
        if stamp != self._tabled[0] or (not all(endings) and time.monotonic() > self._tabled[1]):
            self._board = self._scoreboard()
            self._tabled = stamp, time.monotonic() + _TABLE_SECONDS
            self._table = self._table_state()
        plotted = {}
        for path, each in (self._averaged(at_once=all(endings)) if self._over else runs).items():
            number = self._number(path)
            lines = lines_in_comparison(each, nth_colour(number))
            plotted[str(number)] = Plotted(each, self._board.rows[path]["run"], lines)
        media = {str(self._number(p)): runs[p] for p in self._board.rows if p in runs}
        self._part.show(
            self._state() | self._gallery.describe(media) | self._curves.describe(plotted)
        )
        self._curves.send_bins()
        self._gallery.send(has_ended=all(endings))
        is_quiet = self._opened.draw()
        self._ending = endings if all(endings) and is_quiet and not self._expects_more() else None

    def _state(self) -> dict[str, object]:
        is_opened = self._opened.view is not None
        return self._table | {"reopening": self._reopening(), "isOpened": is_opened}

    def _open(self, key: str | None) -> None:
        chosen = (run for run in self.runs if str(self._numbers.get(run.path)) == key)
        self._opened.open(next(chosen, None))

    def _number(self, path: Path) -> int:
        """A run keeps its number, and so its colour, whichever others come and go."""
        return self._numbers.setdefault(path, len(self._numbers))

    def _table_state(self) -> dict[str, object]:
        rows, scores = self._board
        names = [n for n in next(iter(rows.values()), ()) if n not in ("run", "state", "reason")]
        best = {}
        for name, mode in scores.items():
            values = [row[name] for row in rows.values() if _order(row[name]) is not None and mode]
            best[name] = (max if mode == "max" else min)(values, default=None)
        state: dict[str, object] = {
            "columns": [{"name": name, "mode": scores.get(name)} for name in names],
            "rows": [str(self._number(path)) for path in rows],
            "over": ", ".join(self._over),
        }
        for path, row in rows.items():
            run, number = self._followed.get(path), self._number(path)
            cells = []
            for name in names:
                value = row[name]
                is_best = value is not None and best.get(name) == value
                cells.append((_text(value, name in scores), _order(value), is_best))
            created = run.manifest.created if run else None
            started = time.strftime("%Y-%m-%d %H:%M", time.localtime(created)) if created else ""
            state[f"row {number}"] = {
                "label": row["run"],
                "folder": str(path),
                "colour": nth_colour(number),
                "doing": row["state"],
                "reason": for_buttons(row.get("reason") or ""),
                "started": (started, created),
                "cells": cells,
            }
        return state

    def _reopening(self) -> str:
        paths = [str(run.path) for run in self.runs]
        folders = {str(run.path.parent) for run in self.runs}
        given = folders.pop() if len(folders) == 1 and len(paths) > 4 else paths
        over = f", over={list(self._over)!r}" * bool(self._over)
        return f"import livefit as lf; lf.compare({given!r}{over})"

    def _still(self) -> Still:
        from livefit.plots.stills import plot_run

        rows, scores = self._board
        shown = list(rows.values())[:_IN_A_STILL]
        names = [name for name in next(iter(shown), ()) if name != "reason"]
        settings = [name for name in names[3:] if name not in scores]
        kept = {*names[:3], *[name for name in names if name in scores][:3], *settings[:4]}
        names = [name for name in names if name in kept]
        table = [names, *([_text(row[n], n in scores)[:40] for n in names] for row in shown)]
        reasons = [shorten(one_line(row.get("reason") or ""), 60, placeholder="…") for row in shown]
        if any(reasons):
            table = [[*row, cause] for row, cause in zip(table, ["cause", *reasons], strict=True)]
        summary = f"{len(rows)} {'group' if self._over else 'run'}" + "s" * (len(rows) != 1)
        if self._over:
            summary += f", as means over {', '.join(self._over)} ± one standard deviation"
        if len(rows) > _IN_A_STILL:
            summary += f", of which these are the first {_IN_A_STILL}"
        plots = self._curves.plots(by_run=True)
        return Still(summary, plot_run(plots, {}, {}) if plots else None, self._reopening(), table)


def _text(value: Any, is_score: bool) -> str:
    if isinstance(value, float):
        return score(value) if is_score else f"{value:.4g}"
    if value is None:
        return ""
    return f"{value:,}" if type(value) is int else str(value)[:200]


def _order(value: Any) -> float | None:
    is_number = isinstance(value, int | float) and abs(value) < 1e308
    return float(value) if is_number else None
