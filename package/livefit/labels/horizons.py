"""From horizons to the layers between them."""

import warnings
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.lazy import Box, LazyArray
from livefit.errors import DataError, OptionError
from livefit.labels.chunks import Bytes
from livefit.labels.horizon_files import Horizon
from livefit.labels.placing import numbers_along

_MS_IN = {"ms": 1, "s": 1000}
_NULLS, _UNDEFINED = (-999, -999.25, -999.99, -9999, -99999, -999999), 1e29
_SECONDS_AT_MOST, _LEAST_COORDINATE = 20, 5000


class Layering:
    """A sample has a label if the horizons on both sides of it are picked at its trace."""

    def __init__(self, horizons: list[Horizon], survey: LazyArray, unit: str) -> None:
        if survey.ndim != 3 or "row" in survey.axes:
            raise DataError(f"Horizons need a cube, but the labels have shape {survey.shape}.")
        if unit not in _MS_IN:
            raise OptionError(f'unit is "ms" or "s", and not {unit!r}.')
        steps = 1, 1, survey.interval_ms or 1
        *self._lines, self._times = (
            step * np.arange(size) if (own := numbers_along(survey, axis)) is None else own
            for axis, (size, step) in enumerate(zip(survey.shape, steps, strict=True))
        )
        named = [(each.name, self._surface(each, unit)) for each in horizons]
        named = sorted(named, key=lambda pair: sum(_is_below(pair[1], each) for _, each in named))
        names, self._surfaces = [name for name, _ in named], [surface for _, surface in named]
        between = [f"{upper} to {lower}" for upper, lower in pairwise(names)]
        self.names = [f"above {names[0]}", *between, f"below {names[-1]}"]

    def read(self, box: Box) -> Bytes:
        times = self._times[box[2]]
        ends: list[Any] = [-np.inf, *(each[box[:2]][..., None] for each in self._surfaces), np.inf]
        labels = np.full([side.stop - side.start for side in box], UNLABELLED, np.uint8)
        claims = np.zeros(labels.shape, np.uint8)
        for number, (top, base) in enumerate(pairwise(ends)):
            inside = (times >= top) & (times < base)
            labels[inside] = number
            claims += inside
        labels[claims > 1] = UNLABELLED  # horizons cross there
        return labels

    def _surface(self, horizon: Horizon, unit: str) -> NDArray[np.float32]:
        rows, columns = self._traces(horizon)
        times = horizon.picks[:, -1]
        is_picked = (np.abs(times) < _UNDEFINED) & ~np.isin(times, _NULLS)
        is_used = is_picked & (rows >= 0) & (columns >= 0)
        if not is_used.any():
            raise self._outside(horizon)
        if is_used.sum() < is_picked.sum() / 2:
            warnings.warn(
                f"Only {is_used.sum():,} of the {is_picked.sum():,} picks of {horizon.name} lie on "
                "the survey's traces. Check that inline and crossline are in this order.",
                stacklevel=5,
            )
        times, at = self._in_ms(times[is_used], horizon, unit), (rows[is_used], columns[is_used])
        surface = np.full([len(each) for each in self._lines], np.nan, np.float32)
        surface[at] = times
        if len(twice := horizon.lines[is_used][np.abs(surface[at] - times) > 0.01]):
            raise DataError(
                f"Line {twice[0]} of {horizon.file} picks a trace that a later line picks at "
                "another time. Export each horizon to a file of its own."
            )
        return surface

    def _traces(self, horizon: Horizon) -> list[NDArray[np.intp]]:
        """Of five columns, the line numbers are the pair that lies in the survey."""
        pairs = (
            [_positions(self._lines[n], horizon.picks[:, first + n]) for n in (0, 1)]
            for first in range(0, horizon.picks.shape[1] - 1, 2)
        )
        fitting = [pair for pair in pairs if (np.minimum(*pair) >= 0).any()]
        if len(fitting) > 1:
            raise DataError(
                f"In {horizon.file}, both pairs of columns could be line numbers. Say which are, "
                "with columns=(0, 1, 4) or columns=(2, 3, 4)."
            )
        if not fitting:
            raise self._outside(horizon)
        large = np.nanmedian(np.abs(horizon.picks[:, :-1]), 0) > _LEAST_COORDINATE
        if len(large) == 4 and not (large[:2].all() or large[2:].all()):
            raise DataError(
                f"{horizon.file} has five columns, of which no two look like x and y. Say where "
                "inline, crossline and time stand, as in columns=(0, 1, 2)."
            )
        return fitting[0]

    def _in_ms(self, times: NDArray[Any], horizon: Horizon, unit: str) -> NDArray[Any]:
        first, last = self._times.min(), self._times.max()
        if np.median(times) < 0 <= first + last:  # Petrel counts time upwards
            times = -times
        if unit == "ms" and np.median(np.abs(times)) < _SECONDS_AT_MOST < last / 10:
            raise DataError(f'The times in {horizon.file} look like seconds. Pass unit="s".')
        times = times * _MS_IN[unit]
        if not ((times >= first) & (times <= last)).any():
            raise DataError(
                f"{horizon.name} lies from {times.min():g} to {times.max():g}, and the survey from "
                f"{first:g} to {last:g}. Check the unit, and that like= has the survey's times."
            )
        is_far = (times < first - (last - first) / 10) | (times > 2 * last - first)
        if is_far.any():
            warnings.warn(
                f"{is_far.sum():,} picks of {horizon.name}, such as {times[is_far][0]:g} ms, lie "
                "far outside the survey's times, and count as no pick.",
                stacklevel=6,
            )
        return np.where(is_far, np.nan, times)

    def _outside(self, horizon: Horizon) -> DataError:
        spans = (f"{each.min():g} to {each.max():g}" for each in self._lines)
        return DataError(
            f"No pick of {horizon.file} lies in the survey, which has inlines {next(spans)} and "
            f"crosslines {next(spans)}. Line {horizon.lines[0]} holds "
            f"{horizon.picks[0].tolist()}. If it has line numbers, pass columns=."
        )


def _positions(lines: NDArray[Any], numbers: NDArray[Any]) -> NDArray[np.intp]:
    """Return -1 for a number that is no line's."""
    order = np.argsort(lines)
    found = order[np.searchsorted(lines[order], numbers - 1e-3).clip(max=len(lines) - 1)]
    return np.where(np.abs(lines[found] - numbers) <= 1e-3, found, -1)


def _is_below(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Compare horizons where both are picked, or else by their usual times."""
    shared = (one - other)[~np.isnan(one - other)]
    return bool(shared.mean() > 0 if len(shared) else np.nanmedian(one) > np.nanmedian(other))
