"""Segmentation and classification, which differ only in whether a sample has space."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics.classification import MulticlassConfusionMatrix

from livefit.errors import DataError
from livefit.tasks.class_options import ClassOptions
from livefit.tasks.surveys import all_answers

NO_LABEL = -100  # what torch's losses leave out
_MOST_SCORED_APART = 32
_SPARSE = 0.25
_MOST_SORTED = 4096
_REARRANGING = ("Alias", "Clone", "View", "Slice", "Select", "Permute", "Unsqueeze", "Upsample")


class ClassTask(nn.Module):
    """It reads labels, and holds the loss and the scores."""

    weights: Tensor

    def __init__(self, options: ClassOptions) -> None:
        super().__init__()
        self.options, count = options, len(options.classes)
        given = options.class_weights if isinstance(options.class_weights, list) else [1.0] * count
        self.register_buffer("weights", torch.tensor(given, dtype=torch.float32))
        self.confusion = MulticlassConfusionMatrix(count, NO_LABEL, validate_args=False)
        self.last_confusion: Tensor | None = None
        self.has_space = True
        self._unlabelled: list[float] = []

    def logits(self, output: Any) -> Tensor:
        """Take the main output of any network. One channel for two classes is the second's odds."""
        if isinstance(output, Mapping):
            output = next((output[k] for k in ("out", "logits") if k in output), output)
        logits = output[0] if isinstance(output, list | tuple) and output else output
        count = len(self.options.classes)
        if not isinstance(logits, Tensor) or logits.ndim < 2:
            raise DataError(f"The network must give a batch of logits, but gave {logits!r:.60}.")
        _refuse_probabilities(logits)
        if logits.shape[1] == 1 and count == 2:
            return torch.cat([torch.zeros_like(logits), logits], 1)
        if logits.shape[1] != count:
            raise DataError(
                f"The network gives {logits.shape[1]} channels, but there are {count} classes. "
                "Give it one output for each."
            )
        return logits

    def labels(
        self, target: Tensor, shape: Sequence[int] | None = None, *, checks: bool = True
    ) -> Tensor:
        """Return class numbers, with `NO_LABEL` where there is none. `shape` is the logits'."""
        count, ignore = len(self.options.classes), self.options.ignore
        if shape is not None:
            wanted = (shape[0], *shape[2:])
            if target.shape not in (wanted, (shape[0], 1, *shape[2:])):
                advice = " For one-hot targets, pass their argmax." * (target.shape == shape)
                raise DataError(
                    f"The targets must hold one class number for each place, in the shape "
                    f"{wanted}, but have the shape {tuple(target.shape)}.{advice}"
                )
            target = target.reshape(wanted)
        values = target.float()
        known = ~values.isnan() & (values != (NO_LABEL if ignore is None else ignore))
        labels = values.where(known, 0).long()
        if checks and (wrong := known & (labels.clamp(0, count - 1) != values)).any():
            raise DataError(_about_label(float(values[wrong][0]), count))
        return labels.where(known, NO_LABEL)

    def loss(
        self, logits: Tensor, labels: Tensor, own: Callable[..., Tensor] | None, *, is_whole: bool
    ) -> Tensor:
        """With `is_whole`, a loss of one's `own` is known to have a label for each place."""
        known = labels != NO_LABEL
        if own is not None:
            if not (is_whole or known.all()):
                logits, labels = logits.movedim(1, -1)[known], labels[known]
            try:
                return own(logits.contiguous(), labels)
            except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
                error.add_note(
                    f"loss_fn got logits of shape {tuple(logits.shape)} and class numbers of "
                    f"shape {tuple(labels.shape)}. Leave it out for cross-entropy and Dice, or "
                    "adapt it, as in `lambda x, y: loss(x, y[:, None])` for MONAI's losses, and "
                    "`lambda x, y: loss(x[:, 1], y.float())` for binary ones."
                )
                raise
        lovasz = self.options.lovasz if logits.ndim > 2 else None
        overlap = lovasz * _lovasz_loss(logits, labels) if lovasz else 0
        dice = self.options.dice
        dice = float(logits.ndim > 2 and not lovasz) if dice is None else dice
        if logits.is_cpu and known.count_nonzero() < _SPARSE * known.numel():
            logits, labels, known = logits.movedim(1, -1)[known], labels[known], known[known]
        dtype = torch.promote_types(logits.dtype, torch.float32)
        logs, numbers = functional.log_softmax(logits, 1, dtype=dtype), labels.clamp(min=0)
        right = logs.gather(1, numbers[:, None])[:, 0]
        weights = self.weights[numbers] * known
        loss = overlap - (right * weights).sum() / weights.sum().clamp(min=1e-12)
        return loss + dice * _dice_loss(logs, right, numbers, known) if dice else loss

    def balance(self, targets: Sequence[Tensor]) -> None:
        """Weigh each class by the inverse square root of its share, which keeps training stable."""
        labels = torch.cat([self.labels(each).flatten() for each in targets])
        counts = labels[labels != NO_LABEL].bincount(minlength=len(self.weights)).double()
        if counts.any():
            weights = counts.clamp(min=float(counts[counts > 0].min())).rsqrt()
            self.weights.copy_(weights * counts.sum() / (weights * counts).sum())

    def heed_unlabelled(self, datasets: list[Any]) -> None:
        """A dataset's own `ignore` may be the number of a class, which then has no labels."""
        answers = [{e.unlabelled for e in all_answers(each, "facts")} - {None} for each in datasets]
        marks = {mark for each in answers for mark in each or {None}}
        self._unlabelled = [*marks] if len(marks) == 1 else []

    def count(self, logits: Tensor, labels: Tensor) -> None:
        self.has_space = logits.ndim > 2
        self.confusion.update(logits.max(1).indices, labels)

    def scores(self) -> dict[str, Tensor]:
        """A class that is ignored, or neither labelled nor predicted, has no IoU for the mean."""
        matrix = self.last_confusion = self.confusion.compute().cpu()
        self.confusion.reset()
        if not matrix.any():
            raise DataError(
                "No sample of the validation data has a label. Give the PairedDataset ignore=, so "
                "that split() puts labels in both parts."
            )
        right = matrix.diagonal().double()
        unions = matrix.sum(0) + matrix.sum(1) - right
        ious = {
            name: right[number] / unions[number]
            for number, name in enumerate(self.options.classes)
            if unions[number] and number not in (self.options.ignore, *self._unlabelled)
        }
        scores = {
            "miou": torch.stack([*ious.values()]).mean(),
            "accuracy": right.sum() / matrix.sum(),
        }
        is_apart = self.has_space and len(right) <= _MOST_SCORED_APART
        return scores | {f"iou/{name}": iou for name, iou in ious.items() if is_apart}


