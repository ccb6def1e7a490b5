"""Boxes, walking through an array in them, and NumPy's indexing for arrays that read those."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Box = tuple[slice, ...]
"""One slice per axis, each with a start and a stop inside the array, and no step."""

_READ_WHOLE_UP_TO = 2**22
_MIN_SAMPLES_PER_READ = 2**14  # skipping fewer samples than this costs more than reading them


def sizes_of(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def within(box: Box, outer: Box) -> Box:
    """Count a box from the corner of another."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )


def out_of(box: Box, outer: Box) -> Box:
    """Undo `within`."""
    return tuple(
        slice(a.start + b.start, a.stop + b.start) for a, b in zip(box, outer, strict=True)
    )


def pick(
    read: Callable[[Box], NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any], index: Any
) -> Any:
    """Return `array[index]`. Distant positions are read separately, without what lies between."""
    items = _plain_items(index)
    named = sum(item is not None and item is not Ellipsis for item in items)
    if named > len(shape):
        raise IndexError(f"too many indices: the array has {len(shape)} axes, but got {named}")
    box: list[slice] = []
    inside: list[Any] = []
    places: dict[int, int] = {}
    for item in items:
        if item is None or item is Ellipsis:
            skipped = 0 if item is None else len(shape) - named
            box += [slice(0, size) for size in shape[len(box) : len(box) + skipped]]
            inside.append(item)
        else:
            side, relative = _bounds(item, shape[len(box)], axis=len(box))
            places[len(box)] = len(inside)
            box.append(side)
            inside.append(relative)
    box += [slice(0, size) for size in shape[len(box) :]]
    sizes = [side.stop - side.start for side in box]
    total = math.prod(sizes)
    if not total:
        return np.empty(sizes, dtype)[tuple(inside)]
    for axis, place in places.items() if total > _READ_WHOLE_UP_TO else ():
        wanted, renumbered = _compacted(inside[place], sizes[axis])
        if 2 * len(wanted) <= sizes[axis] and total // len(wanted) >= _MIN_SAMPLES_PER_READ:
            block = np.empty([*sizes[:axis], len(wanted), *sizes[axis + 1 :]], dtype)
            for number, at in enumerate((wanted + box[axis].start).tolist()):
                layer = read((*box[:axis], slice(at, at + 1), *box[axis + 1 :]))
                block[(*[slice(None)] * axis, slice(number, number + 1))] = layer
            inside[place] = renumbered
            return block[tuple(inside)]
    return read(tuple(box))[tuple(inside)]


def _compacted(item: Any, size: int) -> tuple[Any, Any]:
    """Return the sorted positions that `item` selects, and `item` as an index into them."""
    if isinstance(item, slice):
        step = item.step or 1
        wanted = range(size) if abs(step) == 1 else np.arange(0, size, abs(step))
        return wanted, slice(None, None, 1 if step > 0 else -1)
    return np.unique(item, return_inverse=True)


def _plain_items(index: Any) -> list[Any]:
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if item is None or item is Ellipsis or isinstance(item, slice | int | np.integer):
            items.append(item)
        elif (array := np.asarray(item)).dtype == bool:
            items += array.nonzero()
        elif array.dtype.kind in "iu" or array.size == 0:
            items.append(array.astype(np.intp))
        else:
            raise IndexError(f"an index must be an integer, a slice or an array, not {item!r}")
    return items


def _bounds(item: Any, size: int, axis: int) -> tuple[slice, Any]:
    if isinstance(item, slice):
        picked = range(size)[item]
        if not picked:
            return slice(0, 0), slice(None)
        first, last = sorted((picked[0], picked[-1]))
        return slice(first, last + 1), slice(None, None, picked.step)
    if isinstance(item, int | np.integer) and -size <= item < size:
        return slice(int(item) % size, int(item) % size + 1), 0
    if np.size(item) == 0:
        return slice(0, 0), item
    if np.min(item) < -size or np.max(item) >= size:
        raise IndexError(f"index {item} is out of bounds for axis {axis} with size {size}")
    positions = item % size
    return slice(int(positions.min()), int(positions.max()) + 1), positions - positions.min()


def slabs(shape: tuple[int, ...], values: int, spread_over: int | None = None) -> Iterator[Box]:
    """Yield boxes of at most `values` samples, in storage order.

    They cover the whole array or, with `spread_over`, about that many samples evenly spread over
    it.
    """
    if not math.prod(shape):
        return
    axis = next(n for n in range(len(shape)) if math.prod(shape[n + 1 :]) <= values)
    step = values // math.prod(shape[axis + 1 :])
    grid = (*shape[:axis], math.ceil(shape[axis] / step))
    whole = tuple(slice(0, size) for size in shape[axis + 1 :])
    total = math.prod(grid)
    count = min(total, math.ceil(total * (spread_over or math.prod(shape)) / math.prod(shape)))
    for number in range(count):
        *outer, cell = map(int, np.unravel_index(number * total // count, grid))
        side = slice(cell * step, min(shape[axis], (cell + 1) * step))
        yield (*(slice(at, at + 1) for at in outer), side, *whole)
