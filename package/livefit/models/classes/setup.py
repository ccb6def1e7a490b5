"""What a model of classes, or with positions, learns from the data before its first step."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livefit.errors import DataError
from livefit.hooks import Source
from livefit.models.networks.gaps import Zeros, find_gaps
from livefit.models.task import Notes, Pairs, Supervised, readable, sample_pairs
from livefit.tasks.classes import NO_LABEL
from livefit.tasks.surveys import all_answers, survey_numbers

_OF_EACH_SURVEY, _MOST_SURVEYS = 8, 64
_DIFFERENT_AMPLITUDES = 2
_FEW_LABELLED = 0.5
_BINS, _MOST_VALUES, _MOST_CHANNELS = 16, 2**17, 8
_MUCH_INFORMATION = 0.2  # as a share of all that there is to know about the class
_SOME, _MANY = 0.002, 0.2  # shares of the labelled samples


class Labelled(NamedTuple):
    inputs: Tensor
    """(C, *space)"""
    labels: Tensor
    """(*space), with `NO_LABEL` where there is none."""


def set_up_classes(model: Supervised, train: Source | None, scaling: str | None) -> Notes:
    """Every rank calls this."""
    if train is None or train.samples is None:
        return {}
    dataset = readable(train.samples)
    first = dataset[0]
    if not (isinstance(first, tuple | list) and len(first) == 2):
        return {}  # a collate_fn makes the pairs
    pairs, task, remarks = sample_pairs(dataset), model.task, {}
    labelled = [bool((task.labels(target) != NO_LABEL).any()) for _, target in pairs]
    share = sum(labelled) / len(pairs)
    if share < _FEW_LABELLED:
        remarks["labels"] = (
            f"Only {share:.0%} of the training samples have a label. A PairedDataset that is "
            "given ignore= draws its patches where the labels are."
        )
    if task.options.class_weights == "balanced":
        task.balance([target for _, target in pairs])
    set_up_time(model, dataset)
    if samples := labelled_samples(model, pairs):
        zeros = missing_zeros(samples, model.time.axis or -1)
        model.sight.set(*model.trainer.strategy.broadcast((usual_size(samples), zeros)))
    if model.input_scaling.is_settled:
        remarks["scaling"] = "The model keeps the scaling of its inputs that it came with."
    elif scaling:
        remarks["scaling"] = fit_inputs(model, dataset, pairs, scaling)
    times = {*map(tuple, all_answers(dataset, "times"))}
    if model._has_position and len(times) > 1:
        remarks["times"] = (
            f"The joined surveys have the start times and intervals {sorted(times)}, but "
            "position=True counts samples from the first. Crop or resample them to one time axis."
        )
    if model.trainer.world_size > 1:  # ranks with their own files have seen different samples
        for each in (task.weights, *model.input_scaling.buffers()):
            torch.distributed.broadcast(each, 0)
    return {"remarks": remarks}


def labelled_samples(model: Supervised, pairs: Pairs) -> list[Labelled]:
    """There are none unless each place of an input of amplitudes has a class."""
    inputs, target = pairs[0]
    is_amplitudes = inputs.is_floating_point() or inputs.dtype == torch.uint8
    space = inputs.shape[1:]
    if not (is_amplitudes and 1 <= len(space) <= 3 and target.shape in (space, (1, *space))):
        return []
    return [Labelled(x, model.task.labels(y).view(x.shape[1:])) for x, y in pairs]


def choose_scaling(dataset: Any, samples: list[Labelled]) -> tuple[str, str]:
    """Return what "auto" stands for, and why."""
    spreads = _spreads(dataset)
    if len(spreads) > 1 and max(spreads) > _DIFFERENT_AMPLITUDES * min(spreads):
        span = f"from {min(spreads):.3g} to {max(spreads):.3g}"
        return "sample", f"the joined surveys have amplitudes {span}"
    if not samples or needs_amplitudes(samples):
        return "standard", "the classes depend on the size of the values"
    return "sample", "gain and offset say little about the classes"


def fit_inputs(model: Supervised, dataset: Any, pairs: Pairs, kind: str) -> str:
    """Return a remark on the scaling, if it is chosen here."""
    remark = ""
    if kind == "auto":
        samples = labelled_samples(model, pairs)
        kind, why = choose_scaling(dataset, samples)
        effect = "each patch by its own values" if kind == "sample" else "all inputs alike"
        remark = f"The model scales {effect}, since {why}." if samples or kind == "sample" else ""
    model.input_scaling.fit([inputs for inputs, _ in pairs], centre=kind != "rms")
    model.input_scaling.each_sample.fill_(kind == "sample")
    return remark


def set_up_time(model: Supervised, dataset: Any) -> None:
    """A trained model keeps its measure of position, which its weights depend on."""
    described = all_answers(dataset, "axes")
    short = [each for each in described if not each.get("whole_traces", True)]
    if model._has_position and short:
        raise DataError(
            f"position=True needs patches that span whole traces, but these are {short[0]['patch']}"
            ". Pass None as the patch's size along time, as in patch=(32, None)."
        )
    if model._has_position and bool(model.time.is_fitted):
        return
    names = described[0]["names"] if described else ["time"]
    axis = names.index("time") - len(names) if "time" in names else None
    if axis is None and model._has_position:
        raise DataError(
            "position=True needs a time axis, and the dataset was given time_axis=None."
        )
    shape = torch.as_tensor(dataset[0][0]).shape
    model.time.fit(axis, shape[axis or -1] if shape else 1)
    model.time.times.copy_(torch.tensor(next(iter(all_answers(dataset, "times")), (0, 0))))


def _spreads(dataset: Any) -> list[float]:
    if (numbers := survey_numbers(dataset)) is None:
        return []
    surveys, counts = np.unique(numbers, return_counts=True)
    spreads = []
    for survey in surveys[:_MOST_SURVEYS] if counts.max() > 1 else ():
        indices = np.flatnonzero(numbers == survey)
        chosen = indices[np.linspace(0, len(indices) - 1, _OF_EACH_SURVEY).astype(int)].tolist()
        values = torch.cat([torch.as_tensor(dataset[n][0]).flatten().double() for n in chosen])
        spreads.append(float(values.std()))
    return [each for each in spreads if each > 0]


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
