"""The U-Net's layers for classes, which need a wide view more than they need fine detail."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from livefit.models.networks.config import UNetConfig
from livefit.models.networks.sight import local_mean
from livefit.models.networks.unet import cropped_to, layer_class, norm_layer


class ClassNetwork(nn.Module):
    """It downsamples at once, and only its last layer comes back to the full resolution."""

    def __init__(self, config: UNetConfig, inputs: int) -> None:
        super().__init__()
        self.config, widths, stride = config, config.widths, config.stride
        self.encoders = nn.ModuleList(
            nn.Sequential(_normed(narrow, wide, config, down=True), ResidualBlock(wide, config))
            for narrow, wide in pairwise([inputs, *widths])
        )
        self.whole = nn.Linear(widths[-1], widths[-1])
        up = layer_class("ConvTranspose", config)
        self.ups = nn.ModuleList(
            up(wide, narrow, stride, stride, bias=False) for narrow, wide in pairwise(widths)
        )
        self.decoders = nn.ModuleList(_normed(width, width, config) for width in widths[:-1])
        logits = config.out_channels * math.prod(stride)
        self.head = layer_class("Conv", config)(widths[0], logits, 1)

    def forward(self, inputs: Tensor, window: Sequence[int] = ()) -> Tensor:
        features, skips = inputs, []
        for encoder in self.encoders:
            features = encoder(features)
            skips.append(features)
        # What the whole sample, or a window of its size, looks like: whether it holds any salt.
        cells = self.config.class_cells if window else ()
        around = [math.ceil(size / cell) for size, cell in zip(window, cells, strict=True)]
        space = tuple(range(2, features.ndim))
        whole = local_mean(features, around) if window else features.mean(space, keepdim=True)
        features = features + self.whole(whole.to(features.dtype).movedim(1, -1)).movedim(-1, 1)
        for level in reversed(range(self.config.depth)):
            skip = skips[level]
            features = self.decoders[level](skip + cropped_to(self.ups[level](features), skip))
        logits = self._logits(features)
        is_whole = self.training and logits.shape[2:] == inputs.shape[2:]  # a crop's gradient costs
        return logits if is_whole else cropped_to(logits, inputs)

    def _logits(self, features: Tensor) -> Tensor:
        """Each cell has its own logits for each sample in it, so a thin fault stays thin.

        The head is applied with the classes last, since unfolding it is slow in any other order.
        """
        stride, dims, count = self.config.stride, self.config.dims, self.config.out_channels
        weight, bias = (
            self.head.get_parameter(name).reshape(count, math.prod(stride), -1).transpose(0, 1)
            for name in ("weight", "bias")
        )
        cells = nn.functional.linear(features.movedim(1, -1), weight.flatten(0, 1), bias.flatten())
        order = [axis for n in range(dims) for axis in (1 + n, 1 + dims + n)]
        parts = cells.unflatten(-1, (*stride, count)).permute(0, *order, 1 + 2 * dims)
        sizes = [size * step for size, step in zip(features.shape[2:], stride, strict=True)]
        return parts.reshape(features.shape[0], *sizes, count).movedim(-1, 1)


class ResidualBlock(nn.Module):
    def __init__(self, width: int, config: UNetConfig) -> None:
        super().__init__()
        self.layers = _normed(width, width, config)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


def _normed(inputs: int, outputs: int, config: UNetConfig, *, down: bool = False) -> nn.Sequential:
    stride = config.stride if down else (1,) * config.dims
    kernel = tuple(max(k, 2 * s - 1) for k, s in zip(config.kernel, stride, strict=True))
    padding = tuple(size // 2 for size in kernel)
    conv = layer_class("Conv", config)(inputs, outputs, kernel, stride, padding, bias=False)
    norm = norm_layer(config.norm or "batch", outputs, config)
    return nn.Sequential(conv, norm, nn.ReLU(inplace=True))
