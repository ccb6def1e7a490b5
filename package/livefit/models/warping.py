"""Bending the layers of a training batch, so that a network follows reflectors, not just depth."""

import math

import torch
from torch import Tensor

# As a share of the trace, in samples for each trace, in samples, and as a factor.
_SHIFT, _DIP, _FOLD, _TALLER = 0.04, 0.3, 4, 1.15
_MOST_TRACES = 32  # wider patches dip less, so that their edges move no further


def warped(inputs: Tensor, target: Tensor, time_axis: int) -> tuple[Tensor, Tensor]:
    """Move each trace's samples by whole steps. What comes in from outside has no label."""
    inputs, ndim = inputs.movedim(time_axis, -1), inputs.ndim
    target = (target[:, None] if target.ndim < ndim else target).movedim(time_axis, -1)
    length = inputs.shape[-1]

    def draw() -> Tensor:
        return 2 * torch.rand(len(inputs), *[1] * (ndim - 1), device=inputs.device) - 1

    def centred(axis: int) -> Tensor:
        size = inputs.shape[axis]
        return (torch.arange(size, device=inputs.device) - size / 2).view(
            -1, *[1] * (ndim - 1 - axis)
        )

    pivot = draw() * length / 2
    places = (
        (centred(ndim - 1) - pivot) * _TALLER ** draw() + pivot + length * (0.5 + _SHIFT * draw())
    )
    for axis in range(2, ndim - 1):
        across, dip = centred(axis), _DIP * min(1, _MOST_TRACES / inputs.shape[axis])
        wave = torch.sin(across / (10 + 6 * draw()) + math.pi * draw())
        places = places + dip * draw() * across + _FOLD * draw() * wave
    inside = (rows := places.round().long()).clamp(0, length - 1)
    moved = [each.gather(-1, inside.expand_as(each)) for each in (inputs, target)]
    labels = moved[1].float().where(rows == inside, torch.nan)
    return moved[0].movedim(-1, time_axis), labels.movedim(-1, time_axis)
