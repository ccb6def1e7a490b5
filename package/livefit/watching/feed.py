"""Curves as bins for a browser, sent so that a bin that is finished is never sent again."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from livefit.plots.thinning import Bins, bin_width, summarise
from livefit.runs.recorded.digest import TIME
from livefit.runs.recorded.series import Series

Key = tuple[str, str]
"""A run's key in the view, and a metric's name."""
Windows = Mapping[str, tuple[float, float | None]]

_FEWEST_BINS = 32
_LARGEST = 3e38  # bins travel as float32


class News(NamedTuple):
    lines: list[list[Any]]
    """For each line: its key, how many of its bins still hold, how many follow, its last value."""
    buffers: list[bytes]
    """Three uint32 and three float32 for each bin, in the order of the fields of `Bins`."""


@dataclass
class _Sent:
    series: Series
    first: int
    done: int
    """The index at which the finished bins end."""
    bins: int = 0
    anchor: object = None
    """What must be unchanged for the finished bins to hold."""
    stamp: object = None


class Feed:
    """Bins double in width as a series grows, and the earlier, finer ones stay as they are.

    Args:
        windows: For each run, the first and the last step to send. None means to the end.
        budget: About how many bins all lines together may have.
        most: How many one line may have.
    """

    def __init__(
        self, windows: Windows | None = None, budget: int = 2**14, most: int = 1024
    ) -> None:
        self.windows, self._budget, self._most = windows or {}, budget, most
        self._sent: dict[Key, _Sent] = {}

    def news(self, lines: Mapping[Key, Series]) -> News | None:
        long = sum(len(series) > _FEWEST_BINS for series in lines.values())
        count = min(self._most, max(_FEWEST_BINS, self._budget // max(1, long)))
        self._sent = {key: sent for key, sent in self._sent.items() if key in lines}
        headers, parts = [], []
        for key, series in lines.items():
            if series and (changed := self._advance(key, series, count)):
                kept, bins = changed
                origin = series.values[0] if key[1] == TIME else 0
                headers.append([*key, kept, len(bins.steps), _as_json(series.values[-1] - origin)])
                parts.append((np.column_stack(bins[:3]), np.column_stack(bins[3:]) - origin))
        if not parts:
            return None
        whole, real = (np.concatenate(each) for each in zip(*parts, strict=True))
        real = real.clip(-_LARGEST, _LARGEST)
        return News(headers, [whole.astype("<u4").tobytes(), real.astype("<f4").tobytes()])

    def _advance(self, key: Key, series: Series, count: int) -> tuple[int, Bins] | None:
        low, high = self.windows.get(key[0], (0, None))
        # One more value on each side, so that the line runs to the edge.
        first = max(0, bisect_right(series.steps, low) - 1) if low > 0 else 0
        end = len(series) if high is None else min(len(series), bisect_left(series.steps, high) + 1)
        end, sent = max(end, first + 1), self._sent.get(key)
        is_same = sent and sent.series is series and sent.first == first
        if not (sent and is_same and sent.done < end and sent.anchor == _anchor(series, sent.done)):
            sent = self._sent[key] = _Sent(series, first, first)
        stamp = _anchor(series, end)
        if sent.stamp == stamp:
            return None
        width, kept = bin_width(end - first, count), sent.bins
        bins = summarise(series, sent.done, end, width)
        finished = (end - 1 - sent.done) // width  # the last value may yet be replaced
        sent.done, sent.bins = sent.done + finished * width, kept + finished
        sent.anchor, sent.stamp = _anchor(series, sent.done), stamp
        return kept, bins


def _anchor(series: Series, end: int) -> object:
    last = slice(max(0, end - 1), end)
    return series.revision, end, series.steps[last], series.values[last].tobytes()


def _as_json(value: float) -> float | str:
    """JSON has no NaN and no infinity, but JavaScript's `Number` reads these words."""
    return value if math.isfinite(value) else str(value).replace("inf", "Infinity")