def _refuse_probabilities(output: Tensor) -> None:
    """In training, autograd knows the last operation, behind any that only rearrange."""
    node: Any = output.grad_fn
    while node is not None and node.name().startswith(_REARRANGING):
        node = node.next_functions[0][0]
    if node is not None and node.name().startswith(("Sigmoid", "Softmax")):
        raise DataError(
            "The network ends in a sigmoid or a softmax, but must give logits. Take that layer "
            "off, as with activation=None."
        )


def _dice_loss(logs: Tensor, right: Tensor, numbers: Tensor, known: Tensor) -> Tensor:
    """The batch counts as one sample, and only the classes that it holds are averaged."""
    count, flat = logs.shape[1], numbers.flatten()
    predicted = (logs.exp() * known[:, None]).sum([0, *range(2, logs.ndim)])
    shared = logs.new_zeros(count).index_add(0, flat, (right.exp() * known).flatten())
    labelled = logs.new_zeros(count).index_add(0, flat, known.flatten().to(logs.dtype))
    misses = (1 - 2 * shared / (predicted + labelled).clamp(min=1e-6)) * (labelled > 0)
    return misses.sum() / (labelled > 0).sum().clamp(min=1)


def _lovasz_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Berman, Triki and Blaschko's hinge, smoothed, for each sample's IoU of both classes.

    Unlike Dice over a batch, it makes a speck in an empty sample cost as much as a large miss.
    """
    stride = math.ceil(labels[0].numel() / _MOST_SORTED) | 1  # sorting them all is slow
    odds = (logits[:, 1] - logits[:, 0]).flatten(1)[:, ::stride]
    odds, labels = odds.to(torch.promote_types(odds.dtype, torch.float32)), labels.flatten(1)
    labels = labels[:, ::stride]
    errors, order = (1 - odds.where(labels == 1, -odds)).sort(descending=True)
    labels = labels.gather(1, order)
    passed = torch.stack([labels == 0, labels == 1]).cumsum(2)
    totals = passed[..., -1:]
    unions = totals + passed.flip(0)
    misses = (passed.sum(0) / unions.clamp(min=1)).mean(0)  # 1 - IoU, if all so far are wrong
    weights = misses.diff(prepend=torch.zeros_like(misses[:, :1]))
    scored = (labels != NO_LABEL).any(1).sum().clamp(min=1)
    return ((functional.elu(errors) + 1) * weights).sum() / scored


def _about_label(label: float, count: int) -> str:
    said = f"A target is {label:g}, but the {count} classes are numbered from 0 to {count - 1}."
    if not label.is_integer():
        return f"{said} If the labels were resized, do that to the nearest sample."
    advice = f"Raise classes, or if it means unlabelled, pass ignore={label:g}."
    if label == 255 and count == 2:
        advice += " If it means class 1, convert the masks with `mask > 0`."
    return f"{said} {advice}"
