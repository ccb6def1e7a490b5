"""Which charts show a run's metrics, which lines are on each, and their data as CSV."""

import csv
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from io import StringIO
from typing import NamedTuple

from livefit.colours import nth_colour
from livefit.errors import OptionError
from livefit.runs.recorded import metric_names as metrics
from livefit.runs.recorded.series import Series
from livefit.watching.groups import EDGES, MeanRun
from livefit.watching.watched_run import PHASES, WatchedRun

_STEP_TIME = "time_per_step"
_TIMINGS = {_STEP_TIME: "seconds per step"} | {
    n: f"seconds: {n.removeprefix('time_')}" for n in PHASES
}
_SAME_AS_TRAIN_LOSS = ("loss", "loss_step", "train_loss_step")
MOST_ROWS = 2_000_000


class Line(NamedTuple):
    chart: str
    metric: str
    label: str
    colour: str
    is_noisy: bool
    """Whether to draw the line smoothed, over a faint copy that keeps its spikes."""
    is_dashed: bool = False
    edges: tuple[str, ...] = ()
    """For a mean of several runs, the names of the lower and the upper edge of its band."""


class Chart(NamedTuple):
    name: str
    title: str
    prefers_log: bool


def charts_of(lines: Iterable[Line]) -> list[Chart]:
    """Return the loss, then what is validated, then the rest, and last livefit's own timings."""
    lines = list(lines)
    validated = {line.chart for line in lines if metrics.is_validation(line.metric)}
    validated -= {line.chart for line in lines if metrics.is_bookkeeping(line.metric)}

    def order(name: str) -> tuple[bool, ...]:
        return name != "loss", name not in validated, metrics.is_bookkeeping(name), name in _TIMINGS

    ordered = sorted(dict.fromkeys(line.chart for line in lines), key=order)
    return [
        Chart(name, _TIMINGS.get(name, metrics.title(name)), "loss" in name) for name in ordered
    ]


def lines_of_run(run: WatchedRun) -> list[Line]:
    """Return the lines of a run that is shown alone, where colours tell its metrics apart."""
    charts: dict[str, list[str]] = {}
    for name in _drawn(run):
        charts.setdefault(_STEP_TIME if name in PHASES else metrics.family(name), []).append(name)
    lines = []
    for chart, names in charts.items():
        taken: set[int] = set()
        for name in names:
            usual = int(metrics.is_validation(name))
            number = max(taken | {1}) + 1 if usual in taken else usual
            taken.add(number)
            label = name.removeprefix("time_") if chart == _STEP_TIME else name
            lines.append(Line(chart, name, label, nth_colour(number), _is_noisy(name)))
    return lines


def lines_in_comparison(run: WatchedRun | MeanRun, colour: str) -> list[Line]:
    suffixes = EDGES if isinstance(run, MeanRun) else ()
    lines = []
    for name in _drawn(run):
        line = Line(metrics.family(name), name, name, colour, _is_noisy(name))
        edges = tuple(name + suffix for suffix in suffixes)
        lines.append(line._replace(is_dashed=metrics.is_validation(name), edges=edges))
    return lines


def _drawn(run: WatchedRun | MeanRun) -> list[str]:
    left_out = ("epoch", *(_SAME_AS_TRAIN_LOSS if "train_loss" in run.series else ()))
    names = [name for name in run.series if name not in left_out]
    # A run has only the last batch of each validation, which is no curve beside their means.
    means = {name.removesuffix("_epoch") for name in names if metrics.is_validation(name)}
    if not (isinstance(run, WatchedRun) and run.logs):
        names = [n for n in names if not (n.endswith("_step") and n.removesuffix("_step") in means)]
    ours = run.series.get("train_loss")
    losses = [name for name in names if name != "train_loss" and metrics.family(name) == "loss"]
    if ours and any(_end_alike(ours, run.series[name]) for name in losses):
        names.remove("train_loss")  # it would only cover the module's own name for it
    return sorted(names, key=lambda name: (metrics.is_validation(name), name.endswith("_step")))


def _end_alike(first: Series, second: Series) -> bool:
    return (first.steps[-3:], first.values[-3:]) == (second.steps[-3:], second.values[-3:])


def _is_noisy(name: str) -> bool:
    is_rate = name.partition("_")[0].partition("-")[0] == "lr"
    return not (metrics.is_validation(name) or is_rate or name.endswith("_epoch"))


def chart_csv(lines: Sequence[tuple[str, WatchedRun | MeanRun, str]]) -> bytes:
    """Write a row for each value of these lines, which are given as (label, run, metric)."""
    rows = sum(len(run.series[name]) for _, run, name in lines)
    if rows > MOST_ROWS:
        raise OptionError(
            f"This chart has {rows:,} values, and a download holds {MOST_ROWS:,} at most. "
            "Hide some runs, or save run.history() from Python."
        )
    text = StringIO()
    writer = csv.writer(text)
    writer.writerow(["run", "metric", "step", "epoch", "time", "value"])
    for label, run, name in lines:
        series, epochs = run.series[name], run.series.get("epoch", Series())
        start, times = (_as_text(label), _as_text(name)), run.times
        for step, value in zip(series.steps, series.values, strict=True):
            epoch, when = epochs.at(step), times.at(step)
            stamp = when and datetime.fromtimestamp(when, UTC).isoformat(timespec="milliseconds")
            writer.writerow([*start, step, "" if epoch is None else f"{epoch:.10g}", stamp, value])
    return text.getvalue().encode("utf-8-sig", "replace")  # the mark tells Excel the encoding


def _as_text(name: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
