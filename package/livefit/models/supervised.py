"""The training and validation steps for any network that maps inputs to targets."""

import cmath
from contextlib import nullcontext
from typing import Any, get_args

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.optim import Optimizer

from livefit.arrays.numbers import plain
from livefit.errors import DataError, OptionError
from livefit.hooks import Source
from livefit.models.class_inputs import ClassScaling, TimeAxis, at_any_size, find_multiple
from livefit.models.class_setup import set_up_classes, set_up_time
from livefit.models.compat import trainer_of
from livefit.models.label_checks import LabelChecks
from livefit.models.optimizers import OptimizerChoice, checked_optimizer, make_optimizer
from livefit.models.rebuilding import recipe_from_networks
from livefit.models.scaling import Scaling
from livefit.models.schedule import WarmUpAndDecay
from livefit.models.skipping import is_uniform, is_unlabelled, skip_empty_step, zero_loss
from livefit.models.stored_loss import take_stored_loss
from livefit.models.target_finding import Finding, TargetKind
from livefit.models.target_setup import BATCH_HOOKS, set_up_target, take_as_before
from livefit.models.targets import (
    Loss,
    centre_cropped,
    is_classifier,
    is_distance,
    masked_loss,
    masked_mse,
)
from livefit.models.unfamiliar import about_amplitudes, about_times
from livefit.models.warping import warped
from livefit.tasks.class_options import Classes, ClassWeights, class_options
from livefit.tasks.classes import NO_LABEL, ClassTask
from livefit.tasks.regression import RegressionScores


