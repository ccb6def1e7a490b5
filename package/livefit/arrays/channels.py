"""Several arrays as the channels of one input, such as seismic with a low-frequency model."""

import os
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.cropping import Crop
from livefit.arrays.lazy import Box, LazyArray
from livefit.arrays.opening import open_array
from livefit.arrays.placing import placed_on
from livefit.arrays.sections import Sections
from livefit.errors import DataError


class Channels(Crop):
    """It has the layout and the headers of its first array. `sections_of` reads them all."""

    def __init__(self, arrays: list[LazyArray]) -> None:
        first = arrays[0]
        super().__init__(first, tuple(slice(0, size) for size in first.shape), {})
        self.given, self.parts = arrays, [first, *(placed_on(each, first) for each in arrays[1:])]
        for part in self.parts:
            if part.shape != first.shape:
                raise DataError(
                    f"The channels of an input need one shape, but the array {part.describe()} has "
                    f"{part.shape}, and the first {first.shape}. Crop or resample it."
                )
        self.is_computed = any(each.is_computed for each in arrays)
        if gaps := [each.gaps for each in self.parts if each.gaps is not None]:
            self.gaps = reduce(np.logical_or, gaps)

    def gaps_in(self, box: Box) -> NDArray[np.bool_]:
        return reduce(np.logical_or, (each.gaps_in(box) for each in self.parts))

    def describe(self) -> str:
        return " and ".join(each.describe() for each in self.given)

    def __reduce__(self) -> tuple[Any, ...]:
        return Channels, (self.given,)


class _ChannelSections(Sections):
    def __init__(self, array: Channels, dims: int) -> None:
        super().__init__(array, dims)
        self._parts = [Sections(each, dims) for each in array.parts]
        self.channels *= len(self._parts)

    def sample(self, number: int, box: Box) -> NDArray[np.float32]:
        return np.concatenate([each.sample(number, box) for each in self._parts])

    def batch(self, places: Sequence[tuple[int, Box]], shape: Sequence[int]) -> NDArray[np.float32]:
        return np.concatenate([each.batch(places, shape) for each in self._parts], 1)

    def read_once(self, sections: slice, box: Box) -> NDArray[np.float32]:
        return np.concatenate([each.read_once(sections, box) for each in self._parts], 1)

    def gaps(self, sections: slice, box: Box) -> NDArray[np.bool_]:
        return np.asarray(super().gaps(sections, box).any(1, keepdims=True))


def open_input(source: Any) -> LazyArray:
    """A list that holds a path or a lazy array is a list of channels."""
    items = source if isinstance(source, list | tuple) else ()
    if any(isinstance(each, str | os.PathLike | LazyArray) for each in items):
        return Channels(list(map(open_array, items)))
    return open_array(source)


def sections_of(array: LazyArray, dims: int) -> Sections:
    return _ChannelSections(array, dims) if isinstance(array, Channels) else Sections(array, dims)
