"""The training and validation steps for any network that maps inputs to targets."""

import cmath
from typing import Any, get_args

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.optim import Optimizer

from livefit.arrays.numbers import plain
from livefit.errors import DataError, OptionError
from livefit.hooks import Geometry, Source, call_hook
from livefit.models.classes.inputs import (
    ClassScaling,
    TimeAxis,
    about_amplitudes,
    about_times,
    find_multiple,
)
from livefit.models.classes.steps import ClassSteps
from livefit.models.compat import trainer_of
from livefit.models.networks.sight import Sight, extended
from livefit.models.networks.unet import cropped_to, padded_to
from livefit.models.optimizers import (
    OptimizerChoice,
    WarmUpAndDecay,
    checked_optimizer,
    make_optimizer,
)
from livefit.models.rebuilding import recipe_from_networks
from livefit.models.scaling import Scaling
from livefit.models.scored_data import as_held_out
from livefit.models.skipping import skip_empty_step
from livefit.models.stored_loss import take_stored_loss
from livefit.models.upgrade import add_sight, upgrade_weights
from livefit.models.values.setup import Finding, TargetKind
from livefit.models.values.steps import ValueSteps
from livefit.models.values.targets import Loss, is_distance
from livefit.tasks.class_options import Classes, ClassWeights, class_options
from livefit.tasks.classes import ClassTask
from livefit.tasks.regression import RegressionScores

_USUAL_CELL = 32  # of the deepest level in most networks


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
            classes. By default it is 1 for segmentation, unless there is a Lovász loss.
        lovasz: The weight of the Lovász loss, which stands for each sample's IoU of two classes.

    Example:
        >>> model = lf.Supervised(torch.nn.Conv2d(1, 1, 3, padding=1), torch.nn.L1Loss())
        >>> model(torch.zeros(4, 1, 16, 32)).shape
        torch.Size([4, 1, 16, 32])
    """

    target_kind: TargetKind | None = None
    _has_scaling = _has_position = _warps = False
    _scaling: str | None = "auto"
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
        lovasz: float | None = None,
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
        if options := class_options(classes, ignore, class_weights, dice, lovasz):
            if loss_fn is not None and any(e is not None for e in (class_weights, dice, lovasz)):
                raise OptionError(
                    "class_weights, dice and lovasz shape the default loss. Leave loss_fn out."
                )
            self.task, self.time, self.sight = ClassTask(options), TimeAxis(), Sight()
            self.register_load_state_dict_pre_hook(upgrade_weights)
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
        window = self.sight.window_for(inputs)
        scaled = self.input_scaling(inputs, window)
        if self._multiple is None:
            self._multiple = find_multiple(self, self._logits, scaled)
        cells = [self._multiple] * (inputs.ndim - 2)
        if self._multiple > 1 and self.sight.window:
            scaled = extended(scaled, cells, cells)
        elif self._multiple > 1:
            scaled = padded_to(scaled, cells)
        elif window:
            scaled = extended(scaled, window, [_USUAL_CELL] * len(window))
        else:
            return self._logits(scaled)
        return cropped_to(self._logits(scaled), inputs)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Compute `loss_fn`, or by default the mean squared error, leaving out NaN targets."""
        return self._steps.loss(prediction, target)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        # Check the target on the CPU. On a GPU, each step would have to wait for the previous one.
        target: Any = batch[-1] if isinstance(batch, list | tuple) and batch else None
        is_readable = isinstance(target, Tensor) and target.is_cpu and target.numel()
        self._begins_with_nan = bool(is_readable) and cmath.isnan(target.as_strided((), ()).item())
        return batch

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        outputs = self._steps.train(*self._pair(batch))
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
        outputs, weight = self._steps.score(*self._pair(batch))
        # A batch with no labels has no weight, but still logs, since all ranks must.
        self.log(f"{stage}_loss", outputs["loss"], batch_size=weight, sync_dist=True)  # type: ignore[arg-type]
        return outputs

    def _log_scores(self, stage: str) -> None:
        scores = {f"{stage}_{name}": score for name, score in self._steps.scores().items()}
        self.log_dict(scores, sync_dist=True)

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
        return self._steps.preview(*batch[:2]) if self.classes else None

    def livefit_predict(self, inputs: Tensor, everywhere: bool) -> Tensor:
        return self._steps.predict(inputs, everywhere)

    def livefit_scored_on(self, data: Any) -> Any:
        if any(is_overridden(name, self, Supervised) for name in ("validation_step", "test_step")):
            return data  # such a step may take neither NaN nor another size
        return as_held_out(self, data, self._trained_geometry(), marks_gaps=bool(self.classes))

    def livefit_prepare(
        self, train: Source | None, validation: list[Source], notes: dict[str, Any] | None
    ) -> dict[str, Any]:
        return self._steps.prepare(train, validation, notes)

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        add_sight(self)

    @property
    def _steps(self) -> ClassSteps | ValueSteps:
        return ClassSteps(self) if hasattr(self, "task") else ValueSteps(self, Supervised)

    def _trained_geometry(self) -> Geometry | None:
        return call_hook(self, "geometry")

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
