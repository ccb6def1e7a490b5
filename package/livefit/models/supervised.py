"""The training and validation steps for any network that maps inputs to targets."""

import math
from collections.abc import Mapping
from typing import Any, get_args

from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.optim import Optimizer

from livefit.arrays.numbers import check_choice, plain
from livefit.errors import DataError
from livefit.hooks import Source
from livefit.models.batches import is_usual, looked_at, skip_empty_step
from livefit.models.classes.classification import Classification
from livefit.models.classes.inputs import TimeAxis, about_times
from livefit.models.optimizers import OptimizerChoice, checked_optimizer, make_optimizer, scheduled
from livefit.models.scaling import Scaling
from livefit.models.stored_loss import take_stored_loss
from livefit.models.task import Finding, Notes, Outputs
from livefit.models.upgrade import upgrade_model
from livefit.models.values.regression import BATCH_HOOKS, Regression
from livefit.models.values.targets import Loss, is_distance
from livefit.tasks.class_options import Classes, ClassWeights, TargetKind, class_options
from livefit.tasks.regression import RegressionScores

_UP_TO_THE_LOSS = (*BATCH_HOOKS, "training_step", "loss")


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
    input_scaling: Scaling
    time: TimeAxis
    _has_position = _warps = False
    _multiple: int | None = None
    _logs_train_loss = True
    _found: Finding = (None, "")
    _refuses_bad_labels = True
    _is_usual = False
    """Whether this is a training step on a `Usual` batch."""
    _checked = math.inf, -math.inf
    """The range of the targets that a loss of the user's has been seen to take."""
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
        check_choice("target_kind", target_kind, None, *get_args(TargetKind))
        self.network = network
        self.loss_fn = loss_fn
        self.learning_rate = plain(learning_rate)
        self.optimizer = checked_optimizer(optimizer)
        self.target_kind = target_kind
        self.scores = RegressionScores()
        if options := class_options(classes, ignore, class_weights, dice, lovasz):
            Classification.add_to(self, options)
        # Set these now, since pickling a job treats any attribute added later as the user's.
        self._found, self._is_usual, self._step_had_labels = (None, ""), False, None
        self._checked = Supervised._checked

    @property
    def classes(self) -> list[str] | None:
        """The names of the classes, if the model was given any."""
        return self._task.classes

    def forward(self, inputs: Tensor) -> Tensor:
        return self._task.forward(inputs)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Compute `loss_fn`, or by default the mean squared error, leaving out NaN targets.

        Both arguments are in the target's raw units. A `UNet` compares values in scaled units,
        where gradients have the same size for any survey. Labels are not scaled.
        """
        return self._task.loss(prediction, target)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return looked_at(self._task, batch) if self.training and self._has_our_step else batch

    def training_step(self, batch: Any, batch_idx: int) -> Outputs:
        self._is_usual = is_usual(batch)
        try:
            outputs = self._task.train(*self._pair(batch))
        finally:
            self._is_usual = False
        self._step_had_labels = self._step_had_labels or "skipped" not in outputs
        if self._logs_train_loss and "skipped" not in outputs:
            self.log("train_loss", outputs["loss"], batch_size=len(outputs["target"]))
        return outputs

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        had_labels, self._step_had_labels = self._step_had_labels, None
        skip_empty_step(self.trainer, optimizer, had_no_labels=had_labels is False)

    def validation_step(self, batch: Any, batch_idx: int) -> Outputs:
        return self._score(batch, "val")

    def test_step(self, batch: Any, batch_idx: int) -> Outputs:
        return self._score(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self(batch[0] if isinstance(batch, list | tuple) else batch)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _score(self, batch: Any, stage: str) -> Outputs:
        outputs, weight = self._task.score(*self._pair(batch))
        # A batch with no labels has no weight, but still logs, since all ranks must.
        self.log(f"{stage}_loss", outputs["loss"], batch_size=weight, sync_dist=True)  # type: ignore[arg-type]
        return outputs

    def _log_scores(self, stage: str) -> None:
        scores = {f"{stage}_{name}": score for name, score in self._task.scores().items()}
        self.log_dict(scores, sync_dist=True)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        take_stored_loss(self, checkpoint)

    def configure_optimizers(self) -> Any:
        choice = self.optimizer or self._task.optimizer
        optimizer = make_optimizer(choice, self.parameters(), self.learning_rate)
        return scheduled(self, optimizer) if self._task.is_scheduled else optimizer

    def on_train_start(self) -> None:
        if self._task.scales_inputs:
            self.input_scaling.settle()  # also under a plain Trainer, which fits no scaling

    def livefit_classes(self) -> list[str] | None:
        return self.classes

    def livefit_gives_values(self) -> bool:
        return self._task.gives_values

    def livefit_monitor(self) -> tuple[str, str] | None:
        return self._task.monitor

    def livefit_time_axis(self) -> int | None:
        return self.time.axis if hasattr(self, "time") else -1

    def livefit_doubts(self, array: Any) -> list[str]:
        times = about_times(self.time, array) if self._has_position else ""
        return [each for each in (times, self._task.doubt(array)) if each]

    def livefit_preview(self, batch: Any) -> Mapping[str, Tensor | bool | None] | None:
        return self._task.preview(batch)

    def livefit_predict(self, inputs: Tensor, everywhere: bool) -> Tensor:
        return self._task.predict(inputs, everywhere)

    def livefit_scored_on(self, data: Any) -> Any:
        if self._overrides("validation_step", "test_step"):
            return data  # such a step may take neither NaN nor another size
        return self._task.scored_on(data)

    def livefit_prepare(
        self, train: Source | None, validation: list[Source], notes: Notes | None
    ) -> Notes:
        return self._task.prepare(train, validation, notes)

    def livefit_needs_no_logger(self, needs_train_loss: bool) -> bool:
        is_ours = type(self).__module__.startswith("livefit.")
        if is_ours:
            self._logs_train_loss = needs_train_loss  # logging it takes a millisecond
        return is_ours

    def livefit_can_replay(self, batch: Any) -> bool:
        return is_usual(batch) or not self._has_our_step

    def livefit_parts_to_compile(self) -> list[nn.Module]:
        return [self.network]

    def livefit_recipe(self) -> tuple[Any, ...] | None:
        return self._task.recipe() if type(self) is Supervised else None

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        upgrade_model(self)

    @property
    def _task(self) -> Regression | Classification:
        return Classification(self) if hasattr(self, "task") else Regression(self)

    @property
    def _has_our_step(self) -> bool:
        return all(getattr(type(self), e) is getattr(Supervised, e) for e in _UP_TO_THE_LOSS)

    @property
    def _is_distance(self) -> bool:
        return is_distance(self.loss_fn) and type(self).loss.__module__.startswith("livefit.")

    def _overrides(self, *methods: str) -> bool:
        return any(is_overridden(name, self, Supervised) for name in methods)

    def _pair(self, batch: Any) -> Any:
        if not isinstance(batch, list | tuple) or len(batch) != 2:
            raise DataError(
                f"{type(self).__name__} trains on (input, target) pairs, but the batch is a "
                f"{type(batch).__name__}. Make the dataset return two items per sample."
            )
        return batch
