"""Cutting an array into pieces of bounded size, each of which can be predicted on its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.indexing import within
from livefit.arrays.lazy import Box
from livefit.hooks import Geometry

WHOLE_UP_TO = 2**22
"""The size of a section that is not cut, unless its tiles would join without seams."""
_TILE_VALUES = 2**20


@dataclass(frozen=True)
class Piece:
    sections: slice
    core: Box
    """The part of those sections that this piece predicts."""
    window: Box
    """The part that is read: the core and its surroundings."""

    @property
    def core_in_window(self) -> Box:
        return within(self.core, self.window)


@dataclass(frozen=True)
class HaloAxis:
    """An axis cut for a model that sees no further than `halo`, so tiles join without seams."""

    size: int
    step: int
    halo: int = 0

    def window(self, core: slice) -> slice:
        return slice(max(0, core.start - self.halo), min(self.size, core.stop + self.halo))


@dataclass(frozen=True)
class BlendedAxis:
    """An axis cut for a model whose receptive field is unknown.

    Its tiles have one length and overlap by half. The last is moved back to end with the axis.

    A tile's outer eighths have zero weight, and from there its weight rises smoothly. The
    tiles depend on the axis alone, so neighbouring pieces blend the same ones.
    """

    size: int
    step: int
    tile: int

    def starts(self, core: slice) -> list[int]:
        """Return the start of each tile that overlaps `core`."""
        stride, last = stride_of(self.tile), self.size - self.tile
        first = max(0, (core.start - self.tile) // stride + 1) * stride
        return [*range(first, min(core.stop, last), stride), *[last] * (last < core.stop)]

    def window(self, core: slice) -> slice:
        starts = self.starts(core)
        return slice(starts[0], starts[-1] + self.tile)

    def weights(self, start: int) -> NDArray[np.float32]:
        depth = (np.arange(self.tile) + 0.5) / self.tile
        before = depth if start > 0 else np.ones(self.tile)
        after = 1 - depth if start + self.tile < self.size else np.ones(self.tile)
        rise = np.clip(4 * np.minimum(before, after) - 0.5, 0, 1)
        return (np.sin(np.pi / 2 * rise) ** 2).astype(np.float32)


def stride_of(tile: int) -> int:
    return max(1, tile // 2)


Axis = HaloAxis | BlendedAxis
"""How one spatial axis, of length `size`, is cut into cores of length `step`."""


@dataclass(frozen=True)
class Tiling:
    sections: int
    axes: Sequence[Axis]
    values: int
    """Small sections are batched together, up to this many samples."""

    @property
    def block_shape(self) -> tuple[int, ...]:
        """The shape of a piece's core: its number of sections, then its spatial sizes."""
        middles = ((axis.size // 2 // axis.step * axis.step, axis) for axis in self.axes)
        windows = (axis.window(slice(at, min(axis.size, at + axis.step))) for at, axis in middles)
        together = self.values // math.prod(side.stop - side.start for side in windows)
        steps = (min(axis.step, axis.size) for axis in self.axes)
        return max(1, min(self.sections, together)), *steps

    def __len__(self) -> int:
        sizes = self.sections, *(axis.size for axis in self.axes)
        return math.prod(-(-n // step) for n, step in zip(sizes, self.block_shape, strict=True))

    def __iter__(self) -> Iterator[Piece]:
        cores = [list(_steps(axis.size, axis.step)) for axis in self.axes]
        for sections in _steps(self.sections, self.block_shape[0]):
            for core in product(*cores):
                window = (axis.window(side) for axis, side in zip(self.axes, core, strict=True))
                yield Piece(sections, core, tuple(window))


def with_halo(
    geometry: Geometry, space: Sequence[int], tile: Sequence[int] | None, values: int
) -> list[Axis]:
    """Cut axes on the deepest level's cells, so that pooling matches that of a whole section."""
    cells, axes = geometry.alignment or [1] * len(space), list[Axis]()
    halo = [math.ceil(n / cell) * cell for n, cell in zip(geometry.halo or (), cells, strict=True)]
    tile = tile or tile_within(space, halo, values)
    for size, length, reach, cell in zip(space, tile, halo, cells, strict=True):
        axes.append(HaloAxis(size, math.ceil(length / cell) * cell, reach))
    return axes


def as_predicted(geometry: Geometry, space: Sequence[int], time_axis: int | None) -> list[Axis]:
    """Cut a section without blending, in the same way on any device."""
    if math.prod(space) <= (_TILE_VALUES if geometry.halo else WHOLE_UP_TO):
        return [HaloAxis(size, size) for size in space]
    halo = list(geometry.halo or geometry.context or [0] * len(space))
    if geometry.spans_traces and time_axis is not None:
        halo[time_axis] = _TILE_VALUES * space[time_axis]  # so that it is never cut
    return with_halo(geometry._replace(halo=halo), space, None, _TILE_VALUES)


def tile_within(space: Sequence[int], halo: Sequence[int], values: int) -> list[int]:
    """Choose equal tiles of at most `values` samples, cutting where the halo wastes least."""
    cuts, tile = [1] * len(space), list(space)
    while math.prod(tile) > values:
        lengths = [(size - 1) / (reach + 1e-3) for size, reach in zip(tile, halo, strict=True)]
        axis = lengths.index(max(lengths))
        cuts[axis] += 1 + cuts[axis] // 16
        tile[axis] = math.ceil(space[axis] / cuts[axis])
    return tile


def _steps(size: int, step: int) -> Iterator[slice]:
    return (slice(at, min(size, at + step)) for at in range(0, size, step))
