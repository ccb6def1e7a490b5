"""Seeing an array of any accepted layout as samples of (channel, *space)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.lazy import Box, LazyArray, owned
from livefit.errors import DataError

_FLOAT = np.dtype(np.float32)


class Sections:
    """An array as (*space), (N, *space) or (N, C, *space), with `dims` axes of space."""

    def __init__(self, array: LazyArray, dims: int) -> None:
        self.array, self.dims, self.leading = array, dims, array.ndim - dims
        if not 0 <= self.leading <= 2:
            space = ", ".join("DHW"[-dims:])
            raise DataError(
                f"{dims}-D work needs an array of shape ({space}), (N, {space}) or "
                f"(N, C, {space}), but got {array.shape}. Reshape it, or choose other "
                "dimensions (the patch's length, and the model's `dims`)."
            )
        self.count, self.channels = (*array.shape[: self.leading], 1, 1)[:2]
        self.space = array.shape[-dims:]
        self._all_channels = slice(0, self.channels)

    def sample(self, number: int, box: Box) -> NDArray[np.float32]:
        """Read a box of one section, as (C, *space). A loader calls this for every patch."""
        if self.leading == 1:
            return owned(self.array.read((slice(number, number + 1), *box)), _FLOAT)
        values = owned(self.array.read(self._whole_box(slice(number, number + 1), box)), _FLOAT)
        return values[0] if self.leading else values[None]

    def batch(self, places: Sequence[tuple[int, Box]], shape: Sequence[int]) -> NDArray[np.float32]:
        """Read equally sized boxes, given as (section number, box), as (N, C, *shape)."""
        values = np.empty((len(places), self.channels, *shape), _FLOAT)
        for row, (number, box) in enumerate(places):
            values[row] = self.array.read(self._whole_box(slice(number, number + 1), box))
        return values

    def read_once(self, sections: slice, box: Box) -> NDArray[np.float32]:
        """Read the same box of several sections, as (N, C, *space)."""
        values = owned(self.array.read_once(self._whole_box(sections, box)), _FLOAT)
        return values.reshape(-1, self.channels, *values.shape[-self.dims :])

    def gaps(self, sections: slice, box: Box) -> NDArray[np.bool_]:
        """Return a mask of the box's missing traces, which broadcasts against (N, C, *space)."""
        return self.with_all_axes(self.array.gaps_in(self._whole_box(sections, box)))

    def with_all_axes(self, gaps: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return gaps.reshape(*(*gaps.shape[: self.leading], 1, 1)[:2], *gaps.shape[-self.dims :])

    def _whole_box(self, sections: slice, box: Box) -> Box:
        return (sections, self._all_channels)[: self.leading] + box
