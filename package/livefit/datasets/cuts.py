"""Where a split cuts, given only sizes. It needs no torch."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from livefit.datasets.patches import Region
from livefit.errors import DataError, OptionError

Parts = tuple[Sequence[int], Sequence[int]]


class TooFew(DataError):
    """Nothing would be left to train on."""


def check_gap(gap: int | None, shuffle: bool) -> None:
    if shuffle and gap:
        raise OptionError("A gap lies between two blocks, and shuffle=True makes none. Drop one.")


def axis_to_cut(region: Region, time_axis: int) -> tuple[int, str]:
    """Return the axis of `region` along which to split, and the name of its items."""
    time_axis += len(region)
    long_axes = [n for n, (start, stop) in enumerate(region) if n != time_axis and stop - start > 1]
    axis = long_axes[0] if long_axes else time_axis  # a single trace can be cut in no other way
    unit = "samples" if axis == time_axis else "traces" if axis else "sections"
    return axis, unit


def cut_items(count: int, unit: str, *, val: float, gap: int | None, seed: int | None) -> Parts:
    gap, boundary = gap or 0, count - max(1, round(count * val))
    if boundary - gap <= 0:
        raise TooFew(
            f"Cannot split {count} {unit} with val={val} and gap={gap}: nothing is left "
            "to train on. Use more data, or a smaller val or gap."
        )
    if seed is None:
        return range(boundary - gap), range(boundary, count)
    order = _shuffled(count, seed)
    return sorted(order[:boundary]), sorted(order[boundary:])


def cut_fold(
    count: int, unit: str, *, folds: int, fold: int, gap: int | None, seed: int | None
) -> Parts:
    """Refuse all folds if any would be empty, so that no cross-validation ends half-way."""
    gap, ends = gap or 0, [number * count // folds for number in range(folds + 1)]
    if count < folds or any(a <= gap and b + gap >= count for a, b in pairwise(ends)):
        raise TooFew(
            f"Cannot cut {count} {unit} into {folds} folds with gap={gap}. Use more data, fewer "
            "folds or a smaller gap."
        )
    start, stop = ends[fold : fold + 2]
    order = list(range(count)) if seed is None else _shuffled(count, seed)
    return sorted(order[: max(0, start - gap)] + order[stop + gap :]), sorted(order[start:stop])


def _shuffled(count: int, seed: int) -> list[int]:
    # NumPy keeps RandomState's stream the same in every version, unlike a Generator's.
    order: list[int] = np.random.RandomState(seed % 2**32).permutation(count).tolist()
    return order
