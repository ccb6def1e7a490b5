"""Checking the labels that reach torch's losses, also from inside a loss of the user's own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from livefit.errors import DataError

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
