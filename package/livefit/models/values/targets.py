"""Comparing a prediction with a target that is smaller, masked by NaN, or made of labels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from livefit.errors import DataError
from livefit.models.batches import zero_loss
from livefit.tasks.classes import NO_LABEL

Loss = Callable[[Tensor, Tensor], Tensor]

_DISTANCES = (
    *(nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss),
    *(functional.mse_loss, functional.l1_loss, functional.huber_loss, functional.smooth_l1_loss),
)
_CLASS_LOSSES = (functional.cross_entropy, functional.nll_loss)
_LEAST_LABEL: dict[Callable[..., Tensor], int] = {
    functional.binary_cross_entropy: 0,
    functional.binary_cross_entropy_with_logits: 0,
    functional.multilabel_soft_margin_loss: 0,
    functional.soft_margin_loss: -1,
    functional.cross_entropy: 0,  # given a probability for each class
}
_ROUNDING = 1e-3  # of soft labels that were resampled
_NAMED_AT_MOST = 8


def centre_cropped(prediction: Tensor, target: Tensor) -> Tensor:
    """Crop a prediction from padded inputs to the target's size. Leave any other as it is."""
    if prediction.shape == target.shape or prediction.ndim != target.ndim:
        return prediction
    sizes = list(zip(prediction.shape[2:], target.shape[2:], strict=True))
    if any(padded < size or (padded - size) % 2 for padded, size in sizes):
        return prediction
    return prediction[:, :, *(slice((n - size) // 2, (n + size) // 2) for n, size in sizes)]


def _is_cross(loss_fn: Loss | None) -> bool:
    """Whether the loss is torch's cross entropy."""
    return isinstance(loss_fn, nn.CrossEntropyLoss) or loss_fn is functional.cross_entropy


def is_classifier(loss_fn: Loss | None) -> bool:
    """Whether the loss is known to take logits, for which R² means nothing."""
    is_binary = isinstance(loss_fn, nn.BCEWithLogitsLoss)
    return is_binary or loss_fn is functional.binary_cross_entropy_with_logits or _is_cross(loss_fn)


def is_distance(loss_fn: Loss | None) -> bool:
    """Whether the loss is known to compare a prediction with the target in the target's units."""
    return loss_fn is None or loss_fn in _DISTANCES or type(loss_fn) in _DISTANCES


def is_one_hot(batch: Tensor) -> bool:
    """Whether each position has a 1 in at most one of several channels, and 0 in the others."""
    if batch.ndim < 3 or batch.shape[1] < 2:
        return False
    return bool(((batch == 0) | (batch == 1)).all() and batch.sum(1).max() <= 1)


def is_torchs(loss_fn: Loss | None) -> bool:
    return str(getattr(loss_fn, "__module__", "")).startswith("torch.nn.")


def masked_mse(prediction: Tensor, target: Tensor) -> Tensor:
    """Average the squared error where the target is not NaN.

    This never branches on the values, which would force a GPU synchronisation.
    """
    target = target.to(torch.promote_types(prediction.dtype, torch.float32))
    known = ~target.isnan()
    return (prediction - target).where(known, 0).square().sum() / known.sum().clamp(min=1)


def masked_loss(
    loss_fn: Loss, prediction: Tensor, target: Tensor, *, has_labels: bool, is_whole: bool
) -> Tensor:
    """Compute `loss_fn` over the samples whose target is not NaN, as all are if it `is_whole`."""
    if not isinstance(target, Tensor) or not target.is_floating_point():
        return loss_fn(prediction, target)
    known = ~target.isnan()
    is_checked, is_whole = is_whole and not target.is_cpu, is_whole or bool(known.all())
    if not is_whole and not known.any():
        return zero_loss(prediction, loss_fn)
    is_one_channel = target.shape == (*prediction.shape[:1], 1, *prediction.shape[2:])
    if _is_cross(loss_fn) and is_one_channel and target.shape != prediction.shape:
        no_label = getattr(loss_fn, "ignore_index", NO_LABEL)
        labels = target.where(known, no_label)[:, 0]
        if not is_checked and labels.frac().any():
            raise DataError(
                f"The loss takes class numbers, but the target holds {in_words(target)}. Round "
                "it, and resample labels by their nearest neighbour."
            )
        return loss_fn(prediction, labels.long())
    if is_whole or prediction.shape != target.shape:
        return loss_fn(prediction, target)
    if _is_pointwise(loss_fn):
        return loss_fn(prediction[known], target[known])
    # No label matches a logit perfectly, so drop the unlabelled positions.
    if has_labels and target.ndim > 1:
        return loss_fn(*_labelled_places(known, prediction, target))
    # Any other loss may need the image's shape, so fill the gaps with a perfect, constant match.
    match = prediction.detach()
    loss = loss_fn(prediction.where(known, match), target.where(known, match.to(target.dtype)))
    return loss * (known.numel() / known.sum())


def _labelled_places(known: Tensor, *batches: Tensor) -> list[Tensor]:
    """Gather each batch's labelled positions along one axis, keeping its ndim and channels."""
    places = known.all(1)
    if not places.equal(known.any(1)):
        raise DataError(
            "Some places have a label in one channel and NaN in another, which a loss of your own "
            "cannot be given. Mark all channels of a place as NaN, or use one of torch's losses."
        )
    rows = [batch.movedim(1, -1)[places] for batch in batches]
    if known.ndim == 2:
        return rows
    return [each.T.reshape(1, known.shape[1], -1, *[1] * (known.ndim - 3)) for each in rows]


def _is_pointwise(loss_fn: Loss) -> bool:
    weights = loss_fn.buffers() if isinstance(loss_fn, nn.Module) else ()
    return is_torchs(loss_fn) and not _is_cross(loss_fn) and all(w.numel() == 1 for w in weights)


class LabelChecks(TorchFunctionMode):
    """A context in which torch's classification losses refuse labels that are out of range.

    Without it, a binary loss silently trains on 255, and a class loss crashes a GPU.
    """

    def __init__(self, *, refuses: bool = True) -> None:
        super().__init__()
        self._refuses = refuses
        self.labels: Tensor | None = None
        """The labels that a classification loss was last given."""
        self.labelled: float | None = None
        """The fraction of a class loss's labels that it did not ignore."""
        self.saw_logits = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if not torch.compiler.is_compiling() and (func in _CLASS_LOSSES or func in _LEAST_LABEL):
            scores, self.labels = args[:2]
            self.saw_logits |= func is not functional.binary_cross_entropy
            if func in _CLASS_LOSSES and scores.shape != args[1].shape:
                self._check_classes(args[1], scores.shape[scores.ndim > 1], options["ignore_index"])
            elif options.get("reduction") != "none" and options.get("weight") is None:
                # Otherwise the caller may be masking what is out of range.
                self._check_binary(args[1], _LEAST_LABEL.get(func, 0))
        return func(*args, **options)

    def _check_classes(self, labels: Tensor, classes: int, ignored: int) -> None:
        labels = labels.long()
        kept = labels[labels != ignored]
        self.labelled = max(self.labelled or 0, len(kept) / max(1, labels.numel()))
        if self._refuses and (kept == torch.iinfo(torch.int64).min).any():
            raise DataError(
                "The loss has turned a NaN target into a class number. In your loss, write "
                f"target.nan_to_num({ignored}) before .long(), or use CrossEntropyLoss itself."
            )
        wrong = kept[(kept < 0) | (kept >= classes)]
        if self._refuses and len(wrong):
            raise DataError(
                f"The labels hold {in_words(labels)}, but the model has {classes} outputs, for the "
                f"classes 0 to {classes - 1}. Number the classes from 0 and give the model an "
                f"output for each, or give the loss ignore_index={int(wrong.max())} if that marks "
                "samples with no label."
            )

    def _check_binary(self, labels: Tensor, least: int) -> None:
        if self._refuses and ((labels < least - _ROUNDING) | (labels > 1 + _ROUNDING)).any():
            raise DataError(
                f"The loss takes labels from {least} to 1, but is given {in_words(labels)}. "
                "Convert a mask with `mask > 0`, and mark samples with no label as NaN. If a UNet "
                "has scaled the labels, give it target_kind='labels'."
            )


def in_words(values: Tensor) -> str:
    """List the distinct values for a message, as in "0, 1 and 255"."""
    found = [f"{value + 0:g}" for value in values[~values.isnan()].unique().tolist()] or ["NaN"]
    if len(found) > _NAMED_AT_MOST:
        return f"values from {found[0]} to {found[-1]}"
    return f"{', '.join(found[:-1])} and {found[-1]}" if found[1:] else f"only {found[0]}"
