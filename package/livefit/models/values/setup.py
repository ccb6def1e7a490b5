"""Deciding whether targets are labels or values, and their scaling, before the first step."""

from contextlib import suppress
from copy import deepcopy
from itertools import islice
from typing import Any, Literal

import numpy as np
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import IterableDataset, default_collate, default_convert

from livefit.errors import DataError
from livefit.hooks import Source
from livefit.models.compat import shallow_copy
from livefit.models.modes import evaluating
from livefit.models.samples import STREAM_SAMPLES, Pairs, Supervised, sample_pairs
from livefit.models.values.label_checks import LabelChecks, in_words
from livefit.models.values.targets import centre_cropped, is_torchs

BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_LOGIT_SCALES = 1e-2, 1e2
_SCALING_KEPT = (
    "The model keeps the scaling that it came with. To fit it to this data, call "
    "model.fit_scaling(data) before the run."
)
_OLD_SCALING_KEPT = (
    "An earlier livefit began this run, which goes on with the scaling that it began with, "
    "even of labels. Train a new model to leave labels unscaled."
)
TargetKind = Literal["labels", "values"]
Finding = tuple[TargetKind | None, str]
"""The kind that the sampled targets were found to be, and their values in words."""

_DISTINCT_KEPT = 256
_FEW_CLASSES = 32
_UNLABELLED = -100  # torch's default ignore_index


def set_up_target(
    model: Supervised, train: Source | None, validation: list[Source], *, has_own_steps: bool
) -> dict[str, Any]:
    """Decide the target kind and fit the scaling.

    Every rank calls this. Return the `found` kind and the `remarks`, which checkpoints store.
    """
    dataset, collate = train or (validation[0] if len(validation) == 1 else (None, None))
    trainer, remarks = model.trainer, {}
    model._found = (None, "")
    if model._has_scaling and model.config.scaling and train:
        if isinstance(dataset, IterableDataset):
            dataset = list(islice(dataset, STREAM_SAMPLES))
        if model.input_scaling.is_settled or model.target_scaling.is_settled:
            remarks["scaling"] = _SCALING_KEPT
        elif dataset is not None:
            model.fit_scaling(dataset)
        if trainer.world_size > 1:  # ranks with their own files have fitted different scalings
            for each in (*model.input_scaling.buffers(), *model.target_scaling.buffers()):
                torch.distributed.broadcast(each, 0)
    if model._found[0] != "values":  # labels that fit_scaling has found are still to be checked
        found = _inspect_targets(model, Source(dataset, collate), has_own_steps)
        model._found = model._found if model._found[0] else found
    model._found = trainer.strategy.broadcast(model._found)
    if model._has_labels:
        _check_scale_suits_logits(model)
        for source in validation if train else ():
            _inspect_targets(model, source, has_own_steps)
    return {"found": model._found, "remarks": {"target": _remark(model), **remarks}}


def take_as_before(model: Supervised, stored: dict[str, Any]) -> dict[str, Any]:
    """Restore what `set_up_target` decided when the run began. Older runs stored nothing."""
    if not stored:
        is_scaled = model._has_scaling and model.target_scaling.is_settled
        remarks = {"scaling": _OLD_SCALING_KEPT} if is_scaled and not model._is_distance else {}
        stored = {"found": (None, ""), "remarks": remarks, "unchecked": is_scaled}
    model._found, model._refuses_bad_labels = stored["found"], not stored.get("unchecked")
    return stored


def _inspect_targets(model: Supervised, source: Source, has_own_steps: bool) -> Finding:
    """Infer the target kind from samples.

    Read none if the kind does not matter, or if the data is a stream that would lose them.
    """
    pairs, dataset = None, source.samples
    if not isinstance(dataset, IterableDataset) and (model._has_scaling or not model._is_distance):
        with suppress(Exception):  # a collate_fn may make the pairs, or training says what is wrong
            pairs = sample_pairs(dataset)
    if not pairs:
        return None, ""
    # Refuse a bad label only if no user code could fix it before it reaches the loss.
    module = getattr(model.trainer, "datamodule", None)
    may_be_fixed = has_own_steps or any(is_overridden(name, module) for name in BATCH_HOOKS)
    is_default = source.collate_fn in (default_collate, default_convert)
    return find_kind(model, pairs, refuses=is_default and not may_be_fixed)


