"""What to write along an array's axis: its own coordinates, or else indices that say so."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.lazy import LazyArray

_USUAL_NAMES = {
    2: ("trace", "time"),
    3: ("inline", "crossline", "time"),
    4: ("section", "channel", "trace", "time"),
    5: ("sample", "channel", "depth", "row", "column"),
}


class Axis(NamedTuple):
    name: str
    unit: str
    numbers: NDArray[Any]

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def spacing(self) -> float | None:
        """The step from one position to the next, or None if it varies."""
        steps = np.diff(self.numbers.astype(np.float64))
        if not len(steps):
            return 1
        return float(steps[0]) if steps[0] and np.allclose(steps, steps[0], atol=0) else None

    def at(self, positions: range) -> "Axis":
        return self._replace(numbers=self.numbers[positions])

    def described(self) -> dict[str, object]:
        """Describe it for a browser. Evenly spaced numbers are sent as the first alone."""
        numbers, spacing = self.numbers, self.spacing
        about = {"name": self.name, "label": self.label, "unit": self.unit, "size": len(numbers)}
        if spacing:
            return about | {"first": float(numbers[0]), "spacing": spacing}
        return about | {"all": numbers.tolist()}

    def place(self, index: int) -> str:
        """Name a position, as in "Inline 112", "Time 4.5 ms" or "Trace index 7"."""
        number = f"{self.numbers[index]:.10g}"
        if self.unit == "index":
            return f"{self.name} index {number}"
        return f"{self.name} {number} {self.unit}".strip()


def axes_of(arrays: Sequence[LazyArray], time_axis: int = -1) -> list[Axis]:
    """Describe the axes that arrays share, each by the first array that has coordinates for it."""
    ndim = arrays[0].ndim
    usual = list(_USUAL_NAMES.get(ndim, [*["axis"] * (ndim - 1), "time"]))
    usual[time_axis], usual[-1] = usual[-1], usual[time_axis]
    names = next((array.axes for array in arrays if array.axes), usual)
    axes = []
    for number, name in enumerate(names):
        size = max(array.shape[number] for array in arrays)
        is_time = number == time_axis % ndim and (name == "time" or "time" not in names)
        alike = [array for array in arrays if array.shape[number] == size]
        known = filter(None, (_own_axis(array, number, name, is_time) for array in alike))
        axes.append(next(known, Axis(_heading(name), "index", np.arange(size))))
    return axes


def _own_axis(array: LazyArray, number: int, name: str, is_time: bool) -> Axis | None:
    interval, given = array.interval_ms, np.asarray(array.coordinates.get(name, ()))
    if given.dtype.kind in "iuf" and len(given) == array.shape[number] and np.isfinite(given).all():
        return Axis(_heading(name), "ms" if name == "time" and interval else "", given)
    if is_time and interval:
        times = interval * np.arange(array.shape[number])
        return Axis("Time", "ms from the first sample", times)
    if number == 0 and (numbered := array.trace_numbers):
        return Axis(_heading(numbered[0]), "", numbered[1])
    return None


def _heading(name: str) -> str:
    return name[0].upper() + name[1:]
