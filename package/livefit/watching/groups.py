"""Runs that differ only in a seed or a fold, as one mean with a band."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from livefit.runs.recorded.series import Series
from livefit.runs.state import State
from livefit.watching.scoreboard import Scoreboard
from livefit.watching.watched_run import WatchedRun

EDGES = (" - std", " + std")
"""What follows a metric's name in the names of its band's edges."""


class MeanRun:
    """It has what a chart reads of a `WatchedRun`. Each step averages the runs that reached it."""

    def __init__(self, members: Sequence[WatchedRun]) -> None:
        self.members = list(members)
        longest = max(members, key=lambda run: run.status.step)
        self.status, self.times = longest.status, longest.times
        self.versions = [run.version for run in members]
        self.series: dict[str, Series] = {}
        self.edges: dict[str, Series] = {}
        for name in dict.fromkeys(name for run in members for name in run.series):
            logged = [run.series[name] for run in members if name in run.series]
            steps, mean, spread = _average(logged)
            self.series[name] = Series(steps.tolist(), mean.tolist())
            for suffix, edge in zip(EDGES, (mean - spread, mean + spread), strict=True):
                self.edges[name + suffix] = Series(steps.tolist(), edge.tolist())
        if "epoch" in longest.series:
            self.series["epoch"] = longest.series["epoch"]

    @property
    def ending(self) -> tuple[Any, ...] | None:
        endings = tuple(run.ending for run in self.members)
        return (endings, tuple(self.versions)) if all(endings) else None

    def marks(self) -> dict[int, list[str]]:
        """Where the mean loses a run, it may jump."""
        steps = [run.status.step for run in self.members]
        return {
            step: [f"{sum(other > step for other in steps)} of {len(steps)} runs from here"]
            for step in steps
            if 0 < step < 0.95 * max(steps)
        }


def _average(all_series: list[Series]) -> tuple[Any, Any, Any]:
    """Folds differ in their steps, so the others are read at those of the longest."""
    steps = np.array(max(all_series, key=lambda each: (each.steps[-1], len(each))).steps)
    rows = np.array([np.interp(steps, each.steps, each.values) for each in all_series])
    # A run counts until half an interval after its last value, or a shorter fold would drop out.
    slack = np.diff(steps[-2:], prepend=0)[-1] / 2
    counts = np.array(
        [(steps >= e.steps[0] - slack) & (steps <= e.steps[-1] + slack) for e in all_series]
    )
    with np.errstate(all="ignore"):
        mean = rows.mean(0, where=counts)
        squares = ((rows - mean) ** 2).sum(0, where=counts)
        return steps, mean, np.sqrt(squares / np.maximum(1, counts.sum(0) - 1))


def average_board(board: Scoreboard, groups: dict[str, list[WatchedRun]]) -> Scoreboard:
    """A row for each group, under its first run's path. Only finished runs' scores are averaged."""
    rows: dict[Path, dict[str, object]] = {}
    for label, members in groups.items():
        own = [board.rows[run.run.path] for run in members]
        finished = [row for row in own if row["state"] in (State.FINISHED, State.READ_ONLY)]
        state = next((row for row in own if row not in finished), own[0])["state"]
        reason = next(filter(None, (row.get("reason") for row in own)), None)
        means = _mean_scores(finished, list(board.scores))
        rows[members[0].run.path] = {"run": label, "state": state, **means, "reason": reason}
    blank = dict.fromkeys(next(iter(rows.values()), ()))
    for path, row in board.rows.items():
        if row["state"] == "unreadable":
            rows[path] = blank | {name: row[name] for name in ("run", "state", "reason")}
    return Scoreboard(rows, board.scores)


def _mean_scores(rows: list[dict[str, Any]], names: list[str]) -> dict[str, float | None]:
    """Every mean is of the same `count` runs, so a score that one of them lacks has none."""
    first = next((name for name in names if any(row[name] is not None for row in rows)), None)
    counted = [row for row in rows if first is None or row[first] is not None]
    means: dict[str, float | None] = {"count": len(counted)}
    for name in names:
        values = [row[name] for row in counted]
        is_whole = bool(values) and None not in values
        means[name] = fmean(values) if is_whole else None
        has_spread = is_whole and len(values) > 1 and np.isfinite(values).all()
        means.setdefault("std", stdev(values) if has_spread else None)
    return means
