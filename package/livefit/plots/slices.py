"""Reading a slice of a large array for the screen, and choosing colour scales for all slices."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.lazy import LazyArray
from livefit.plots.panels import CLASSES, Scale, steady_scales

_MAX_SIDE = 640  # a slice is thinned to about a screen's resolution
_VALUES_AT_ONCE = 2**22
_PLACES = (0.5, 0.25, 0.75, 0.125, 0.875, 0.375, 0.625, 0, 1)
_FOR_SCALES = 3


def thinned(positions: range) -> range:
    return positions[:: math.ceil(len(positions) / _MAX_SIDE)]


def read_slices(arrays: Mapping[str, LazyArray], index: list[Any]) -> dict[str, NDArray[Any]]:
    """Read a 2-D slice of each array, with NaN in gaps.

    `index` has two `range`s, and a number for each other axis.
    """
    return {name: _read_slice(array, within(array, index)) for name, array in arrays.items()}


def within(array: LazyArray, index: list[Any]) -> list[Any]:
    """Fit an index to an array, since arrays may differ in their channels."""
    pairs = zip(index, array.shape, strict=True)
    return [min(item, size - 1) if isinstance(item, int) else item for item, size in pairs]


def survey_scales(
    arrays: Mapping[str, LazyArray], index: list[Any], axis: int | None
) -> tuple[dict[str, Scale], int]:
    """Choose colour scales from a few slices along `axis` that hold data. Return the first too."""
    source, found = arrays["input"], {}
    for position in positions_with_traces(source, axis):
        key = [position if number == axis else item for number, item in enumerate(index)]
        slices = read_slices(arrays, key)
        if np.nan_to_num(slices["input"]).any():
            found[position] = slices
        if len(found) == _FOR_SCALES:
            break
    taken = list(found.values()) or [slices]
    wanted = next(name for name in ("target", "prediction", "input") if name in arrays)
    given, target = (np.stack([each[name] for each in taken]) for name in ("input", wanted))
    return steady_scales(given, target), next(iter(found), position)


def describe_overlay(
    array: LazyArray, index: list[Any], axis: int | None
) -> tuple[list[str], Scale]:
    """From a few slices, return numbers for its classes if it holds any, and a scale if not."""
    keys = (
        [at if n == axis else e for n, e in enumerate(index)]
        for at in positions_with_traces(array, axis)
    )
    values = np.unique([read_slices({"": array}, key)[""] for key in keys])
    values = values[np.isfinite(values)]
    if np.isin(values, np.arange(UNLABELLED + 1)).all():
        highest = int(values[values != UNLABELLED].max(initial=0))
        return list(map(str, range(highest + 1))), (CLASSES, 0, highest)
    return [], ("viridis", float(values[0]), float(values[-1]))


def positions_with_traces(array: LazyArray, axis: int | None) -> list[int]:
    """Return a few positions that are spread along the axis, the middle one first."""
    if axis is None:
        return [0]
    live = np.arange(array.shape[axis])
    if array.gaps is not None and array.gaps.shape[axis] == len(live) and not array.gaps.all():
        live = live[~np.moveaxis(array.gaps, axis, 0).reshape(len(live), -1).all(1)]
    return list(dict.fromkeys(int(live[min(int(p * len(live)), len(live) - 1)]) for p in _PLACES))


def _read_slice(array: LazyArray, index: list[Any]) -> NDArray[np.float64]:
    first, second = (axis for axis, item in enumerate(index) if isinstance(item, range))
    rows, columns = thinned(index[first]), thinned(index[second])
    # An array may have to compute whole traces to give one sample of each.
    cost = columns.step * (1 if second == array.ndim - 1 else array.shape[-1])
    width = max(1, min(len(columns), _VALUES_AT_ONCE // cost))
    height = max(1, _VALUES_AT_ONCE // (cost * width)) if rows.step == 1 else 1
    values, key = np.empty((len(rows), len(columns))), list(index)
    gaps = np.broadcast_to(False if array.gaps is None else array.gaps, array.shape)
    for top in range(0, len(rows), height):
        for left in range(0, len(columns), width):
            down, across = slice(top, top + height), slice(left, left + width)
            key[first], key[second] = _as_slice(rows[down]), _as_slice(columns[across])
            values[down, across] = np.where(gaps[tuple(key)], np.nan, array[tuple(key)])
    return values


def _as_slice(positions: range) -> slice:
    return slice(positions[0], positions[-1] + 1, positions.step)
