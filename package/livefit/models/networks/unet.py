"""The U-Net's layers."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from livefit.models.networks.config import UNetConfig


class UNetNetwork(nn.Module):
    def __init__(self, config: UNetConfig, inputs: int) -> None:
        super().__init__()
        self.config = config
        widths = config.widths
        self.encoders = nn.ModuleList(
            _block(narrow, wide, config) for narrow, wide in pairwise([inputs, *widths])
        )
        self.pool = layer_class("MaxPool", config)(config.stride)
        self.ups = nn.ModuleList(_up(wide, narrow, config) for narrow, wide in pairwise(widths))
        self.decoders = nn.ModuleList(_block(2 * width, width, config) for width in widths[:-1])
        self.head = layer_class("Conv", config)(widths[0], config.out_channels, 1, bias=config.bias)
        with torch.no_grad():
            _pair_filters(next(self.encoders.parameters()))

    def forward(self, inputs: Tensor) -> Tensor:
        features, skips = padded_to(inputs, self.config.alignment), []
        for level in range(len(self.encoders)):
            features = self.encode(level, features)
            skips.append(features)
        for level in reversed(range(self.config.depth)):
            features = self.decode(level, skips[level], features)
        return cropped_to(self.head(features), inputs)

    def encode(self, level: int, above: Tensor) -> Tensor:
        return self.encoders[level](self.pool(above) if level else above)

    def decode(self, level: int, skip: Tensor, below: Tensor) -> Tensor:
        return self.decoders[level](torch.cat([skip, self.ups[level](below)], 1))


def cropped_to(outputs: Tensor, model: Tensor) -> Tensor:
    for axis in range(2, model.ndim):
        outputs = outputs.narrow(axis, 0, model.shape[axis])
    return outputs


def padded_to(inputs: Tensor, cells: Sequence[int]) -> Tensor:
    padding: list[int] = []
    for size, cell in zip(inputs.shape[2:], cells, strict=True):
        padding = [0, (size + cell - 1) // cell * cell - size, *padding]
    return nn.functional.pad(inputs, padding)


def layer_class(kind: str, config: UNetConfig) -> type[nn.Module]:
    return getattr(nn, f"{kind}{config.dims}d")


def norm_layer(kind: str, channels: int, config: UNetConfig) -> nn.Module:
    if kind == "group":
        return nn.GroupNorm(math.gcd(8, channels), channels)
    return layer_class(f"{kind.title()}Norm", config)(channels, affine=True)


def _block(inputs: int, outputs: int, config: UNetConfig) -> nn.Sequential:
    centre = tuple(size // 2 for size in config.kernel)
    bias = config.bias and config.norm is None
    block, convolution = nn.Sequential(), layer_class("Conv", config)
    for channels in (inputs, outputs):
        conv = convolution(channels, outputs, config.kernel, padding=centre, bias=bias)
        if channels > 1:
            with torch.no_grad():
                _start_near_identity(conv.get_parameter("weight"), centre)
        block.append(conv)
        if config.norm:
            block.append(norm_layer(config.norm, outputs, config))
        block.append(nn.ReLU(inplace=True))
    return block


def _up(inputs: int, outputs: int, config: UNetConfig) -> nn.Module:
    if not config.bilinear:
        enlarging = layer_class("ConvTranspose", config)
        return enlarging(inputs, outputs, config.stride, config.stride, bias=config.bias)
    mode = ("linear", "bilinear", "trilinear")[config.dims - 1]
    return nn.Sequential(
        layer_class("Conv", config)(inputs, outputs, 1, bias=config.bias),
        nn.Upsample(scale_factor=config.stride, mode=mode),
    )


def _start_near_identity(weight: Tensor, centre: tuple[int, ...]) -> None:
    """Initialise a convolution near the identity.

    Without a norm, torch's default weights shrink the signal at each layer and learn slowly.
    """
    diagonal = torch.arange(min(weight.shape[:2]))
    weight *= 0.5
    middles: tuple[Tensor | int, ...] = (diagonal, diagonal, *centre)
    weight[middles] += 1


def _pair_filters(weight: Tensor) -> None:
    """Pair each first-layer filter with its negative, so the ReLU keeps both signs."""
    half = len(weight) // 2
    weight[half : 2 * half] = -weight[:half]
