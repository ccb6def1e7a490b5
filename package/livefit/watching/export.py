"""A chart's data as CSV."""

import csv
from collections.abc import Sequence
from datetime import UTC, datetime
from io import StringIO

from livefit.errors import OptionError
from livefit.runs.series import Series
from livefit.watching.groups import MeanRun
from livefit.watching.watched_run import WatchedRun

MOST_ROWS = 2_000_000


def chart_csv(lines: Sequence[tuple[str, WatchedRun | MeanRun, str]]) -> bytes:
    """Write a row for each value of these lines, which are given as (label, run, metric)."""
    if (rows := sum(len(run.series[name]) for _, run, name in lines)) > MOST_ROWS:
        raise OptionError(
            f"This chart has {rows:,} values, and a download holds {MOST_ROWS:,} at most. "
            "Hide some runs, or save run.history() from Python."
        )
    text = StringIO()
    writer = csv.writer(text)
    writer.writerow(["run", "metric", "step", "epoch", "time", "value"])
    for label, run, name in lines:
        series, epochs = run.series[name], run.series.get("epoch", Series())
        start = _as_text(label), _as_text(name)
        for step, value in zip(series.steps, series.values, strict=True):
            epoch, when = (
                epochs.at(step),
                datetime.fromtimestamp(run.history.times.at(step) or 0, UTC),
            )
            stamp = when.isoformat(timespec="milliseconds")
            writer.writerow([*start, step, "" if epoch is None else f"{epoch:.10g}", stamp, value])
    return text.getvalue().encode("utf-8-sig", "replace")  # the mark tells Excel the encoding


def _as_text(name: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