class Supervised(LightningModule):
    """A LightningModule that trains any network on (input, target) pairs.

    It logs `train_loss` and `val_loss`, and for regression `val_mae` and `val_r2`. Each step
    returns `loss`, `prediction` and `target`, which callbacks receive as `outputs`.

    With `classes`, it segments or classifies, as the network's output says. It then scales the
    inputs, pads them to a size that the network takes, warms the rate up and down, and logs
    `val_miou`, `val_accuracy` and each class's IoU.

    NaN targets are left out of the loss and the metrics. A batch with no labelled sample does not
    change the model, and its outputs hold `skipped`. If padded inputs make the prediction larger
    than the target, its centre is compared.

    Args:
        network: The torch module that maps a batch of inputs to predictions.
        loss_fn: A function of (prediction, target). The default is the mean squared error.
        learning_rate: The optimizer's learning rate.
        optimizer: A name in `torch.optim`, or a dict such as `{"kind": "sgd", "momentum": 0.9}`.
            The default is Adam.
        target_kind: Whether the targets are "labels" or "values". By default the data decides.
        classes: A count, or the names in the order of their numbers, the background included.
        ignore: The label of samples that have none, such as 255.
        class_weights: A weight in the cross-entropy for each class, or "balanced" for the inverse
            square root of its share.
        dice: The weight of the Dice loss, which is added to the cross-entropy and helps rare
            classes. By default it is 1 for segmentation.

    Example:
        >>> model = lf.Supervised(torch.nn.Conv2d(1, 1, 3, padding=1), torch.nn.L1Loss())
        >>> model(torch.zeros(4, 1, 16, 32)).shape
        torch.Size([4, 1, 16, 32])
    """

    target_kind: TargetKind | None = None
    _has_scaling = _has_position = _warps = False
    _scaling: str | None = "standard"
    _multiple: int | None = None
    _logs_train_loss = True
    _found: Finding = (None, "")
    _refuses_bad_labels = True
    _begins_with_nan = False
    _step_had_labels: bool | None = None
    """Whether a batch had labels since the last optimizer step. None in a custom training step."""

    def __init__(
        self,
        network: nn.Module,
        loss_fn: Loss | None = None,
        learning_rate: float = 1e-3,
        *,
        optimizer: OptimizerChoice = None,
        target_kind: TargetKind | None = None,
        classes: Classes = None,
        ignore: int | None = None,
        class_weights: ClassWeights = None,
        dice: float | None = None,
    ) -> None:
        super().__init__()
        if target_kind not in (None, *get_args(TargetKind)):
            raise OptionError(f"target_kind must be 'labels' or 'values', but is {target_kind!r}.")
        self.network = network
        self.loss_fn = loss_fn
        self.learning_rate = plain(learning_rate)
        self.optimizer = checked_optimizer(optimizer)
        self.target_kind = target_kind
        self.scores = RegressionScores()
        if options := class_options(classes, ignore, class_weights, dice):
            if loss_fn is not None and (class_weights is not None or dice is not None):
                raise OptionError(
                    "class_weights and dice shape the default loss. Leave loss_fn out."
                )
            self.task, self.time = ClassTask(options), TimeAxis()
            self.input_scaling: Scaling = ClassScaling(1, 0)
        # Set these now, since pickling a job treats any attribute added later as the user's.
        self._found, self._begins_with_nan, self._step_had_labels = (None, ""), False, None

    @property
    def classes(self) -> list[str] | None:
        """The names of the classes, if the model was given any."""
        return list(self.task.options.classes) if hasattr(self, "task") else None

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.classes:
            return self.network(inputs)
        inputs = self.input_scaling(inputs)
        if self._multiple is None:
            self._multiple = find_multiple(self, self._logits, inputs)
        return at_any_size(self._logits, inputs, self._multiple)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Compute `loss_fn`, or by default the mean squared error, leaving out NaN targets.

        Args:
            prediction: The model's output for a batch.
            target: The batch's targets.

        Returns:
            The loss.
        """
        if self.classes:
            labels = self.task.labels(target, prediction.shape)
            return self.task.loss(prediction, labels, self.loss_fn)
        if self.loss_fn is not None:
            return masked_loss(self.loss_fn, prediction, target, has_labels=self._has_labels)
        if prediction.shape != target.shape:
            raise DataError(
                f"The model predicts batches of shape {tuple(prediction.shape)}, but the targets "
                f"have shape {tuple(target.shape)}. Match the model's outputs to the targets, "
                "or pass a loss_fn that expects this."
            )
        return masked_mse(prediction, target)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        # Check the target on the CPU. On a GPU, each step would have to wait for the previous one.
        target: Any = batch[-1] if isinstance(batch, list | tuple) and batch else None
        is_readable = isinstance(target, Tensor) and target.is_cpu and target.numel()
        self._begins_with_nan = bool(is_readable) and cmath.isnan(target.as_strided((), ()).item())
        return batch

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        if self._warps and self.time.axis is not None:
            inputs, target = self._pair(batch)
            fits = target.shape[2 - inputs.ndim :] == inputs.shape[2:]  # or the loss says why not
            batch = warped(inputs, target, self.time.axis) if fits else batch
        outputs = self._class_step(batch)[0] if self.classes else self._step(batch)[0]
        self._step_had_labels = self._step_had_labels or "skipped" not in outputs
        if self._logs_train_loss and "skipped" not in outputs:
            self.log("train_loss", outputs["loss"], batch_size=len(outputs["target"]))
        return outputs

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        had_labels, self._step_had_labels = self._step_had_labels, None
        skip_empty_step(self.trainer, optimizer, had_no_labels=had_labels is False)

    def validation_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self._score(batch, "val")

    def test_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self._score(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self(batch[0] if isinstance(batch, list | tuple) else batch)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _score(self, batch: Any, stage: str) -> dict[str, Tensor]:
        if self.classes:
            outputs, labels = self._class_step(batch)
            self.task.count(outputs["prediction"], labels)
            known = len(labels) * float((labels != NO_LABEL).float().mean())
            self.log(f"{stage}_loss", outputs["loss"], batch_size=known, sync_dist=True)  # type: ignore[arg-type]
            return outputs
        outputs, checks = self._step(batch)
        labelled = 0 if "skipped" in outputs else checks.labelled or 1
        prediction, target = outputs["prediction"], outputs["target"]
        # Weight a batch by its labelled samples. One with none still logs, since all ranks must.
        weight = len(target) * min(labelled, float((~target.isnan()).float().mean()))
        self.log(f"{stage}_loss", outputs["loss"], batch_size=weight, sync_dist=True)  # type: ignore[arg-type]
        is_declared_labels = self.target_kind == "labels" and not self._is_distance
        gives_logits = is_classifier(self.loss_fn) or checks.saw_logits or is_declared_labels
        is_regression = target.is_floating_point() and not gives_logits
        if is_regression and prediction.shape == target.shape:
            self.scores.update(prediction, target)
        return outputs

    def _log_scores(self, stage: str) -> None:
        if self.classes and self.trainer.sanity_checking:  # its few batches may have no label
            self.task.confusion.reset()
        elif self.classes:
            scores = {
                f"{stage}_{name}": e.to(self.device, torch.float32)
                for name, e in self.task.scores().items()
            }
            self.log_dict(scores, sync_dist=True)
        elif self.scores.update_called:
            scores = {f"{stage}_{name}": score for name, score in self.scores.compute().items()}
            self.log_dict(scores, sync_dist=True)
            self.scores.reset()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        take_stored_loss(self, checkpoint)

    def configure_optimizers(self) -> Any:
        optimizer = make_optimizer(
            self.optimizer or {"kind": "adam"}, self.parameters(), self.learning_rate
        )
        return self._scheduled(optimizer) if self.classes else optimizer

    def on_train_start(self) -> None:
        if self.classes:
            self.input_scaling.settle()  # also under a plain Trainer, which fits no scaling

    def livefit_classes(self) -> list[str] | None:
        return self.classes

    def livefit_gives_values(self) -> bool:
        return not self.classes and self._is_distance

    def livefit_monitor(self) -> tuple[str, str] | None:
        if not self.classes:
            return None
        return "val_miou" if self.task.has_space else "val_accuracy", "max"

    def livefit_time_axis(self) -> int | None:
        return self.time.axis if hasattr(self, "time") else -1

    def livefit_doubts(self, array: Any) -> list[str]:
        doubts = [self._has_position and about_times(self.time, array)]
        doubts += [
            bool(self.classes and self._scaling) and about_amplitudes(self.input_scaling, array)
        ]
        return [each for each in doubts if each]

    def livefit_preview(self, batch: Any) -> dict[str, Any] | None:
        if not self.classes:
            return None
        logits = self(batch[0])
        labels = self.task.labels(batch[1], logits.shape)
        return {
            "input": batch[0],
            "target": labels.float().where(labels != NO_LABEL, torch.nan)[:, None],
            "prediction": logits.argmax(1)[:, None],
            "labels": True,
            "confusion": self.task.last_confusion,
        }

    def livefit_prepare(
        self, train: Source | None, validation: list[Source], notes: dict[str, Any] | None
    ) -> dict[str, Any]:
        if self.classes:
            self.task.heed_unlabelled([each.samples for each in validation])
            return set_up_classes(self, train) if notes is None else notes
        if self._has_position and train and notes is None:
            set_up_time(self, train.samples)
        if notes is not None:
            return take_as_before(self, notes)
        steps = (*BATCH_HOOKS, "training_step", "validation_step")
        has_own_steps = any(is_overridden(name, self, Supervised) for name in steps)
        return set_up_target(self, train, validation, has_own_steps=has_own_steps)

    def livefit_needs_no_logger(self, needs_train_loss: bool) -> bool:
        if is_ours := type(self).__module__.startswith("livefit."):
            self._logs_train_loss = needs_train_loss  # logging it takes a millisecond
        return is_ours

    def livefit_parts_to_compile(self) -> list[nn.Module]:
        return [self.network]

    def livefit_recipe(self) -> tuple[Any, ...] | None:
        if type(self) is not Supervised or self.classes:
            return None
        return recipe_from_networks(self, self.network, target_kind=self.target_kind)

    @property
    def _has_labels(self) -> bool:
        return (self.target_kind or self._found[0]) == "labels"

    @property
    def _is_distance(self) -> bool:
        return is_distance(self.loss_fn) and type(self).loss.__module__.startswith("livefit.")

    def _scheduled(self, optimizer: Optimizer) -> Any:
        if trainer_of(self) is None:
            return optimizer
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, WarmUpAndDecay(self.trainer))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _logits(self, inputs: Tensor) -> Tensor:
        output = self.network(inputs)
        is_stacked = isinstance(output, Tensor) and output.ndim == inputs.ndim + 1 > 4
        return self.task.logits(output[:, 0] if is_stacked else output)  # deep supervision

    def _pair(self, batch: Any) -> Any:
        if not isinstance(batch, list | tuple) or len(batch) != 2:
            raise DataError(
                f"{type(self).__name__} trains on (input, target) pairs, but the batch is a "
                f"{type(batch).__name__}. Make the dataset return two items per sample."
            )
        return batch

    def _class_step(self, batch: Any) -> tuple[dict[str, Any], Tensor]:
        """Run one batch of a model with classes. Return its outputs, and its labels."""
        inputs, target = self._pair(batch)
        is_empty = bool((self.task.labels(target) == NO_LABEL).all())
        statistics = [(each, each.clone()) for each in self.buffers()] if is_empty else []
        logits = self(inputs)
        outputs = {"prediction": logits.detach(), "target": target}
        for buffer, before in statistics:
            buffer.data.copy_(before)
        if is_empty:
            outputs |= {"loss": zero_loss(logits, self.loss_fn), "skipped": True}
        else:
            outputs["loss"] = self.loss(logits, target)
        return outputs, self.task.labels(target, logits.shape)

    def _step(self, batch: Any) -> tuple[dict[str, Any], LabelChecks]:
        """Run one batch. Return its outputs, and the record of what classification losses saw."""
        inputs, target = self._pair(batch)
        is_distance = self._is_distance
        may_be_empty = (self._begins_with_nan or not is_distance) and is_uniform(target)
        statistics = [(each, each.clone()) for each in self.buffers()] if may_be_empty else []
        prediction = self(inputs)
        if isinstance(prediction, Tensor) and isinstance(target, Tensor):
            prediction = centre_cropped(prediction, target)
        checks = LabelChecks(refuses=self._refuses_bad_labels)
        with nullcontext() if is_distance else checks:
            loss = self.loss(prediction, target)
        outputs = {"loss": loss, "prediction": prediction.detach(), "target": target}
        is_empty = may_be_empty and (
            checks.labelled == 0 or is_unlabelled(target, loss, has_labels=self._has_labels)
        )
        if not is_empty or not prediction.isfinite().all():
            return outputs, checks
        for buffer, before in statistics:
            buffer.data.copy_(before)  # through `data`, or the backward pass would object
        skipped = {"loss": zero_loss(prediction, self.loss_fn), "skipped": True}
        return outputs | skipped, checks
