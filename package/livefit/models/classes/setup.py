"""What a model of classes, or with positions, learns from the data before its first step."""

from typing import Any

import numpy as np
import torch

from livefit.errors import DataError
from livefit.hooks import Source
from livefit.models.classes import measuring
from livefit.models.task import Notes, Pairs, Supervised, readable, sample_pairs
from livefit.tasks.classes import NO_LABEL
from livefit.tasks.surveys import all_answers, survey_numbers

_OF_EACH_SURVEY, _MOST_SURVEYS = 8, 64
_DIFFERENT_AMPLITUDES = 2
_FEW_LABELLED = 0.5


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
        zeros = measuring.missing_zeros(samples, model.time.axis or -1)
        model.sight.set(*model.trainer.strategy.broadcast((measuring.usual_size(samples), zeros)))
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


def labelled_samples(model: Supervised, pairs: Pairs) -> list[measuring.Labelled]:
    """There are none unless each place of an input of amplitudes has a class."""
    inputs, target = pairs[0]
    is_amplitudes = inputs.is_floating_point() or inputs.dtype == torch.uint8
    space = inputs.shape[1:]
    if not (is_amplitudes and 1 <= len(space) <= 3 and target.shape in (space, (1, *space))):
        return []
    return [measuring.Labelled(x, model.task.labels(y).view(x.shape[1:])) for x, y in pairs]


def choose_scaling(dataset: Any, samples: list[measuring.Labelled]) -> tuple[str, str]:
    """Return what "auto" stands for, and why."""
    spreads = _spreads(dataset)
    if len(spreads) > 1 and max(spreads) > _DIFFERENT_AMPLITUDES * min(spreads):
        span = f"from {min(spreads):.3g} to {max(spreads):.3g}"
        return "sample", f"the joined surveys have amplitudes {span}"
    if not samples or measuring.needs_amplitudes(samples):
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
