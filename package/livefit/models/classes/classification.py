"""The task of a model with classes, which segments or classifies as its network's output says."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from livefit.errors import OptionError
from livefit.hooks import Geometry, Source, call_hook
from livefit.models.batches import keep_buffers, zero_loss
from livefit.models.classes.inputs import ClassScaling, TimeAxis, about_amplitudes, find_multiple
from livefit.models.classes.setup import set_up_classes
from livefit.models.networks.gaps import Gaps, bridged, find_gaps, may_have_gaps, within_data
from livefit.models.networks.sight import Sight, extended
from livefit.models.networks.unet import cropped_to, padded_to
from livefit.models.task import Notes, Outputs, Supervised, held_out
from livefit.models.upgrade import upgrade_weights
from livefit.tasks.class_options import ClassOptions
from livefit.tasks.classes import NO_LABEL, ClassTask

_USUAL_CELL = 32  # of the deepest level in most networks
# As a share of the trace, in samples for each trace, in samples, and as a factor.
_SHIFT, _DIP, _FOLD, _TALLER = 0.04, 0.3, 4, 1.15
_MOST_TRACES = 32  # wider patches dip less, so that their edges move no further


class Classification:
    gives_values = False
    optimizer: ClassVar[dict[str, object]] = {"kind": "adam"}
    scales_inputs = is_scheduled = True

    def __init__(self, model: Supervised, scaling: str | None = "auto") -> None:
        self.model, self.scaling, self._task = model, scaling, model.task

    @staticmethod
    def add_to(model: Supervised, options: ClassOptions) -> None:
        """Give a new model the layers that hold this task's state."""
        shaping = options.class_weights, options.dice, options.lovasz
        if model.loss_fn is not None and shaping != (None, None, None):
            raise OptionError(
                "class_weights, dice and lovasz shape the default loss. Leave loss_fn out."
            )
        model.task, model.time, model.sight = ClassTask(options), TimeAxis(), Sight()
        model.input_scaling = ClassScaling(1, 0)
        model.register_load_state_dict_pre_hook(upgrade_weights)

    @property
    def classes(self) -> list[str]:
        return list(self._task.options.classes)

    @property
    def monitor(self) -> tuple[str, str]:
        return "val_miou" if self._task.has_space else "val_accuracy", "max"

    def forward(self, inputs: Tensor) -> Tensor:
        model = self.model
        window = model.sight.window_for(inputs)
        scaled = model.input_scaling(inputs, window)
        if model._multiple is None:
            model._multiple = find_multiple(model, self._logits, scaled)
        cells = [model._multiple] * (inputs.ndim - 2)
        if model._multiple > 1 and model.sight.window:
            scaled = extended(scaled, cells, cells)
        elif model._multiple > 1:
            scaled = padded_to(scaled, cells)
        elif window:
            scaled = extended(scaled, window, [_USUAL_CELL] * len(window))
        else:
            return self._logits(scaled)
        return cropped_to(self._logits(scaled), inputs)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        model = self.model
        labels = self._task.labels(target, prediction.shape, checks=not model._is_usual)
        return self._task.loss(prediction, labels, model.loss_fn, is_whole=model._is_usual)

    def made_usual(self, inputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor] | None:
        if target.shape[1:].numel() > 1 and not _fits(inputs, target):
            return None  # if the shape is wrong, that is the error to give
        inputs, target = self._without_gaps(inputs, target)
        known = self._task.labels(target) != NO_LABEL
        is_usual = known.all() and not self.model._warps if self.model.loss_fn else known.any()
        return (inputs, target) if is_usual else None

    def is_usual_throughout(self, inputs: Tensor, targets: Tensor) -> bool:
        model = self.model
        if model.loss_fn and model._warps:
            return False
        return all(
            not may_have_gaps(each, model.time.axis or -1, model.sight.zeros)
            and (self._task.labels(target) != NO_LABEL).all()
            for each, target in zip(inputs.split(1), targets.split(1), strict=True)
        )

    def train(self, inputs: Tensor, target: Tensor) -> Outputs:
        model, is_empty = self.model, False
        if not model._is_usual:
            inputs, target = self._without_gaps(inputs, target)
            is_empty = not (self._task.labels(target) != NO_LABEL).any()
        if model._warps and model.time.axis is not None and _fits(inputs, target):
            inputs, target = warped(inputs, target, model.time.axis)
        put_back = keep_buffers(model) if is_empty else None
        outputs = self._outputs(model(inputs), target, is_empty)
        if put_back:
            put_back()
        return outputs

    def score(self, inputs: Tensor, target: Tensor) -> tuple[Outputs, float]:
        """Return the step's outputs, and how many samples' worth of labels it has."""
        logits, absent = self._across_gaps(inputs, everywhere=False)
        labels = self._task.labels(target, logits.shape)
        if absent is not None:
            labels, target = labels.masked_fill(absent[:, 0], NO_LABEL), _without(target, absent)
        self._task.count(logits, labels)
        known = len(labels) * float((labels != NO_LABEL).float().mean())
        return self._outputs(logits, target, not known), known

    def scores(self) -> dict[str, Tensor]:
        if self.model.trainer.sanity_checking:  # its few batches may have no label
            self._task.confusion.reset()
            return {}
        device = self.model.device
        return {name: each.to(device, torch.float32) for name, each in self._task.scores().items()}

    def predict(self, inputs: Tensor, everywhere: bool) -> Tensor:
        logits, absent = self._across_gaps(inputs, everywhere)
        return logits if absent is None else logits.masked_fill(absent, torch.nan)

    def preview(self, batch: Any) -> dict[str, Tensor | bool | None]:
        inputs, target = batch[:2]
        logits, _ = self._across_gaps(inputs, everywhere=True)
        labels = self._task.labels(target, logits.shape)
        return {
            "input": inputs,
            "target": labels.float().where(labels != NO_LABEL, torch.nan)[:, None],
            "prediction": logits.argmax(1)[:, None],
            "labels": True,
            "confusion": self._task.last_confusion,
        }

    def doubt(self, array: Any) -> str:
        return about_amplitudes(self.model.input_scaling, array) if self.scaling else ""

    def scored_on(self, data: Any) -> Any:
        return held_out(self.model, data, self._trained_geometry(), marks_gaps=True, takes_nan=True)

    def recipe(self) -> None:
        """It is pickled as usual."""

    def prepare(self, train: Source | None, validation: list[Source], notes: Notes | None) -> Notes:
        self._task.heed_unlabelled([each.samples for each in validation])
        return set_up_classes(self.model, train, self.scaling) if notes is None else notes

    def _trained_geometry(self) -> Geometry | None:
        return call_hook(self.model, "geometry")

    def _logits(self, inputs: Tensor) -> Tensor:
        output = self.model.network(inputs)
        is_stacked = isinstance(output, Tensor) and output.ndim == inputs.ndim + 1 > 4
        return self._task.logits(output[:, 0] if is_stacked else output)  # deep supervision

    def _outputs(self, logits: Tensor, target: Tensor, is_empty: bool) -> Outputs:
        model = self.model
        loss = zero_loss(logits, model.loss_fn) if is_empty else model.loss(logits, target)
        outputs = Outputs(loss=loss, prediction=logits.detach(), target=target)
        return {**outputs, "skipped": True} if is_empty else outputs

    def _across_gaps(self, inputs: Tensor, everywhere: bool) -> tuple[Tensor, Tensor | None]:
        """Return the logits, and where they stand for nothing."""
        model = self.model
        if not model.sight.window:
            return model(inputs.nan_to_num(0, 0, 0)), None
        gaps = self._gaps(inputs)
        if not gaps:
            return model(inputs), None
        if everywhere:
            return model(self._bridged(inputs, gaps)), None
        pinned = model.time.axis if model._has_position else None
        return within_data(model, self._bridged(inputs, gaps), gaps.absent, pinned), gaps.absent

    def _without_gaps(self, inputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        if gaps := _fits(inputs, target) and self._gaps(inputs):
            return self._bridged(inputs, gaps), _without(target, gaps.absent)
        return inputs, target

    def _gaps(self, inputs: Tensor) -> Gaps | None:
        sight = self.model.sight
        if not sight.window or len(sight.window) != inputs.ndim - 2:
            return None
        return find_gaps(inputs, self.model.time.axis or -1, sight.zeros)

    def _bridged(self, inputs: Tensor, gaps: Gaps) -> Tensor:
        inputs = inputs.to(self.model.input_scaling.scale.dtype, copy=True)
        missing = gaps.absent | gaps.muted
        rows = missing.flatten(1).any(1)
        inputs[rows] = bridged(inputs[rows], missing[rows], self.model.time.axis or -1)
        return inputs


def _fits(inputs: Tensor, target: Tensor) -> bool:
    return target.shape[2 - inputs.ndim :] == inputs.shape[2:]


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
        offsets = torch.arange(inputs.shape[axis], device=inputs.device) - inputs.shape[axis] / 2
        return offsets.view(-1, *[1] * (ndim - 1 - axis))

    pivot = draw() * length / 2
    stretched = (centred(ndim - 1) - pivot) * _TALLER ** draw() + pivot
    places = stretched + length * (0.5 + _SHIFT * draw())
    for axis in range(2, ndim - 1):
        across, dip = centred(axis), _DIP * min(1, _MOST_TRACES / inputs.shape[axis])
        wave = torch.sin(across / (10 + 6 * draw()) + math.pi * draw())
        places = places + dip * draw() * across + _FOLD * draw() * wave
    rows = places.round().long()
    inside = rows.clamp(0, length - 1)
    moved = [each.gather(-1, inside.expand_as(each)) for each in (inputs, target)]
    labels = moved[1].float().where(rows == inside, torch.nan)
    return moved[0].movedim(-1, time_axis), labels.movedim(-1, time_axis)
