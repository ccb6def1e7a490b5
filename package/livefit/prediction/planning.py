"""Choosing how a model is run over an array."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from livefit.arrays.channels import sections_of
from livefit.arrays.lazy import LazyArray
from livefit.arrays.numbers import check_choice
from livefit.arrays.sections import Sections
from livefit.arrays.tiling import (
    WHOLE_UP_TO,
    Axis,
    BlendedAxis,
    HaloAxis,
    Tiling,
    as_predicted,
    stride_of,
    tile_within,
    with_halo,
)
from livefit.errors import OptionError
from livefit.hooks import Geometry, call_hook
from livefit.prediction.predictor import OUTPUTS, Decoding, Predictor

# Samples in one call of the model. The default U-Net takes about 600 bytes for each.
_CPU_VALUES, _GPU_VALUES = 2**18, 2**20
_BANDED_VALUES = 2**20  # when run in bands, it takes about 200 bytes for each
_BLENDED_TILE = {1: 2**14, 2: 512, 3: 64}
_BLENDED_AT_ONCE = 2**24
_CONVOLUTIONS = {nn.Conv1d: 1, nn.Conv2d: 2, nn.Conv3d: 3}


class Wishes(NamedTuple):
    output: str | None = None
    mirror: bool = False
    fill_gaps: bool | str = False


def plan(
    network: nn.Module, source: LazyArray, tile: Any, wishes: Wishes, *, gpu: bool
) -> tuple[Predictor, Sections]:
    geometry = call_hook(network, "geometry") or _from_convolutions(network, source, tile)
    dims, channels = geometry.dims, geometry.channels
    sizes = _checked_tile(tile, dims)
    # A cube's crosslines are not channels, unless the model takes exactly that many.
    takes_traces = dims == 1 and source.ndim > 2 and source.shape[1:-1] != (channels,)
    sections = sections_of(source, dims + takes_traces)
    space, values = sections.space[-dims:], _GPU_VALUES if gpu else _CPU_VALUES
    time_axis = call_hook(network, "time_axis", default=-2 if "row" in source.axes else -1)
    decoding = _decoding(network, wishes, dims, time_axis)
    is_blended = bool(sizes) or (math.prod(space) > WHOLE_UP_TO and not geometry.context)
    if geometry.spans_traces and (geometry.halo or is_blended):
        across = round((values / space[time_axis]) ** (1 / max(1, dims - 1)))
        sizes = sizes or [max(32, across)] * dims
        sizes[time_axis] = space[time_axis]
    if geometry.halo is not None:
        banded = None if gpu else call_hook(network, "for_cpu_tiles")
        axes = with_halo(geometry, space, sizes, values if banded is None else _BANDED_VALUES)
        network = network if banded is None else banded
    elif is_blended:
        axes = _blended(space, sizes or [_BLENDED_TILE[dims]] * dims, values)
    else:
        axes = as_predicted(geometry, space, time_axis)
    if takes_traces:
        axes.insert(0, HaloAxis(sections.space[0], max(1, values // axes[0].step)))
    return Predictor(network, Tiling(sections.count, axes, values), dims, decoding), sections


def _decoding(network: nn.Module, wishes: Wishes, dims: int, time_axis: int | None) -> Decoding:
    output = wishes.output or ("classes" if call_hook(network, "classes") else "raw")
    check_choice("output", output, *OUTPUTS)
    if output != "raw" and call_hook(network, "gives_values"):
        raise OptionError(
            f"This model was given no classes, so it has no {output}. Leave output out."
        )
    mirrored = tuple(axis for axis in range(-dims, 0) if axis != time_axis and wishes.mirror)
    if wishes.mirror and not mirrored:
        raise OptionError("mirror averages over mirrored space, and this model sees only time.")
    return Decoding(output, mirrored, bool(wishes.fill_gaps))


def _from_convolutions(network: nn.Module, source: LazyArray, tile: Any) -> Geometry:
    """Infer the network's spatial dimensions and input channels from its first convolution."""
    dims, channels = min(2, source.ndim), None
    for layer in reversed(list(network.modules())):
        for kind, count in _CONVOLUTIONS.items():
            if isinstance(layer, kind):
                dims, channels = count, layer.in_channels
    return Geometry(len(tile) if np.ndim(tile) == 1 and 1 <= len(tile) <= 3 else dims, channels)


def _checked_tile(tile: Any, dims: int) -> list[int] | None:
    if tile is None:
        return None
    sizes = np.asarray([tile] * dims if np.ndim(tile) == 0 else tile)
    if sizes.shape != (dims,) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise OptionError(f"tile must be {dims} positive whole numbers, but is {tile!r}.")
    return sizes.tolist()


def _blended(space: Sequence[int], tile: Sequence[int], values: int) -> list[Axis]:
    """Cut axes into pieces of many tiles, since a border tile is also run for the next piece."""
    tile = list(map(min, tile, space))
    room = max(math.prod(tile), min(_BLENDED_AT_ONCE, max(values, 64 * math.prod(tile))))
    axes: list[Axis] = []
    for size, length, core in zip(space, tile, tile_within(space, tile, room), strict=True):
        stride = size if length == size else stride_of(length)
        axes.append(BlendedAxis(size, math.ceil(core / stride) * stride, length))
    return axes
