"""From horizons to the layers between them."""

import warnings
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.lazy import Box, LazyArray
from livefit.arrays.numbers import check_choice
from livefit.arrays.placing import positions_in
from livefit.arrays.source import fit_plane, lines_of
from livefit.errors import DataError
from livefit.labels.chunks import Bytes
from livefit.labels.horizon_files import Horizon

_MS_IN = {"ms": 1, "s": 1000}
_NULLS, _UNDEFINED = (-999, -999.25, -999.99, -9999, -99999, -999999), 1e29
_SECONDS_AT_MOST, _LEAST_COORDINATE, _MOST_MISFIT = 20, 5000, 100

Places = tuple[NDArray[np.intp], NDArray[np.intp]]
"""Each pick's position among the inlines and among the crosslines, or -1."""


def grid_numbers(cube: LazyArray) -> list[NDArray[Any]]:
    """Return its inlines, crosslines and times. An axis that has no numbers counts from 0."""
    numbers = []
    for axis, step in zip((0, cube.ndim - 2, cube.ndim - 1), (1, 1, cube.interval_ms), strict=True):
        own = cube.numbers_along(axis)
        numbers.append((step or 1) * np.arange(cube.shape[axis]) if own is None else own)
    return numbers


class Layering:
    """A sample has a label if the horizons on both sides of it are picked at its trace."""

    def __init__(self, horizons: list[Horizon], survey: LazyArray, unit: str) -> None:
        if survey.ndim != 3 or "row" in survey.axes:
            raise DataError(f"Horizons need a cube, but the labels have shape {survey.shape}.")
        check_choice("unit", unit, *_MS_IN)
        *self._lines, self._times = grid_numbers(survey)
        self._plane = survey.map_plane
        for each in horizons if survey.interval_ms else ():
            if each.is_in_depth:
                raise DataError(
                    f"{each.file} is in depth, and the survey in time. If that is a SEG-Y cube in "
                    'depth, make the labels like=open_array(path, domain="depth").'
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
        (rows, columns), times = self._places_and_times(horizon)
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
        twice = horizon.lines[is_used][np.abs(surface[at] - times) > 0.01]
        if len(twice):
            raise DataError(
                f"Line {twice[0]} of {horizon.file} picks a trace that a later line picks at "
                "another time. Export each horizon to a file of its own."
            )
        return surface

    def _places_and_times(self, horizon: Horizon) -> tuple[Places, NDArray[Any]]:
        """The line numbers are the pair of columns that lies in the survey. Else it is x and y."""
        picks = horizon.picks
        first, second = self._on_lines(picks[:, :2]), self._on_lines(picks[:, 2:4])
        if second and picks.shape[1] == 5 and first and not _are_points(picks[:, 2:4]):
            raise DataError(
                f"In {horizon.file}, both pairs of columns could be line numbers. Say which are, "
                "with columns=(0, 1, 4) or columns=(2, 3, 4)."
            )
        if first:
            return first, picks[:, 4 if picks.shape[1] == 5 and _has_points_after(horizon) else 2]
        if second and picks.shape[1] == 5:
            return second, picks[:, 4]
        if self._plane is None:
            raise self._outside(horizon)
        return self._nearest_traces(lines_of(self._plane, picks[:, :2]), horizon), picks[:, 2]

    def _on_lines(self, pairs: NDArray[Any]) -> Places | None:
        if pairs.shape[1] < 2 or np.nanmean(pairs % 1 != 0) > 0.1:
            return None
        rows, columns = (positions_in(self._lines[n], pairs[:, n]) for n in (0, 1))
        return (rows, columns) if (np.minimum(rows, columns) >= 0).any() else None

    def _nearest_traces(self, lines: NDArray[Any], horizon: Horizon) -> Places:
        """Of several picks around one trace, the nearest counts."""
        places, misses = [], np.zeros(len(lines))
        for own, wanted in zip(self._lines, lines.T, strict=True):
            order = np.argsort(own)
            nearest = order[np.rint(np.interp(wanted, own[order], range(len(own)))).astype(int)]
            miss = np.abs(own[nearest] - wanted) / np.abs(np.diff(own)).min(initial=1e9)
            places.append(np.where(miss <= 0.5, nearest, -1))
            misses += miss**2
        by_miss = np.argsort(misses)
        keys = (places[0] * (len(self._lines[1]) + 1) + places[1])[by_miss]
        is_nearest = np.zeros(len(lines), bool)
        is_nearest[by_miss[np.unique(keys, return_index=True)[1]]] = True
        is_inside = np.minimum(*places) >= 0
        horizon.picks[is_inside & ~is_nearest, 2] = np.nan
        return places[0], places[1]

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
            + " Picks by x and y need a survey that knows its place on the map."
            * (self._plane is None)
        )


def _are_points(pairs: NDArray[Any]) -> bool:
    return bool((np.median(np.abs(pairs), 0) > _LEAST_COORDINATE).all())


def _has_points_after(horizon: Horizon) -> bool:
    """Whether x and y follow the line numbers, and not the time and an attribute."""
    lines, others = horizon.picks[:, :2], np.nan_to_num(horizon.picks[:, 2:4])
    terms = np.column_stack([np.ones(len(lines)), lines - lines.mean(0)])
    misfit = np.abs(terms @ np.linalg.lstsq(terms, others)[0] - others).max()
    if _are_points(others) and misfit < _MOST_MISFIT:
        return True
    if len(lines) < 4 or fit_plane(lines, others) is not None:
        raise DataError(
            f"{horizon.file} has five or more columns, of which no two look like x and y. Say "
            "where inline, crossline and time stand, as in columns=(0, 1, 2)."
        )
    return False


def _is_below(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Compare horizons where both are picked, or else by their usual times."""
    shared = (one - other)[~np.isnan(one - other)]
    return bool(shared.mean() > 0 if len(shared) else np.nanmedian(one) > np.nanmedian(other))
