"""Where an array has labels, so that patches can be drawn there. It needs no torch."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.indexing import slabs
from livefit.arrays.lazy import Box
from livefit.arrays.sections import Sections
from livefit.datasets.patches import DRAWS, PatchGrid, Region
from livefit.errors import DataError

_SLAB_VALUES, _SAMPLED_VALUES = 2**20, 2**24
_CELL, _MOST_ANCHORS = 16, 2_000_000
_SPARSE = 0.5
_MARKS = (255, -1, -100)


class Places(TypedDict):
    """Stored jobs hold it, so it is a dict."""

    anchors: NDArray[np.int32]
    """One labelled sample for each class in each `cell` of the array, as (section, *space)."""
    classes: NDArray[np.int32]
    cell: list[int]


def assumed_mark(targets: Sections) -> float | None:
    """Return what stands for "unlabelled" in more than half of the targets, if anything does."""
    array = targets.array
    if array.is_computed or hasattr(array, "source") or array.dtype.kind == "b":
        return None
    seen = np.concatenate(
        [array.read_once(box).ravel()[::7] for box in slabs(array.shape, 2**16, _SAMPLED_VALUES)]
    )
    if array.gaps is not None and array.gaps.mean() > _SPARSE:  # only the labelled lines are stored
        found = np.unique(seen)
        return math.nan if len(found) > 1 and np.isin(found, np.arange(64)).all() else None
    if array.dtype.kind == "f" and np.isnan(seen).mean() > _SPARSE:
        return math.nan
    for mark in _MARKS:
        is_mark = seen == np.float32(mark)
        if is_mark.mean() > _SPARSE:
            others = np.unique(seen[~is_mark])  # with only one other value, it is a binary mask
            are_classes = len(others) > 1 and np.isin(others, np.arange(64)).all()
            return mark if are_classes else None
    return None


def find_places(
    targets: Sections, time_axis: int, mark: float | None, *, always: bool
) -> Places | None:
    """Read all the targets once. Unless `always`, return None if every sample has a label."""
    shape, cell = (targets.count, *targets.space), [1] * (1 + targets.dims)
    cell[time_axis] = _CELL
    found, labelled = [], 0
    for box in slabs(shape, _SLAB_VALUES):
        values = targets.read_once(box[0], box[1:])[:, 0]
        known = np.isfinite(values) & (values != mark) & ~targets.gaps(box[0], box[1:])[:, 0]
        labelled += int(np.count_nonzero(known))
        # Along time a class changes seldom, so its first sample in each cell is enough.
        before = np.roll(np.where(known, values, np.nan), 1, time_axis)
        times = np.arange(box[time_axis].start, box[time_axis].stop)
        starts = (times % _CELL == 0).reshape(-1, *[1] * (-1 - time_axis))
        is_class = np.rint(values) == values
        is_first = known & (starts | np.isnan(before) | (is_class & (values != before)))
        rows = np.argwhere(is_first) + [side.start for side in box]
        found.append(np.column_stack([rows, values[is_first].clip(0, 2**15)]).astype(np.int32))
        if sum(map(len, found)) > _MOST_ANCHORS:
            found, cell = _coarser(np.concatenate(found), cell)
    if not labelled and mark is not None and math.isnan(mark):
        raise DataError("All the targets are NaN, or lie on missing traces. Check them.")
    if not labelled:
        raise DataError(
            "No sample of the targets has a label. Check them, and the value of ignore."
        )
    if labelled == math.prod(shape) and not always:
        return None
    rows = np.concatenate(found)
    return {"anchors": rows[:, :-1], "classes": rows[:, -1], "cell": cell}


def _coarser(rows: NDArray[Any], cell: list[int]) -> tuple[list[NDArray[Any]], list[int]]:
    cell = [1, *(2 * size for size in cell[1:])]
    keys = (rows // [*cell, 1]).T
    numbers = np.ravel_multi_index(keys, keys.max(1) + 1)
    return [rows[np.sort(np.unique(numbers, return_index=True)[1])]], cell


def anchors_in(places: Places, region: Region) -> NDArray[np.bool_]:
    low, high = np.transpose(region)
    return ((places["anchors"] >= low) & (places["anchors"] < high)).all(1)


class LabelledGrid(PatchGrid):
    """The patches of a grid that have labels. A random one is drawn around a labelled sample."""

    def __init__(
        self, region: Region, patch: Sequence[int] | None, places: Places, rare: bool
    ) -> None:
        super().__init__(region, patch)
        inside = anchors_in(places, region)
        self._anchors, self._region = places["anchors"][inside], region
        classes = places["classes"][inside]
        weights = 1 / np.bincount(classes)[classes] if rare else np.ones(len(classes))
        # Half of the draws go by area, and half give every class the same share.
        self._odds = np.cumsum(weights / (weights.sum() or 1) + 1 / (len(classes) or 1))
        self._all_groups = super().independent_groups()
        self._chosen = self._with_labels(places["cell"])
        self.count = len(self._chosen)

    def place(self, index: int, *, random: bool) -> tuple[int, Box]:
        number = int(self._chosen[index])
        if not random:
            return super().place(number, random=False)
        chosen = self._odds.searchsorted(DRAWS.next() / 2**62 * self._odds[-1])
        section, *anchor = self._anchors[chosen].tolist()
        box, draw = [], DRAWS.next()
        for at, size, (start, stop) in zip(anchor, self.shape, self._region[1:], strict=True):
            draw, offset = divmod(draw, size)
            corner = min(max(start, at - offset), stop - size)
            box.append(slice(corner, corner + size))
        return section, tuple(box)

    def numbers(self, indices: Sequence[int]) -> Sequence[int]:
        return self._chosen[np.asarray(indices, np.intp)].tolist()

    def independent_groups(self) -> NDArray[np.intp]:
        return np.unique(self._all_groups[self._chosen], return_inverse=True)[1]

    def _with_labels(self, cell: Sequence[int]) -> NDArray[np.intp]:
        """An anchor stands for its whole cell, which may reach into the next patch."""
        starts, stops = np.transpose(self._region)
        sizes = np.array([1, *self.shape])
        counts = -(-(stops - starts) // sizes)
        has_labels = np.zeros(counts, bool)
        ends = np.minimum((self._anchors // cell + 1) * cell, stops) - 1
        first, last = (self._anchors - starts) // sizes, (ends - starts) // sizes
        for steps in np.ndindex(*(last - first).max(0, initial=0) + 1):
            has_labels[tuple(np.minimum(first + steps, last).T)] = True
        return np.flatnonzero(has_labels)
