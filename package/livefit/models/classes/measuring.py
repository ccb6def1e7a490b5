"""What a sample of labelled data says about the task."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livefit.models.networks.gaps import Zeros, find_gaps
from livefit.tasks.classes import NO_LABEL

_BINS, _MOST_VALUES, _MOST_CHANNELS = 16, 2**17, 8
_MUCH_INFORMATION = 0.2  # as a share of all that there is to know about the class
_SOME, _MANY = 0.002, 0.2  # shares of the labelled samples


class Labelled(NamedTuple):
    inputs: Tensor
    """(C, *space)"""
    labels: Tensor
    """(*space), with `NO_LABEL` where there is none."""


def usual_size(samples: Sequence[Labelled]) -> tuple[int, ...]:
    return tuple(torch.tensor([each.labels.shape for each in samples]).median(0).values.tolist())


def class_shares(samples: Sequence[Labelled], classes: int) -> NDArray[np.float64]:
    """Return, for each class that occurs, the share of the samples that hold it."""
    present = [each.labels[each.labels != NO_LABEL].bincount(minlength=classes) for each in samples]
    shares = (torch.stack(present) > 0).double().mean(0).numpy()
    return shares[shares > 0]


def thickness(samples: Sequence[Labelled], classes: int) -> float:
    """Return the width of the thinnest class in samples, from its volume and its surface."""
    volumes, surfaces = torch.zeros(2, classes)
    for _, labels in samples:
        volumes += labels[labels != NO_LABEL].bincount(minlength=classes)
        for axis, size in enumerate(labels.shape):
            one, other = labels.narrow(axis, 0, size - 1), labels.narrow(axis, 1, size - 1)
            differ = (one != other) & (one != NO_LABEL) & (other != NO_LABEL)
            surfaces += torch.cat([one[differ], other[differ]]).bincount(minlength=classes)
    return float((2 * volumes / surfaces).nan_to_num(math.inf, math.inf).min())


def needs_amplitudes(samples: Sequence[Labelled]) -> bool:
    """Whether values or their contrast tell much less of the class once each sample is scaled."""
    stride = math.ceil(sum(int((e.labels != NO_LABEL).sum()) for e in samples) / _MOST_VALUES) | 1
    classes, raw, own = [], [], []
    for inputs, labels in samples:
        chosen = (labels != NO_LABEL).flatten().nonzero()[::stride, 0]
        values = inputs[:_MOST_CHANNELS].double().nan_to_num().flatten(1)
        mean, spread = values.mean(1, keepdim=True), values.std(1, correction=0, keepdim=True)
        contrast = (values[:, chosen] - values[:, chosen - 1]).abs()
        classes.append(labels.flatten()[chosen])
        raw.append(torch.cat([values[:, chosen], contrast]))
        own.append(torch.cat([values[:, chosen] - mean, contrast]) / spread.repeat(2, 1))
    numbers = torch.cat(classes).numpy()
    if len(np.unique(numbers)) < 2:
        return False
    lost = (
        _uncertainty(numbers, scaled.nan_to_num().numpy()) - _uncertainty(numbers, given.numpy())
        for given, scaled in zip(torch.cat(raw, 1), torch.cat(own, 1), strict=True)
    )
    return max(lost) > _MUCH_INFORMATION * _entropy(numbers)


def missing_zeros(samples: Sequence[Labelled], time: int) -> Zeros:
    """Zeros are data if the labels give them a class, and in an image they are only black."""
    labelled, blank, muted = 1, 0, 0
    for inputs, labels in samples:
        known = labels != NO_LABEL
        labelled += int(known.sum())
        if gaps := find_gaps(inputs[None].float(), time, Zeros(blank_traces=True, mutes=True)):
            blank += int((gaps.absent & known).sum())
            muted += int((gaps.muted & known).sum())
    is_signed = any(bool((each.inputs < 0).any()) for each in samples)
    is_background = blank > _SOME * labelled and (not is_signed or muted > _MANY * labelled)
    return Zeros(blank_traces=not is_background, mutes=is_signed and muted < _SOME * labelled)


def _uncertainty(classes: NDArray[np.int64], values: NDArray[np.float64]) -> float:
    """Return the entropy of the class that is left once the value is roughly known."""
    low, high = np.quantile(values, (0.005, 0.995))
    even = np.linspace(low, high, _BINS)
    bins = np.sort([*even, *np.quantile(values, np.linspace(0, 1, _BINS))]).searchsorted(values)
    return _entropy(classes * (2 * _BINS + 1) + bins) - _entropy(bins)


def _entropy(numbers: NDArray[np.int64]) -> float:
    shares = np.bincount(numbers) / len(numbers)
    return float(-(shares[shares > 0] * np.log(shares[shares > 0])).sum())
