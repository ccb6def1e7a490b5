"""`crop`: a part of an array, chosen by its own coordinates."""

from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.lazy import Box, LazyArray
from livefit.arrays.numbers import require
from livefit.arrays.opening import open_array
from livefit.arrays.source import Plane, broadcasting_part
from livefit.errors import OptionError


def crop(array: Any, **ranges: Any) -> LazyArray:
    """Take a part of an array without reading it. It keeps its geometry, and its SEG-Y headers.

    Args:
        array: An array or a path whose axes have names, as SEG-Y's have.
        **ranges: For an axis, its first and last line number, time or depth, which both count.
            None leaves an end open, and one number takes one position. An axis without numbers
            counts from 0.

    Returns:
        A lazy array with the same axes.

    Example:
        >>> survey = lf.save(original, "survey.sgy", interval_ms=4)
        >>> lf.crop(survey, inline=(3, 5), time=(None, 40)).shape
        (3, 16, 11)
    """
    whole = open_array(array)
    box = [slice(0, size) for size in whole.shape]
    for name, wanted in ranges.items():
        axis, numbers = _axis_called(whole, name)
        ends = wanted if isinstance(wanted, tuple | list) else (wanted, wanted)
        are_ends = len(ends) == 2 and all(isinstance(each, Real | None) for each in ends)
        require(are_ends, name, wanted, "a number, or a first and a last one")
        low = -np.inf if ends[0] is None else ends[0]
        high = np.inf if ends[1] is None else ends[1]
        slack = 1e-9 * np.abs(numbers).max()
        inside = np.flatnonzero((numbers >= low - slack) & (numbers <= high + slack))
        if not len(inside):
            raise OptionError(
                f"Nothing lies at {name}={wanted!r}. The array has {name} {numbers.min():g} to "
                f"{numbers.max():g}. Give the lower end first."
            )
        box[axis] = slice(int(inside[0]), int(inside[-1]) + 1)
    return Crop(whole, tuple(box), ranges)


def _axis_called(array: LazyArray, name: str) -> tuple[int, NDArray[Any]]:
    if name in array.axes:
        axis = array.axes.index(name)
        numbers = array.numbers_along(axis)
        return axis, np.arange(array.shape[axis]) if numbers is None else numbers
    numbered = array.trace_numbers
    if numbered and numbered[0] == name:
        return 0, numbered[1]
    if not array.axes:
        raise OptionError("This array's axes have no names. Index it instead, as in array[10:20].")
    names = [*array.axes, *(numbered or ())[:1]]
    raise OptionError(f"The array has no {name}. Crop it by {' or '.join(map(str, names))}.")


class Crop(LazyArray):
    def __init__(self, whole: LazyArray, box: Box, ranges: dict[str, object]) -> None:
        self.whole, self.box, self._ranges = whole, box, ranges
        self.shape, self.dtype = tuple(side.stop - side.start for side in box), whole.dtype
        self.path, self.axes, self.is_computed = whole.path, whole.axes, whole.is_computed
        self.interval_ms, self.classes = whole.interval_ms, whole.classes
        self.unlabelled, self.of_images = whole.unlabelled, whole.of_images[box[0]]
        sides = dict(zip(self.axes, box, strict=False))
        self.coordinates = {name: each[sides[name]] for name, each in whole.coordinates.items()}
        self.gaps = None if whole.gaps is None else broadcasting_part(whole.gaps, box)
        self.survey_checksum = whole.survey_checksum

    def read(self, box: Box) -> NDArray[Any]:
        return self.whole.read(self.in_whole(box))

    def read_once(self, box: Box) -> NDArray[Any]:
        return self.whole.read_once(self.in_whole(box))

    def gaps_in(self, box: Box) -> NDArray[np.bool_]:
        return self.whole.gaps_in(self.in_whole(box))

    def in_whole(self, box: Box) -> Box:
        parts = (range(own.start, own.stop)[e] for own, e in zip(self.box, box, strict=True))
        return tuple(slice(each.start, each.stop) for each in parts)

    @cached_property
    def map_plane(self) -> Plane | None:  # type: ignore[override]
        return self.whole.map_plane

    @property
    def trace_numbers(self) -> tuple[str, NDArray[Any]] | None:
        numbered = self.whole.trace_numbers
        return numbered and (numbered[0], numbered[1][self.box[0]])

    def export_note(self) -> str:
        return self.whole.export_note()

    def describe(self) -> str:
        return f"a part of the array {self.whole.describe()}"

    def details(self) -> dict[str, str]:
        return self.whole.details()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(crop, **self._ranges), (self.whole,)
