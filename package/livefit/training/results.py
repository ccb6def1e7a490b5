"""Results that display well in a notebook."""

from pathlib import Path
from typing import Any

import numpy as np

_ROWS_SHOWN = 15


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

    def __init__(self, rows: list[dict[str, Any]], trace: Path, steps: str) -> None:
        import pandas as pd

        self.table, self.trace, self._steps = pd.DataFrame(rows), trace, steps

    def __repr__(self) -> str:
        top = self.table.head(_ROWS_SHOWN).round(3).to_string(index=False, max_colwidth=60)
        return f"Profile of {self._steps}\n{top}\nThe trace is in {self.trace}"


class RateSearch:
    """What Lightning's range test found. A notebook shows its plot.

    Attributes:
        rates: The learning rates that were tried, in their order.
        losses: The smoothed loss at each.
        suggestion: A rate at which the loss fell steeply, or None if it never clearly fell.
        lightnings_suggestion: Lightning's own, which is `suggestion` too if the loss fell there.
    """

    def __init__(self, rates: list[float], losses: list[float], lightnings: float | None) -> None:
        self.rates, self.losses = rates[: len(losses)], losses
        self.lightnings_suggestion = lightnings
        self.suggestion = _suggest(self.rates, losses, lightnings)

    def settled(self) -> tuple[list[float], list[float]]:
        """Return the rates and the losses without the first few, whose running mean is off."""
        first = len(self.losses) // 20
        return self.rates[first:], self.losses[first:]

    def plot(self) -> Any:
        """Return a matplotlib figure of the loss against the rate."""
        from livefit.plots.rate_search import plot_rate_search

        return plot_rate_search(*self.settled(), self.suggestion)

    def _repr_png_(self) -> Any:
        return self.plot()._repr_png_()

    def __repr__(self) -> str:
        found = "no suggestion" if self.suggestion is None else f"suggestion {self.suggestion:.3g}"
        return f"<Range test of {len(self.rates)} learning rates: {found}>"


def _suggest(rates: list[float], losses: list[float], lightnings: float | None) -> float | None:
    """Lightning divides by the step in the rate, so noise at the lowest rates often wins there."""
    first = len(losses) // 10  # the running mean has yet to settle
    curve = np.nan_to_num(np.array(losses[first:]), nan=np.inf, posinf=np.inf)
    if len(curve) < 5 or (lowest := int(curve.argmin())) < 2:
        return None
    top = curve[:lowest].max()
    if not (fall := top - curve[lowest]) > 0.02 * abs(top):
        return None
    begins = int(np.flatnonzero(curve[:lowest] >= top - fall / 5)[-1])
    if lightnings is not None and rates[first + begins] <= lightnings <= rates[first + lowest]:
        return lightnings
    steepest = np.gradient(curve[begins : lowest + 1]).argmin()
    return rates[first + begins + int(steepest)]
