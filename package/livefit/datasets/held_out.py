"""Validation data cut as `predict` would cut it, so that a score is that of the prediction."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

from torch import Tensor

from livefit.arrays.indexing import out_of, sizes_of
from livefit.arrays.lazy import Box
from livefit.arrays.tiling import HaloAxis, Tiling, as_predicted
from livefit.datasets.base import IndexedDataset, Subset
from livefit.hooks import Facts, Geometry

_BATCH_VALUES = 2**19


class HeldOut(IndexedDataset[tuple[Tensor, Tensor]]):
    """Windows of a `PairedDataset`. Where they overlap, only one of them has the targets."""

    def __init__(
        self, pairs: Any, sections: Sequence[int], tiles: list[tuple[Box, Box]], marks_gaps: bool
    ) -> None:
        """Each tile is a window in a section, and the core within that window which is scored."""
        self.pairs, self.sections, self.tiles = pairs, sections, tiles
        self.marks_gaps = marks_gaps

    @property
    def time_axis(self) -> int:
        return self.pairs.time_axis

    def __len__(self) -> int:
        return len(self.sections) * len(self.tiles)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        section, tile = divmod(range(len(self))[index], len(self.tiles))
        window, core = self.tiles[tile]
        gap = math.nan if self.marks_gaps else 0
        inputs, targets = self.pairs._read(self.sections[section], window, gap=gap, core=core)
        return inputs, targets

    def livefit_facts(self) -> Facts:
        shapes = {sizes_of(window) for window, _ in self.tiles}
        largest = max(1, _BATCH_VALUES // math.prod(shapes.pop())) if len(shapes) == 1 else 1
        return self.pairs.livefit_facts()._replace(largest_batch=largest)

    def livefit_sample_name(self, index: int) -> str | None:
        return self.pairs._section_name(self.sections[index // len(self.tiles)])

    def livefit_is_plain(self) -> bool:
        return self.pairs.livefit_is_plain()


def held_out(
    pairs: Any, indices: Sequence[int] | None, geometry: Geometry | None, marks_gaps: bool
) -> IndexedDataset[Any] | None:
    """Without a `geometry`, or for single patches, the model gets the dataset's own patches."""
    if pairs.transform or not math.isnan(pairs.fill):
        return None  # a transform may need the patch's size, and all of its targets
    pairs = pairs._in_dimensions(geometry and geometry.dims).positioned(random=False)
    grid, (_, *sides) = pairs._grid, pairs.region
    starts, space = [start for start, _ in sides], [stop - start for start, stop in sides]
    sections = pairs._whole_sections(indices)
    if geometry is None or sections is None:
        cells = map(_cells, starts, space, grid.shape)
        tiles = [tuple(zip(*each, strict=True)) for each in product(*cells)]
        everything = HeldOut(pairs, range(*pairs.region[0]), tiles, False)
        return Subset(everything, grid.numbers(range(grid.count) if indices is None else indices))
    axes = as_predicted(geometry, space[-geometry.dims :], pairs.time_axis)
    axes = [HaloAxis(space[0], 1)] * (len(space) > geometry.dims) + axes
    region = tuple(slice(*side) for side in sides)
    tiles = [(out_of(each.window, region), each.core_in_window) for each in Tiling(1, axes, 1)]
    return HeldOut(pairs._changed(pad=False), sections, tiles, marks_gaps)


def _cells(start: int, extent: int, size: int) -> list[tuple[slice, slice]]:
    """The last patch is moved back to end with the axis, and scores only what is new in it."""
    cells = []
    for at in range(0, extent, size):
        corner = min(at, extent - size)
        cells.append((slice(start + corner, start + corner + size), slice(at - corner, size)))
    return cells
