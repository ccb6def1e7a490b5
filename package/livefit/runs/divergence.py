"""Telling from the training loss that a run has diverged, and since when."""

import math
from typing import NamedTuple

import numpy as np

from livefit.runs.series import Series

_WINDOW, _MOST_WINDOWS = 9, 200


class Divergence(NamedTuple):
    since: int
    """The last step at which the loss was still near its lowest."""
    lowest: float
    now: float


def levels(series: Series) -> tuple[list[int], list[float]]:
    """Return the last steps and the medians of evenly spread windows, at a bounded cost."""
    stride = _WINDOW << (len(series) // (_WINDOW * _MOST_WINDOWS)).bit_length()  # it seldom changes
    ends = [*range(_WINDOW, len(series) - _WINDOW + 1, stride), len(series)] * (
        len(series) >= _WINDOW
    )
    windows = np.array([series.values[end - _WINDOW : end] for end in ends]).reshape(-1, _WINDOW)
    medians = np.sort(np.where(np.isfinite(windows), windows, np.inf))[:, _WINDOW // 2]
    return [series.steps[end - 1] for end in ends], medians.tolist()


def find_divergence(loss: Series) -> Divergence | None:
    """A loss has diverged if it is far above its start, or has lost all of a large gain."""
    steps, medians = levels(loss)
    if not medians:
        return None
    first = np.array(loss.values[:_WINDOW])
    has_blown_up = np.nanmax([0, *loss.values[: 5 * _WINDOW]]) > 100 * first[0] > 0
    if (medians[0] == math.inf == medians[-1]) or (has_blown_up and medians[-1] > first[0]):
        return Divergence(loss.steps[0], min(first[0], *medians), medians[-1])
    start, lowest, now = medians[0], min(medians), medians[-1]
    if lowest > 0:
        settled = float(np.median(sorted(medians)[:5]))  # one lucky window is no gain
        has_diverged = now > 10 * start or (now > 0.8 * start and settled < start / 5)
    else:  # ratios mean nothing for a loss that may be negative
        has_diverged = now - start > 10 * max(start - lowest, first.max() - first.min()) > 0
    if not (has_diverged or (now == math.inf and lowest < now)):
        return None
    near = lowest + min(abs(lowest), (now - lowest) / 10)
    since = max(step for step, level in zip(steps, medians, strict=True) if level <= near)
    return Divergence(since, lowest, now)
