"""Seeing one array on the grid of another, by their line numbers, times or images' names."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.lazy import Box, LazyArray
from livefit.arrays.source import broadcasting_part
from livefit.errors import DataError

Pick = NDArray[np.intp]
"""For each position on a grid, one along an axis of the array that is placed, or -1."""

_BY_POSITION = "To pair them by position alone, pass np.asarray of one."
_LEAST_SHARED_TIME = 0.05


class Placed(LazyArray):
    """It reads as floats, with NaN wherever the array has no sample."""

    def __init__(self, array: LazyArray, picks: list[Pick], axes: tuple[str, ...]) -> None:
        """`picks` has one for each axis of `array`. They broadcast to this one's shape."""
        self.array, self._picks, self.axes = array, picks, axes
        self.shape = np.broadcast_shapes(*(each.shape for each in picks))
        self.dtype = np.result_type(array.dtype, np.float32)
        self.path, self.is_computed = array.path, array.is_computed
        self.classes, self.unlabelled = array.classes, array.unlabelled

    @property
    def covered(self) -> Box:
        """The smallest box that holds all of the array's samples."""
        box = [slice(0, size) for size in self.shape]
        for pick in self._picks:
            for axis, found in enumerate(np.nonzero(pick >= 0)):
                if pick.shape[axis] > 1:
                    box[axis] = slice(int(found.min()), int(found.max()) + 1)
        return tuple(box)

    @property
    def has_holes(self) -> bool:
        return any(each.min() < 0 for each in self._picks) or self.array.gaps is not None

    @property
    def left_out(self) -> float:
        """The share of the array that lies off the grid."""
        return 1 - math.prod(len(np.unique(e[e >= 0])) for e in self._picks) / self.array.size

    def read(self, box: Box) -> NDArray[Any]:
        picks = [broadcasting_part(each, box) for each in self._picks]
        values = np.full([side.stop - side.start for side in box], np.nan, self.dtype)
        if all((each >= 0).any() for each in picks):
            around = tuple(slice(int(e[e >= 0].min()), int(e.max()) + 1) for e in picks)
            part = np.where(self.array.gaps_in(around), np.nan, self.array.read_once(around))
            within = (np.maximum(e - side.start, 0) for e, side in zip(picks, around, strict=True))
            values[...] = part[tuple(within)]
            for each in picks:
                np.copyto(values, np.nan, where=each < 0)
        return values

    def describe(self) -> str:
        return self.array.describe()


def rearranged(array: LazyArray, order: list[int | None], axes: tuple[str, ...]) -> Placed:
    """`order` has the array's axis for each new one, or None. Any other must have the size 1."""
    picks = [
        _along(np.arange(size), order.index(axis) if axis in order else 0, len(order))
        for axis, size in enumerate(array.shape)
    ]
    return Placed(array, picks, axes)


def placed_on(array: LazyArray, grid: LazyArray) -> LazyArray:
    """Return the array itself if it lies on the grid already, or if either does not say where."""
    is_counted = (array.has_counted_lines or grid.has_counted_lines) and array.shape == grid.shape
    if is_counted or not (array.axes and grid.axes):
        return array
    traces = _traces_on(array, grid) if (array.ndim, grid.ndim) == (2, 3) else None
    if traces is not None:
        times = _pick(array, 1, grid, 2)
        picks = None if times is None else [traces[..., None], _along(times, 2, 3)]
        return array if picks is None else Placed(array, picks, grid.axes)
    ours, theirs = (
        [n for n, e in enumerate(each.axes) if e != "channel"] for each in (array, grid)
    )
    if len(ours) != len(theirs):
        return array
    if {array.axes[n] for n in ours} == {grid.axes[n] for n in theirs}:
        ours = [array.axes.index(grid.axes[n]) for n in theirs]
    picked = ((n, _pick(array, n, grid, other)) for n, other in zip(ours, theirs, strict=True))
    found = {n: each for n, each in picked if each is not None}
    is_same = all(np.array_equal(each, np.arange(array.shape[n])) for n, each in found.items())
    if (is_same and ours == sorted(ours)) or len(found) < len(ours):
        return array
    order = list(ours)
    if "channel" in array.axes:
        channel = array.axes.index("channel")
        order.insert(channel, channel)
        found[channel] = np.arange(array.shape[channel])
    picks = [_along(found[n], order.index(n), array.ndim) for n in range(array.ndim)]
    return Placed(array, picks, tuple(array.axes[n] for n in order))


