"""The training and validation steps for any network that maps inputs to targets."""

from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor, nn

from livefit.errors import DataError
from livefit.models.metrics import RegressionScores
from livefit.models.optimizers import OptimizerChoice, checked_optimizer, make_optimizer
from livefit.models.targets import Loss, centre_cropped, is_classifier, masked_loss, masked_mse


class Supervised(LightningModule):
    """Train `network` on (input, target) pairs; the default loss is the squared error.

    `optimizer` is Adam, or a name in `torch.optim`, or a dict: `{"kind": "sgd", "momentum": 0.9}`.

    It logs `train_loss` and `val_loss`, and for regression `val_mae` and `val_r2`. Each step
    returns `loss`, `prediction` and `target`, which callbacks receive as `outputs`.

    A target that is NaN counts in none of them. Where the inputs are padded, so that the
    prediction is larger than the target, its middle is compared.
    """

    _logs_train_loss = True

    def __init__(
        self,
        network: nn.Module,
        loss_fn: Loss | None = None,
        learning_rate: float = 1e-3,
        *,
        optimizer: OptimizerChoice = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.loss_fn = loss_fn
        self.learning_rate = learning_rate
        self.optimizer = checked_optimizer(optimizer)
        self.scores = RegressionScores()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        if self.loss_fn is not None:
            return masked_loss(self.loss_fn, prediction, target)
        if prediction.shape != target.shape:
            raise DataError(
                f"The model predicts batches of shape {tuple(prediction.shape)}, but the targets "
                f"have shape {tuple(target.shape)}. Match the model's outputs to the targets, "
                "or pass a loss_fn that expects this."
            )
        return masked_mse(prediction, target)

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        outputs = self._step(batch)
        if self._logs_train_loss:
            self.log("train_loss", outputs["loss"], batch_size=len(outputs["target"]))
        return outputs

    def validation_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        outputs = self._step(batch)
        prediction, target = outputs["prediction"], outputs["target"]
        # A batch weighs as much as it has targets that are not masked.
        weight = len(target) * float((~target.isnan()).float().mean())
        self.log("val_loss", outputs["loss"], batch_size=weight, sync_dist=True)  # type: ignore[arg-type]
        is_regression = target.is_floating_point() and not is_classifier(self.loss_fn)
        if is_regression and prediction.shape == target.shape:
            self.scores.update(prediction, target)
        return outputs

    def on_validation_epoch_end(self) -> None:
        if self.scores.update_called:
            scores = {f"val_{name}": score for name, score in self.scores.compute().items()}
            self.log_dict(scores, sync_dist=True)
            self.scores.reset()

    def configure_optimizers(self) -> Any:
        return make_optimizer(
            self.optimizer or {"kind": "adam"}, self.parameters(), self.learning_rate
        )

    def _step(self, batch: Any) -> dict[str, Tensor]:
        if not isinstance(batch, list | tuple) or len(batch) != 2:
            raise DataError(
                f"{type(self).__name__} trains on (input, target) pairs, but the batch is a "
                f"{type(batch).__name__}. Make the dataset return two items per sample."
            )
        inputs, target = batch
        prediction = self(inputs)
        if isinstance(prediction, Tensor) and isinstance(target, Tensor):
            prediction = centre_cropped(prediction, target)
        loss = self.loss(prediction, target)
        return {"loss": loss, "prediction": prediction.detach(), "target": target}