def _check_scale_suits_logits(model: Supervised) -> None:
    if model._has_scaling and not model._is_distance:
        scale = model.target_scaling.scale
        if not scale.equal(scale.clamp(*_LOGIT_SCALES)):
            raise DataError(
                f"This UNet was trained for values of about {float(scale.mean()):.3g}, and these "
                "targets are labels. Call model.fit_scaling(data) first, or set "
                "model.target_kind = 'values' if they are not."
            )


def _remark(model: Supervised) -> str:
    kind, other = ("labels", "values") if model._has_labels else ("values", "labels")
    is_scaled = model._has_scaling and model.config.scaling and kind == "values"
    effect = "is scaled for the loss" if is_scaled else "reaches the loss unscaled"
    if model.target_kind:
        return f"The target is taken as {kind}, as target_kind says, and {effect}."
    if model._is_distance and kind == "values" and model._found[1].startswith("values from"):
        return f"The target is taken as values, and {effect}."
    holds = f" holds {model._found[1]}. It" if model._found[1] else ""
    advice = f"If it is {other}, give the model target_kind={other!r}."
    if model._has_labels and model._found[1] == "0 and 255":
        advice = "If 255 means 1 and your loss does not divide by it, convert it with `mask > 0`."
    return f"The target{holds} is taken as {kind}, and {effect}. {advice}"


def find_kind(model: Supervised, pairs: Pairs, *, refuses: bool) -> Finding:
    """Return the model's `target_kind` if it is set, or else infer the kind from the targets.

    Labels are small whole numbers, or whatever the loss passes to one of torch's classification
    losses. With `refuses`, labels that the loss cannot take raise an error.
    """
    values, (inputs, target) = _distinct_targets(pairs), pairs[0]
    if not len(values) or model.target_kind == "values":
        return model.target_kind or "values", in_words(values)
    are_labels = model.target_kind == "labels" or _are_few_classes(values, model._is_distance)
    if not model._is_distance and (prediction := _predicted(model, inputs, target)) is not None:
        are_labels |= prediction.shape[1:] != target.shape and _are_class_numbers(values)
        may_be_soft = values[0] >= 0 and values[-1] <= 1
        if are_labels or may_be_soft or is_torchs(model.loss_fn):
            trial = _batch_containing(values, target).to(prediction.device)
            are_labels |= _reaches_a_label_loss(model, prediction, trial, refuses=refuses)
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


def _are_class_numbers(values: Tensor) -> bool:
    return bool((~values.frac().bool() & ((values >= -1) | (values == _UNLABELLED))).all())


def _are_few_classes(values: Tensor, is_distance: bool) -> bool:
    """Whether the values look like a few classes.

    Under a distance loss such as the squared error, 255 is a brightness and not a label.
    """
    highest = _FEW_CLASSES - 1 if is_distance else 255
    are_few = len(values) <= _FEW_CLASSES
    return are_few and _are_class_numbers(values) and bool(values[-1] <= highest)


def _predicted(model: Supervised, inputs: Tensor, target: Tensor) -> Tensor | None:
    """Predict one sample, or return None if the model fails on it. Training reports the error."""
    with suppress(Exception), evaluating(model):
        dtype: Any = model.dtype if inputs.is_floating_point() else inputs.dtype
        return centre_cropped(model(inputs[None].to(model.device, dtype, copy=True)), target[None])
    return None


def _reaches_a_label_loss(
    model: Supervised, prediction: Tensor, target: Tensor, *, refuses: bool
) -> bool:
    checks = LabelChecks(refuses=refuses)
    try:
        trial = shallow_copy(model)  # its loss may keep a state, and gets the target unscaled
        trial.loss_fn, trial.target_kind = deepcopy(model.loss_fn), "labels"
        with torch.no_grad(), checks:
            trial.loss(prediction.expand(len(target), *prediction.shape[1:]), target)
    except DataError:
        if refuses:
            raise
        return True
    except Exception:  # training reports it, on a real batch
        pass
    labels = checks.labels
    return labels is not None and labels.flatten().double().equal(target.flatten().double())


def _batch_containing(values: Tensor, like: Tensor) -> Tensor:
    """Build the smallest batch of targets shaped as `like` that contains each of the values."""
    rows = -(-len(values) // like.numel())
    places = torch.arange(rows * like.numel()) % len(values)
    return values[places].to(like.dtype).view(rows, *like.shape)
