"""Reducing a curve to a bounded number of bins, and smoothing it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livefit.runs.recorded.series import Series


class Bins(NamedTuple):
    """A bin stands at its last step, so that nothing is drawn before it happened."""

    steps: NDArray[Any]
    finite: NDArray[Any]
    not_finite: NDArray[Any]
    lows: NDArray[Any]
    highs: NDArray[Any]
    means: NDArray[Any]


def bin_width(values: int, bins: int) -> int:
    return 2 ** math.ceil(math.log2(max(1, values / bins)))


def summarise(series: Series, first: int, end: int, width: int) -> Bins:
    """Cut the values from index `first` to `end` into bins. The last may be narrower."""
    values, starts = np.frombuffer(series.values[first:end]), np.arange(0, end - first, width)
    ends = np.minimum(starts + width, end - first)
    steps = np.array([series.steps[first + each - 1] for each in ends.tolist()], np.int64)
    is_finite = np.isfinite(values)
    finite, known = ends - starts, values
    if not is_finite.all():
        finite = np.add.reduceat(is_finite, starts, dtype=np.int64)
        values, known = np.where(is_finite, values, np.nan), np.where(is_finite, values, 0)
    with np.errstate(all="ignore"):
        means = np.add.reduceat(known, starts) / finite
    lows, highs = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return Bins(steps, finite, ends - starts - finite, lows, highs, means)


def smoothed(bins: Bins, weight: float) -> NDArray[Any]:
    """Average each bin with those before it. A value counts `weight` times as much as the next."""
    total = mass = 0.0
    trend = np.full(len(bins.steps), np.nan)
    for number, (count, mean) in enumerate(zip(bins.finite, bins.means.tolist(), strict=True)):
        if count:
            kept = weight**count
            total, mass = total * kept + mean * (1 - kept), mass * kept + 1 - kept
            trend[number] = total / mass
    return trend
