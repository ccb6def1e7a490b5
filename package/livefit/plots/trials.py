"""A sweep as a figure: its trials' curves, their scores in turn, and what matters most."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from livefit.colours import TRAINING, VALIDATION
from livefit.plots.stills import new_figure, style_axes

_PRUNED, _MOST_SHARES = "#b4b8bf", 6


class TrialCurve(NamedTuple):
    number: int
    values: Sequence[float]
    score: float
    is_pruned: bool


def plot_trials(
    trials: Sequence[TrialCurve], best: int, metric: str, rises: bool, shares: Mapping[str, float]
) -> Figure:
    shares = dict(list(shares.items())[:_MOST_SHARES])
    heights = [2.5, *[0.5 + 0.2 * len(shares)] * bool(shares)]
    figure = new_figure(sum(heights))
    upper, *lower = figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat
    curves, scores = upper.subplots(1, 2, sharey=True)
    layered = sorted(trials, key=lambda each: (each.number == best, not each.is_pruned))
    colours = [_PRUNED if each.is_pruned else TRAINING for each in layered]
    colours[-1] = VALIDATION  # the best is on top
    lines = [np.column_stack([np.arange(len(e.values)) + 1, e.values]) for e in layered]
    widths = [2 if each.number == best else 0.9 for each in layered]
    curves.add_collection(LineCollection(lines, colors=colours, linewidths=widths))
    ends = np.array([line[-1] if len(line) else (np.nan, np.nan) for line in lines])
    curves.scatter(*ends.T, s=6, c=colours, zorder=3)
    numbers, values = np.array([(each.number, each.score) for each in trials]).T
    record = (np.maximum if rises else np.minimum).accumulate(values)
    scores.step(numbers, record, where="post", color=VALIDATION, linewidth=1.2)
    scores.scatter([e.number for e in layered], [e.score for e in layered], 14, colours, zorder=3)
    low, high = _limits(np.concatenate([values, *(each.values for each in trials)]), rises)
    is_log = not rises and high > 5 * low > 0
    curves.set_yscale("log" if is_log else "linear")
    room = (high - low) / 20 or abs(high) / 10 or 1
    curves.set_ylim((low / 1.2, high * 1.2) if is_log else (low - room, high + room))
    style_axes(curves, f"{metric} by validation", 5, is_log=is_log)
    style_axes(scores, "best of each trial", 5, is_log=is_log)
    for axis in (each.subplots() for each in lower):
        axis.barh(range(len(shares)), list(shares.values()), 0.6, color=TRAINING, zorder=3)
        style_axes(axis, "importance", 5)
        axis.set_yticks(range(len(shares)), list(shares), parse_math=False)
        axis.xaxis.set(major_locator=MaxNLocator(5), major_formatter=PercentFormatter(1, 0))
        axis.invert_yaxis()
    return figure


def _limits(values: np.ndarray, rises: bool) -> tuple[float, float]:
    """A few trials that blow up would flatten all others, so the worse end is cut."""
    finite = values[np.isfinite(values)]
    low, first, third, high = np.percentile(finite, [0, 10, 90, 100])
    reach = 2 * (third - first) or np.inf
    return (max(low, first - reach), high) if rises else (low, min(high, third + reach))
