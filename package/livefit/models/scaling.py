"""Amplitude scaling that is stored with a model's weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_FAR_FROM_ZERO = 3  # standard deviations; an envelope's mean lies at 1.9 or less
_CONSTANT = 1e6  # from here on, the deviation is only rounding


class Scaling(nn.Module):
    """Per-channel `(x - offset) / scale`. It has no epsilon: real peaks run from 1e-9 to 1e6."""

    scale: Tensor
    offset: Tensor

    def __init__(self, channels: int, dims: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(channels, *[1] * dims))
        self.register_buffer("offset", torch.zeros(channels, *[1] * dims))

    @property
    def is_settled(self) -> bool:
        """Whether the scaling was fitted or used in training, so that the weights depend on it."""
        return bool(((self.scale != 1) | (self.offset != 0) | self.offset.signbit()).any())

    def settle(self) -> None:
        """Mark the scaling as fitted, by turning offsets of 0 into -0.0.

        A fitted scale may be exactly 1, and this mark survives in any state_dict.
        """
        self.offset.masked_fill_(self.offset == 0, -0.0)

    def fit(self, samples: Sequence[Tensor], *, centre: bool | None) -> None:
        """Bring `samples`, each of shape (C, *space), to a root mean square of 1.

        If `centre` is None, a channel is centred if it lies far from zero, as impedance does, since
        its variation would be lost beside its mean. With no samples, the scaling is the identity.
        """
        count, total, squares = torch.zeros(3, len(self.scale), dtype=torch.float64)
        for sample in samples:
            values = sample.double().reshape(len(self.scale), -1)
            finite = values.isfinite()
            count += finite.sum(1)
            total += values.where(finite, 0).sum(1)
            squares += values.where(finite, 0).square().sum(1)
        mean = total / count
        distance = mean.abs() / (squares / count - mean.square()).sqrt()
        is_far = (distance > _FAR_FROM_ZERO) & (distance < _CONSTANT)
        offset = mean.where(is_far if centre is None else torch.tensor(centre), 0)
        scale = (squares / count - offset.square()).sqrt()
        self.offset.copy_(offset.nan_to_num().view_as(self.offset))
        self.scale.copy_(scale.where(scale > 0, 1).view_as(self.scale))
        self.settle()

    def forward(self, raw: Tensor) -> Tensor:
        return (raw.to(self.scale.dtype) - self.offset) / self.scale

    def undo(self, scaled: Tensor) -> Tensor:
        return scaled.to(self.scale.dtype) * self.scale + self.offset