def _along(pick: Any, axis: int, ndim: int) -> Pick:
    return pick.reshape([-1 if n == axis else 1 for n in range(ndim)])


def _pick(array: LazyArray, axis: int, grid: LazyArray, other: int) -> Pick | None:
    """Return None if the axes have neither numbers nor one length."""
    name, its_name = array.axes[axis], grid.axes[other]
    if name != its_name and ({name, its_name} == {"time", "depth"} or name in grid.axes):
        hint = ' (a SEG-Y file in depth may need domain="depth")' * ("depth" in (name, its_name))
        raise _unmatched(array, grid, f"{name} against {its_name} along one axis{hint}")
    if name == "image" and array.of_images and grid.of_images:
        return _by_name(array, grid)
    if name in ("row", "column") and array.of_images and grid.of_images:
        positions = np.arange(grid.shape[other])  # each is padded to its own largest image
        return np.where(positions < array.shape[axis], positions, -1)
    own, wanted = array.numbers_along(axis), grid.numbers_along(other)
    one, two = (array.trace_numbers, grid.trace_numbers) if name == "trace" else (None, None)
    if one and two:
        own, wanted = (one[1], two[1]) if one[0] == two[0] else (None, None)
    if own is None or wanted is None:
        steps = array.interval_ms, grid.interval_ms
        if name == "time" and steps[0] and steps[1] and not math.isclose(*steps, rel_tol=1e-4):  # type: ignore[arg-type]
            raise _unmatched(array, grid, "a sample every {:g} ms against {:g} ms".format(*steps))
        return np.arange(grid.shape[other]) if array.shape[axis] == grid.shape[other] else None
    pick, back = positions_in(own, wanted), positions_in(wanted, own)
    is_nested = any(
        (found[(numbers >= span.min()) & (numbers <= span.max())] >= 0).all()
        for found, numbers, span in ((pick, wanted, own), (back, own, wanted))
    )
    least = _LEAST_SHARED_TIME * min(len(own), len(wanted)) if name == "time" else 0
    if not is_nested or np.count_nonzero(pick >= 0) <= least:
        raise _unmatched(array, grid, f"{name} {span_text(own)} against {span_text(wanted)}")
    return pick


def _by_name(array: LazyArray, grid: LazyArray) -> Pick:
    numbers = {name: number for number, name in enumerate(array.of_images)}
    if numbers.keys().isdisjoint(grid.of_images):
        if len(numbers) == len(grid.of_images):
            return np.arange(len(numbers))
        raise _unmatched(array, grid, f"{array.of_images[0]} against {grid.of_images[0]}")
    return np.array([numbers.get(name, -1) for name in grid.of_images])


def _traces_on(array: LazyArray, grid: LazyArray) -> Pick | None:
    """Place single traces, such as those at wells, by the line numbers in their headers."""
    lines, numbers = array.lines_of_traces(), [grid.numbers_along(axis) for axis in (0, 1)]
    if lines is None or numbers[0] is None or numbers[1] is None:
        return None
    rows, columns = positions_in(numbers[0], lines[:, 0]), positions_in(numbers[1], lines[:, 1])
    inside = np.flatnonzero(np.minimum(rows, columns) >= 0)
    if not len(inside):
        raise _unmatched(
            array, grid, "inline {} and crossline {} of its first trace".format(*lines[0])
        )
    traces = np.full(grid.shape[:2], -1)
    traces[rows[inside], columns[inside]] = inside
    if np.count_nonzero(traces >= 0) < len(inside):
        raise _unmatched(array, grid, "several traces at one inline and crossline")
    return traces


def positions_in(numbers: NDArray[Any], wanted: NDArray[Any]) -> Pick:
    """Return where each of `wanted` stands in `numbers`, or -1."""
    order = np.argsort(numbers, kind="stable")
    rising = numbers[order].astype(np.float64)
    steps = np.diff(rising)
    tolerance = steps[steps > 0].min(initial=1) / 100
    found = np.searchsorted(rising, wanted - tolerance).clip(max=len(numbers) - 1)
    return np.where(np.abs(rising[found] - wanted) <= tolerance, order[found], -1)


def span_text(numbers: NDArray[Any]) -> str:
    return f"{numbers[0]:g} to {numbers[-1]:g} at {len(numbers)} positions"


def _unmatched(array: LazyArray, grid: LazyArray, how: str) -> DataError:
    return DataError(
        f"The array {array.describe()} cannot be placed on the array {grid.describe()}: {how}. "
        f"Check that they belong together, or export it on that grid. {_BY_POSITION}"
    )
