"""Choosing how a model is run over an array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from livefit.arrays.lazy import LazyArray
from livefit.arrays.sections import Sections
from livefit.errors import OptionError
from livefit.models.model_file import has_hooks, is_as_built
from livefit.models.unet import UNet
from livefit.prediction.banding import BandedUNet
from livefit.prediction.blending import BlendedAxis, stride_of
from livefit.prediction.predictor import Predictor
from livefit.prediction.tiling import Axis, HaloAxis, Tiling, tile_within

# Samples in one call of the model. The default U-Net takes about 600 bytes for each.
_CPU_VALUES, _GPU_VALUES = 2**18, 2**20
_BANDED_VALUES = 2**20  # in bands, it takes about 200
_WHOLE_SECTIONS_UP_TO = 2**22
_BLENDED_TILE = {1: 2**14, 2: 512, 3: 64}
_BLENDED_AT_ONCE = 2**24
_CONVOLUTIONS = {nn.Conv1d: 1, nn.Conv2d: 2, nn.Conv3d: 3}


def plan(
    network: nn.Module, source: LazyArray, tile: Sequence[int] | int | None, *, gpu: bool
) -> tuple[Predictor, Sections]:
    dims, channels = _expectations(network, source, tile)
    sizes = _checked_tile(tile, dims)
    # A cube's crosslines are no channels, unless the model asks for just that many.
    takes_traces = dims == 1 and source.ndim > 2 and source.shape[1:-1] != (channels,)
    sections = Sections(source, dims + takes_traces)
    space, values = sections.space[-dims:], _GPU_VALUES if gpu else _CPU_VALUES
    # Instance and group norms take statistics of all that they are shown, so no halo is enough.
    if isinstance(network, UNet) and network.config.norm not in ("instance", "group"):
        is_banded = not gpu and _is_plain(network)
        axes = _with_halo(network, space, sizes, _BANDED_VALUES if is_banded else values)
        network = BandedUNet(network) if is_banded else network
    elif sizes is None and math.prod(space) <= _WHOLE_SECTIONS_UP_TO:
        axes = [HaloAxis(size, size) for size in space]
    else:
        axes = _blended(space, sizes or [_BLENDED_TILE[dims]] * dims, values)
    if takes_traces:
        axes.insert(0, HaloAxis(sections.space[0], max(1, values // axes[0].step)))
    return Predictor(network, Tiling(sections.count, axes, values), dims), sections


def _is_plain(network: UNet) -> bool:
    """Bands go around `forward`, so they need one that nobody has changed, hooked or compiled."""
    is_replaced = (
        "forward" in vars(part) or part._compiled_call_impl for part in network.modules()
    )
    return is_as_built(network) and not has_hooks(network) and not any(is_replaced)


def _expectations(network: nn.Module, source: LazyArray, tile: Any) -> tuple[int, int | None]:
    """The axes of space and the channels that it takes, going by its first convolution."""
    if isinstance(network, UNet):
        return network.config.dims, network.config.n_channels
    dims, channels = min(2, source.ndim), None
    for layer in reversed(list(network.modules())):
        for kind, count in _CONVOLUTIONS.items():
            if isinstance(layer, kind):
                dims, channels = count, layer.in_channels
    return len(tile) if np.ndim(tile) == 1 and 1 <= len(tile) <= 3 else dims, channels


def _checked_tile(tile: Any, dims: int) -> list[int] | None:
    if tile is None:
        return None
    sizes = np.asarray([tile] * dims if np.ndim(tile) == 0 else tile)
    if sizes.shape != (dims,) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise OptionError(f"tile must be {dims} positive whole numbers, but is {tile!r}.")
    return sizes.tolist()


def _with_halo(
    network: UNet, space: Sequence[int], tile: Sequence[int] | None, values: int
) -> list[Axis]:
    """Windows start on the deepest level's cells, so pooling sees those of the whole section."""
    config = network.config
    tile = tile or tile_within(space, config.halo, values)
    sides = zip(space, tile, config.halo, config.alignment, strict=True)
    return [HaloAxis(size, math.ceil(n / cell) * cell, halo) for size, n, halo, cell in sides]


def _blended(space: Sequence[int], tile: Sequence[int], values: int) -> list[Axis]:
    """A piece holds many tiles, since those on its border are run for its neighbours too."""
    tile = list(map(min, tile, space))
    room = max(math.prod(tile), min(_BLENDED_AT_ONCE, max(values, 64 * math.prod(tile))))
    axes: list[Axis] = []
    for size, length, core in zip(space, tile, tile_within(space, tile, room), strict=True):
        stride = size if length == size else stride_of(length)
        axes.append(BlendedAxis(size, math.ceil(core / stride) * stride, length))
    return axes
