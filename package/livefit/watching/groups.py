"""Runs that differ only in a seed or a fold, as one mean with a band."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from livefit.errors import OptionError
from livefit.runs.series import Series
from livefit.runs.state import State
from livefit.watching.scoreboard import Scoreboard, settings_of
from livefit.watching.trials import parameters_text
from livefit.watching.watched_run import WatchedRun

EDGES = (" - std", " + std")
"""What follows a metric's name in the names of its band's edges."""


@dataclass
class _History:
    times: Series


class MeanRun:
    """It has what a chart reads of a `WatchedRun`. Each step averages the runs that reached it."""

    def __init__(self, members: Sequence[WatchedRun]) -> None:
        self.members = list(members)
        longest = max(members, key=lambda run: run.status.step)
        self.status, self.history = longest.status, _History(longest.history.times)
        self.versions = [run.version for run in members]
        self.series: dict[str, Series] = {}
        self.edges: dict[str, Series] = {}
        for name in dict.fromkeys(name for run in members for name in run.series):
            steps, mean, spread = _average(
                [run.series[name] for run in members if name in run.series]
            )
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


def group_runs(runs: Sequence[WatchedRun], over: Collection[str]) -> dict[str, list[WatchedRun]]:
    """Return the groups by a label of what tells them apart. Trials go by their parameters."""
    settings = [_identity(run) for run in runs]
    names = dict.fromkeys(name for each in settings for name in each)
    if runs and (unknown := [name for name in over if name not in names]):
        raise OptionError(
            f"over={unknown[0]!r} is no setting of these runs. They have {', '.join(names)}."
        )
    differing = [
        name
        for name in names
        if name not in over and len({repr(each.get(name)) for each in settings}) > 1
    ]
    groups: dict[str, tuple[str, list[WatchedRun]]] = {}
    for run, each in zip(runs, settings, strict=True):
        own = {name: each[name] for name in differing if each.get(name) is not None}
        groups.setdefault(repr(own), (parameters_text(own) or "all", []))[1].append(run)
    labels = [label for label, _ in groups.values()]
    return {
        label if labels.count(label) == 1 else key: each for key, (label, each) in groups.items()
    }


def _identity(run: WatchedRun) -> dict[str, Any]:
    if trial := run.manifest.trial:
        altered = run.run.path.name if run.directory.is_altered_trial() else None
        return {"sweep": run.run.path.parent.name, **trial.parameters, "changed": altered}
    return {name: value for name, value in settings_of(run).items() if name != "tags"}


def average_board(board: Scoreboard, groups: dict[str, list[WatchedRun]]) -> Scoreboard:
    """A row for each group, under its first run's path. Only finished runs' scores are averaged."""
    grouped = {run.run.path for members in groups.values() for run in members}
    rows: dict[Path, dict[str, Any]] = {}
    for label, members in groups.items():
        own = [board.rows[run.run.path] for run in members]
        finished = [row for row in own if row["state"] == State.FINISHED]
        state = next((row["state"] for row in own if row not in finished), State.FINISHED.value)
        row = {"run": label, "state": state, "count": len(finished)}
        for place, name in enumerate(board.scores):
            values = [each[name] for each in finished if each[name] is not None]
            row[name] = fmean(values) if values else None
            if not place:
                row["std"] = (
                    stdev(values) if len(values) > 1 and np.isfinite(values).all() else None
                )
        rows[members[0].run.path] = row | {
            "reason": next(filter(None, (e.get("reason") for e in own)), None)
        }
    blank = dict.fromkeys(next(iter(rows.values()), ()))
    for path in board.rows.keys() - grouped:
        rows[path] = blank | {name: board.rows[path][name] for name in ("run", "state", "reason")}
    return Scoreboard(rows, board.scores)
