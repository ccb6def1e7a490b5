"""How a model with classes runs a batch, and scores it."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from livefit.hooks import Source
from livefit.models.classes.setup import set_up_classes
from livefit.models.networks.gaps import Gaps, bridged, find_gaps, within_data
from livefit.models.samples import Supervised
from livefit.models.skipping import kept_buffers, zero_loss
from livefit.tasks.classes import NO_LABEL

# As a share of the trace, in samples for each trace, in samples, and as a factor.
_SHIFT, _DIP, _FOLD, _TALLER = 0.04, 0.3, 4, 1.15
_MOST_TRACES = 32  # wider patches dip less, so that their edges move no further


class ClassSteps:
    """It keeps no state, since the model is what runs store."""

    def __init__(self, model: Supervised) -> None:
        self._model, self._task = model, model.task

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        labels = self._task.labels(target, prediction.shape)
        return self._task.loss(prediction, labels, self._model.loss_fn)

    def train(self, inputs: Tensor, target: Tensor) -> dict[str, Any]:
        model = self._model
        fits = target.shape[2 - inputs.ndim :] == inputs.shape[2:]  # or the loss says why not
        if fits and (gaps := self._gaps(inputs)):
            inputs, target = self._bridged(inputs, gaps), _without(target, gaps.absent)
        if fits and model._warps and model.time.axis is not None:
            inputs, target = warped(inputs, target, model.time.axis)
        is_empty = bool((self._task.labels(target) == NO_LABEL).all())
        keeping: AbstractContextManager[None] = kept_buffers(model) if is_empty else nullcontext()
        with keeping:
            return self._outputs(model(inputs), target, is_empty)

    def score(self, inputs: Tensor, target: Tensor) -> tuple[dict[str, Any], float]:
        """Return the step's outputs, and how many samples' worth of labels it has."""
        logits, absent = self._across_gaps(inputs, everywhere=False)
        labels = self._task.labels(target, logits.shape)
        if absent is not None:
            labels, target = labels.masked_fill(absent[:, 0], NO_LABEL), _without(target, absent)
        self._task.count(logits, labels)
        known = len(labels) * float((labels != NO_LABEL).float().mean())
        return self._outputs(logits, target, not known), known

    def scores(self) -> dict[str, Tensor]:
        if self._model.trainer.sanity_checking:  # its few batches may have no label
            self._task.confusion.reset()
            return {}
        device = self._model.device
        return {name: each.to(device, torch.float32) for name, each in self._task.scores().items()}

    def predict(self, inputs: Tensor, everywhere: bool) -> Tensor:
        logits, absent = self._across_gaps(inputs, everywhere)
        return logits if absent is None else logits.masked_fill(absent, torch.nan)

    def preview(self, inputs: Tensor, target: Tensor) -> dict[str, Any]:
        logits, _ = self._across_gaps(inputs, everywhere=True)
        labels = self._task.labels(target, logits.shape)
        return {
            "input": inputs,
            "target": labels.float().where(labels != NO_LABEL, torch.nan)[:, None],
            "prediction": logits.argmax(1)[:, None],
            "labels": True,
            "confusion": self._task.last_confusion,
        }

    def prepare(
        self, train: Source | None, validation: list[Source], notes: dict[str, Any] | None
    ) -> dict[str, Any]:
        self._task.heed_unlabelled([each.samples for each in validation])
        return set_up_classes(self._model, train) if notes is None else notes

    def _outputs(self, logits: Tensor, target: Tensor, is_empty: bool) -> dict[str, Any]:
        outputs = {"prediction": logits.detach(), "target": target}
        if is_empty:
            return outputs | {"loss": zero_loss(logits, self._model.loss_fn), "skipped": True}
        return outputs | {"loss": self._model.loss(logits, target)}

    def _across_gaps(self, inputs: Tensor, everywhere: bool) -> tuple[Tensor, Tensor | None]:
        """Return the logits, and where they stand for nothing."""
        model = self._model
        if not model.sight.window:
            return model(inputs.nan_to_num(0, 0, 0)), None
        if not (gaps := self._gaps(inputs)):
            return model(inputs), None
        if everywhere:
            return model(self._bridged(inputs, gaps)), None
        pinned = model.time.axis if model._has_position else None
        run = partial(within_data, model, pinned=pinned)
        return run(self._bridged(inputs, gaps), gaps.absent), gaps.absent

    def _gaps(self, inputs: Tensor) -> Gaps | None:
        sight = self._model.sight
        if not sight.window or len(sight.window) != inputs.ndim - 2:
            return None
        return find_gaps(inputs, self._model.time.axis or -1, sight.zeros)

    def _bridged(self, inputs: Tensor, gaps: Gaps) -> Tensor:
        inputs = inputs.to(self._model.input_scaling.scale.dtype, copy=True)
        missing = gaps.absent | gaps.muted
        rows = missing.flatten(1).any(1)
        inputs[rows] = bridged(inputs[rows], missing[rows], self._model.time.axis or -1)
        return inputs


def _without(target: Tensor, absent: Tensor) -> Tensor:
    return target.float().masked_fill(absent.view_as(target), torch.nan)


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
