"""Keeping missing data from a network with classes, which would take its edge for a structure."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_LEAST_MUTE = 4  # samples; fewer zeros at the end of a trace are chance
_ALONG_TIME = 4  # how much sooner data changes along time than sideways


class Zeros(NamedTuple):
    """Which zeros stand for missing data."""

    blank_traces: bool = False
    mutes: bool = False
    """Those with which a trace begins or ends."""


class Gaps(NamedTuple):
    """Masks of shape (N, 1, *space)."""

    absent: Tensor
    """What is not finite, and the blank traces. They get no class."""
    muted: Tensor


def find_gaps(inputs: Tensor, time: int, zeros: Zeros) -> Gaps | None:
    length = min(_LEAST_MUTE, inputs.shape[time])
    ends = inputs.narrow(time, 0, length), inputs.narrow(time, -length, length)
    begins, closes = (~end.any(1, keepdim=True).any(time, keepdim=True) for end in ends)
    if inputs.sum().isfinite() and not (any(zeros) and (begins | closes).any()):
        return None
    absent = ~inputs.isfinite().all(1, keepdim=True)
    is_live = inputs.any(1, keepdim=True) & ~absent
    passed = is_live.cumsum(time)
    total = passed.narrow(time, -1, 1)
    muted = (begins & (passed == 0)) | (closes & (passed == total) & ~is_live)
    gaps = Gaps(absent | ((total == 0) & zeros.blank_traces), muted & (total > 0) & zeros.mutes)
    return gaps if gaps.absent.any() or gaps.muted.any() else None


def may_have_gaps(inputs: Tensor, time: int, zeros: Zeros) -> bool:
    """Whether `find_gaps` could find any in some patch of these."""
    length = min(_LEAST_MUTE, inputs.shape[time])
    is_live = inputs.any(1).unfold(time, length, 1).any(-1)
    return not inputs.isfinite().all() or (any(zeros) and not is_live.all())


def bridged(inputs: Tensor, missing: Tensor, time: int) -> Tensor:
    """Fill gaps with straight lines between their sides. The shortest line counts most."""
    values = inputs.masked_fill(missing, 0)
    axes = range(2 - inputs.ndim, 0)
    for _ in axes:  # a corner has no data in line with it until its sides are filled
        if not missing.any():
            break
        total, weights = torch.zeros_like(values), values.new_zeros(missing.shape)
        for axis in axes:
            line, span = _lines_along(values, missing, axis)
            weight = (span * (_ALONG_TIME if axis == time else 1)) ** -2.0
            total, weights = total + line * weight, weights + weight
        values = torch.where(missing & (weights > 0), total / weights, values)
        missing = missing & (weights == 0)
    return values


def within_data(
    logits: Callable[[Tensor], Tensor], inputs: Tensor, absent: Tensor, pinned: int | None
) -> Tensor:
    """Run each sample without its empty margins. The axis `pinned` keeps its beginning."""
    rows = []
    for sample, is_absent in zip(inputs.split(1), absent.split(1), strict=True):
        margins = []
        for axis in range(-1, 1 - inputs.ndim, -1):
            size = inputs.shape[axis]
            live = (~is_absent).movedim(axis, 0).flatten(1).any(1).nonzero().flatten().tolist()
            start, last = (live[0], live[-1]) if live else (0, size - 1)
            start = 0 if axis == pinned else start
            sample = sample.narrow(axis, start, last + 1 - start)
            margins += [start, size - 1 - last]
        rows.append(torch.nn.functional.pad(logits(sample), margins))
    return torch.cat(rows)


def _lines_along(values: Tensor, missing: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Return each sample's value on the line between its live neighbours, and that line's span."""
    size = values.shape[axis]
    place = torch.arange(size, device=values.device).view(-1, *[1] * (-1 - axis))
    before = place.where(~missing, -1).cummax(axis).values
    after = place.where(~missing, size).flip(axis).cummin(axis).values.flip(axis)
    is_hopeless = (before < 0) & (after == size)
    before, after = before.where(before >= 0, after), after.where(after < size, before)
    ends = [values.gather(axis, e.clamp(0, size - 1).expand_as(values)) for e in (before, after)]
    share = ((place - before) / (after - before).clamp(min=1)).to(values.dtype)
    span = ((place - before).abs() + (after - place).abs()).clamp(min=1).to(values.dtype)
    return torch.lerp(ends[0], ends[1], share), span.masked_fill(is_hopeless, torch.inf)
