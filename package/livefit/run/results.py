"""Results that display well in a notebook."""

import math
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from livefit.runs.commands import ProfileRow

_ROWS_SHOWN = 15
_SMOOTHING = 0.98  # Lightning's, in its range test
_LEAST_FALL = 0.02
_DEVIATIONS = 3.5  # so many, because the lowest of many stretches is tested


class Text(str):
    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Profile:
    """Where the time of some steps went.

    Attributes:
        table: A DataFrame with a row for each operation or hook, the longest first. Its times
            are its own, without those of the rows that it calls.
        trace: The file of the trace, which ui.perfetto.dev and chrome://tracing open.
    """

    def __init__(self, rows: list[ProfileRow], trace: Path, steps: str) -> None:
        import pandas as pd

        self.table, self.trace, self._steps = pd.DataFrame(rows), trace, steps

    def __repr__(self) -> str:
        top = self.table.head(_ROWS_SHOWN).round(3).to_string(index=False, max_colwidth=60)
        return f"Profile of {self._steps}\n{top}\nThe trace is in {self.trace}"


class RateSearch:
    """What Lightning's range test found. A notebook shows its plot.

    Attributes:
        rates: The learning rates that were tried, in their order.
        losses: The loss at each, as Lightning smooths it.
        suggestion: The rate at which the loss was halfway down its fall, or None if it never fell
            by more than its noise.
        lightnings_suggestion: Lightning's own.
    """

    def __init__(self, rates: list[float], losses: list[float], lightnings: float | None) -> None:
        self.rates, self.losses = rates[: len(losses)], losses
        self.lightnings_suggestion = lightnings
        self._steps = _Steps.from_smoothed(self.rates, losses)
        self.suggestion = self._steps.suggest()

    def curve(self) -> tuple[list[float], list[float]]:
        """Return rates, each with the mean loss of the steps around it."""
        rates, means = self._steps.curve()
        return rates.tolist(), means.tolist()

    def plot(self) -> Any:
        """Return a matplotlib figure of the loss against the rate."""
        from livefit.plots.curves import plot_rate_search

        return plot_rate_search(*self.curve(), self.suggestion)

    def _repr_png_(self) -> Any:
        return self.plot()._repr_png_()

    def __repr__(self) -> str:
        found = "no suggestion" if self.suggestion is None else f"suggestion {self.suggestion:.3g}"
        return f"<Range test of {len(self.rates)} learning rates: {found}>"


class _Steps(NamedTuple):
    """The steps of a range test that have a finite loss."""

    rates: NDArray[np.float64]
    losses: NDArray[np.float64]

    @classmethod
    def from_smoothed(cls, rates: list[float], smoothed: list[float]) -> Self:
        """Undo Lightning's running mean, which lags by decades and turns noise into slopes."""
        places = np.flatnonzero(np.isfinite(smoothed))
        # Lightning corrects for the mean's start at 0, and counts its first step as the second.
        running = np.array(smoothed)[places] * (1 - _SMOOTHING ** (places + 2))
        before = np.concatenate([[0], running])[:-1]
        return cls(np.array(rates)[places], (running - _SMOOTHING * before) / (1 - _SMOOTHING))

    @property
    def width(self) -> int:
        """How many steps are averaged. By default they span a factor of 10 in the rate."""
        return max(4, len(self.losses) // 8)

    def curve(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        if len(self.losses) < self.width:
            return self.rates, self.losses
        means = sliding_window_view(self.losses, self.width).mean(1)
        return self.rates[self.width // 2 :][: len(means)], means

    def suggest(self) -> float | None:
        if (low := self._find_low()) is None:
            return None
        rates, means = self.curve()
        level = np.median(means[:low])
        fall = level - means[low]
        if fall <= _LEAST_FALL * abs(level):
            return None
        return float(rates[np.flatnonzero(means[:low] > level - fall / 2)[-1]])

    def _find_low(self) -> int | None:
        """Return where the lowest stretch begins, if chance cannot explain how low it is.

        This is Mann and Whitney's test. It goes by ranks, so a few hard batches decide nothing.
        """
        losses, width = self.losses, self.width
        if len(losses) < 2 * width:
            return None
        low = int(sliding_window_view(losses.argsort().argsort(), width).sum(1).argmin())
        if low < width:
            return None
        share = (losses[:low, None] > losses[low : low + width]).mean()
        by_chance = math.sqrt((low + width + 1) / (12 * low * width))
        is_all_lower = share == 1 and low >= 2 * width  # a short test can show no more than that
        return low if is_all_lower or share - 0.5 > _DEVIATIONS * by_chance else None
