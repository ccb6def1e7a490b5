"""Telling from samples whether the targets of a model without classes are labels or values."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from livefit.errors import DataError
from livefit.models.compat import shallow_copy
from livefit.models.modes import evaluating
from livefit.models.task import Finding, Pairs, Supervised
from livefit.models.values.label_checks import LabelChecks, in_words
from livefit.models.values.targets import centre_cropped, is_torchs
from livefit.tasks.classes import NO_LABEL

_DISTINCT_KEPT = 256
_FEW_CLASSES = 32


def find_kind(model: Supervised, pairs: Pairs, *, refuses: bool) -> Finding:
    """Return the model's `target_kind` if it is set, or else infer the kind from the targets.

    Labels are small whole numbers, or whatever the loss passes to one of torch's classification
    losses. With `refuses`, labels that the loss cannot take raise an error.
    """
    values, (inputs, target) = _distinct_targets(pairs), pairs[0]
    if not len(values) or model.target_kind == "values":
        return model.target_kind or "values", in_words(values)
    are_classes = bool((~values.frac().bool() & ((values >= -1) | (values == NO_LABEL))).all())
    # Under a distance loss such as the squared error, 255 is a brightness and not a label.
    highest = _FEW_CLASSES - 1 if model._is_distance else 255
    are_few = len(values) <= _FEW_CLASSES and bool(values[-1] <= highest)
    are_labels = model.target_kind == "labels" or (are_classes and are_few)
    if model._is_distance:
        return "labels" if are_labels else "values", in_words(values)

    checks, trial = LabelChecks(refuses=refuses), _batch_containing(values, target).to(model.device)
    prediction = None
    try:
        with evaluating(model):
            dtype = model.dtype if inputs.is_floating_point() else inputs.dtype
            prediction = centre_cropped(
                model(inputs[None].to(model.device, dtype, copy=True)), trial
            )
        are_labels |= are_classes and prediction.shape[1:] != target.shape
        may_be_soft = values[0] >= 0 and values[-1] <= 1
        if are_labels or may_be_soft or is_torchs(model.loss_fn):
            copy = shallow_copy(model)  # its loss may keep a state, and gets the target unscaled
            copy.loss_fn, copy.target_kind = deepcopy(model.loss_fn), "labels"
            with torch.no_grad(), checks:
                copy.loss(prediction.expand(len(trial), *prediction.shape[1:]), trial)
    except Exception as error:  # of the user's network or loss; training reports it on a real batch
        is_bad_label = isinstance(error, DataError) and prediction is not None
        if is_bad_label and refuses:
            raise
        are_labels |= is_bad_label
    if checks.labels is not None:
        are_labels |= checks.labels.flatten().double().equal(trial.flatten().double())
    return "labels" if are_labels else "values", in_words(values)


def _distinct_targets(pairs: Pairs) -> Tensor:
    """Return the distinct finite values, sorted. Of very many, keep the lowest and the highest."""
    found = np.empty(0)
    for _, target in pairs:
        values = target.detach().double().cpu().numpy().ravel()
        values = values[np.isfinite(values)]
        if len(found) == _DISTINCT_KEPT:  # sorting them all would take a second
            values = values[(values < found[0]) | (values > found[-1])]
        found = np.union1d(found, values)
        found = np.delete(found, slice(_DISTINCT_KEPT // 2, -_DISTINCT_KEPT // 2))
    return torch.from_numpy(found)


def _batch_containing(values: Tensor, like: Tensor) -> Tensor:
    """Build the smallest batch of targets shaped as `like` that contains each of the values."""
    rows = -(-len(values) // like.numel())
    places = torch.arange(rows * like.numel()) % len(values)
    return values[places].to(like.dtype).view(rows, *like.shape)
