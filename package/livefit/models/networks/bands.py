"""Running a U-Net on a CPU level by level, and each level in bands that stay in the cache.

Bands overlap by the receptive field of two convolutions, whereas tiles need that of the whole
network. Only each level's result is kept whole, so a tile can be four times as large.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import add
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from livefit.models.networks.unet import UNetNetwork, padded_to

_BAND_VALUES = 96_000
_OVERLAPS_IN_A_BAND = 8  # at least, or too much would be computed twice

Cut = Callable[[Tensor], Tensor]
"""A function that cuts one band out of the features of any level."""


class BandedUNet(nn.Module):
    """A U-Net run in bands. Its output is the same, unless a norm uses its input's statistics."""

    def __init__(self, unet: Any) -> None:
        super().__init__()
        self.unet = unet

    def forward(self, inputs: Tensor) -> Tensor:
        together = max(1, _BAND_VALUES // math.prod(inputs.shape[2:]))
        network = partial(_level_by_level, cast(UNetNetwork, self.unet.network))
        return torch.cat([self.unet._task.run(network, few) for few in inputs.split(together)])


def _level_by_level(network: UNetNetwork, inputs: Tensor) -> Tensor:
    config = network.config
    reach = [size - 1 for size in config.kernel]
    rising_reach = list(map(add, reach, config.stride)) if config.bilinear else reach

    def encode(level: int, above: Tensor) -> Tensor:
        strides = config.stride if level else [1] * config.dims
        space = [size // stride for size, stride in zip(above.shape[2:], strides, strict=True)]
        return _in_bands(lambda cut: network.encode(level, cut(above)), space, reach)

    def decode(level: int, skip: Tensor, below: Tensor) -> Tensor:
        decoder = _decoder(network, level)

        def stage(cut: Cut) -> Tensor:
            features = decoder(cut(skip), cut(below))
            return features if level else network.head(features)

        return _in_bands(stage, skip.shape[2:], rising_reach, config.stride)

    skips = [encode(0, padded_to(inputs, config.alignment))]
    for level in range(1, config.depth + 1):
        skips.append(encode(level, skips[-1]))
    features = skips.pop()
    for level in reversed(range(config.depth)):
        features = decode(level, skips.pop(), features)
    outputs = features if config.depth else network.head(features)
    return outputs[:, :, *(slice(size) for size in inputs.shape[2:])]


def _decoder(network: UNetNetwork, level: int) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a level's decoder, with upsampling fused into the next convolution if possible.

    The two are one linear map, which is cheaper to apply at once.
    """
    config = network.config
    if config.bilinear or config.bias:
        return partial(network.decode, level)
    convolve = getattr(nn.functional, f"conv{config.dims}d")
    enlarge = getattr(nn.functional, f"conv_transpose{config.dims}d")
    first, *rest = network.decoders[level].children()
    on_skip, on_upsampled = cast(Any, first).weight.chunk(2, dim=1)
    upsampling = network.ups[level].weight
    on_below = convolve(upsampling, on_upsampled, padding=[size - 1 for size in config.kernel])
    padding, finish = [size // 2 for size in config.kernel], nn.Sequential(*rest)

    def decode(skip: Tensor, below: Tensor) -> Tensor:
        features = convolve(skip, on_skip, padding=padding)
        return finish(features.add_(enlarge(below, on_below, None, config.stride, padding)))

    return decode


def _in_bands(
    stage: Callable[[Cut], Tensor],
    space: Sequence[int],
    reach: Sequence[int],
    cells: Sequence[int] = (1, 1, 1),
) -> Tensor:
    """Run `stage` over all of `space`, band by band. Bands begin and end on whole `cells`."""
    axis, step, overlap = _choose_bands(space, reach, cells)
    size, dim, whole = space[axis], axis + 2, None
    if step >= size:
        return stage(lambda features: features)
    for start in range(0, size, step):
        low, high = max(0, start - overlap), min(size, start + step + overlap)
        band = stage(partial(_part, dim=dim, low=low, high=high, of=size))
        if whole is None:
            whole = _empty_like(band, space)
        length = min(step, size - start)
        whole.narrow(dim, start, length).copy_(band.narrow(dim, start - low, length))
    assert whole is not None
    return whole


def _choose_bands(
    space: Sequence[int], reach: Sequence[int], cells: Sequence[int]
) -> tuple[int, int, int]:
    """Return the axis to cut, the length of a band, and the length of its overlap.

    The first axis that is long enough is chosen, since bands along it need no copying.
    """
    count = math.ceil(math.prod(space) / _BAND_VALUES)
    choices = []
    for axis, (size, seen, cell) in enumerate(zip(space, reach, cells, strict=False)):
        overlap = math.ceil(seen / cell) * cell
        step = math.ceil(max(size / count, _OVERLAPS_IN_A_BAND * overlap) / cell) * cell
        choices.append((axis, step, overlap))
    return min(choices, key=lambda each: max(each[1] / space[each[0]], 1.5 / count))


def _empty_like(band: Tensor, space: Sequence[int]) -> Tensor:
    """Allocate with NumPy, which asks for huge pages.

    Faulting in small pages would take a tenth of the time.
    """
    count, channels = band.shape[:2]
    size = count * channels * math.prod(space) * band.element_size()
    flat = torch.from_numpy(np.empty(size, np.uint8)).view(band.dtype)
    if len(space) == 2:  # channels last, like the network
        return flat.view(count, *space, channels).movedim(-1, 1)
    return flat.view(count, channels, *space)


def _part(features: Tensor, *, dim: int, low: int, high: int, of: int) -> Tensor:
    size = features.shape[dim]
    return features.narrow(dim, low * size // of, (high - low) * size // of)
