"""How a model without classes runs a batch, and scores it."""

from contextlib import nullcontext
from typing import Any

from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from livefit.errors import DataError
from livefit.hooks import Source
from livefit.models.classes.setup import set_up_time
from livefit.models.samples import Supervised
from livefit.models.skipping import is_uniform, is_unlabelled, zero_loss
from livefit.models.values.label_checks import LabelChecks
from livefit.models.values.setup import BATCH_HOOKS, set_up_target, take_as_before
from livefit.models.values.targets import centre_cropped, is_classifier, masked_loss, masked_mse


class ValueSteps:
    """It keeps no state, since the model is what runs store."""

    def __init__(self, model: Supervised, base: type) -> None:
        """`base` is the class whose steps a user's subclass may have replaced."""
        self._model, self._base = model, base

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        model = self._model
        if model.loss_fn is not None:
            return masked_loss(model.loss_fn, prediction, target, has_labels=model._has_labels)
        if prediction.shape != target.shape:
            raise DataError(
                f"The model predicts batches of shape {tuple(prediction.shape)}, but the targets "
                f"have shape {tuple(target.shape)}. Match the model's outputs to the targets, "
                "or pass a loss_fn that expects this."
            )
        return masked_mse(prediction, target)

    def train(self, inputs: Tensor, target: Tensor) -> dict[str, Any]:
        return self._step(inputs, target)[0]

    def score(self, inputs: Tensor, target: Tensor) -> tuple[dict[str, Any], float]:
        """Return the step's outputs, and how many samples' worth of targets it has."""
        model = self._model
        outputs, checks = self._step(inputs, target)
        labelled = 0 if "skipped" in outputs else checks.labelled or 1
        is_declared_labels = model.target_kind == "labels" and not model._is_distance
        gives_logits = is_classifier(model.loss_fn) or checks.saw_logits or is_declared_labels
        is_regression = target.is_floating_point() and not gives_logits
        if is_regression and outputs["prediction"].shape == target.shape:
            model.scores.update(outputs["prediction"], target)
        return outputs, len(target) * min(labelled, float((~target.isnan()).float().mean()))

    def scores(self) -> dict[str, Tensor]:
        if not (meter := self._model.scores).update_called:
            return {}
        scores = meter.compute()
        meter.reset()
        return scores

    def predict(self, inputs: Tensor, everywhere: bool) -> Tensor:
        return self._model(inputs.nan_to_num(0, 0, 0))

    def preview(self, inputs: Tensor, target: Tensor) -> None:
        """The usual picture suits it."""

    def prepare(
        self, train: Source | None, validation: list[Source], notes: dict[str, Any] | None
    ) -> dict[str, Any]:
        model = self._model
        if notes is not None:
            return take_as_before(model, notes)
        if model._has_position and train:
            set_up_time(model, train.samples)
        steps = (*BATCH_HOOKS, "training_step", "validation_step")
        has_own_steps = any(is_overridden(name, model, self._base) for name in steps)
        return set_up_target(model, train, validation, has_own_steps=has_own_steps)

    def _step(self, inputs: Tensor, target: Tensor) -> tuple[dict[str, Any], LabelChecks]:
        """Return a batch's outputs, and the record of what classification losses saw."""
        model, is_distance = self._model, self._model._is_distance
        may_be_empty = (model._begins_with_nan or not is_distance) and is_uniform(target)
        statistics = [(each, each.clone()) for each in model.buffers()] if may_be_empty else []
        prediction = model(inputs)
        if isinstance(prediction, Tensor) and isinstance(target, Tensor):
            prediction = centre_cropped(prediction, target)
        checks = LabelChecks(refuses=model._refuses_bad_labels)
        with nullcontext() if is_distance else checks:
            loss = model.loss(prediction, target)
        outputs = {"loss": loss, "prediction": prediction.detach(), "target": target}
        is_empty = may_be_empty and (
            checks.labelled == 0 or is_unlabelled(target, loss, has_labels=model._has_labels)
        )
        if not is_empty or not prediction.isfinite().all():
            return outputs, checks
        for buffer, before in statistics:
            buffer.data.copy_(before)  # through `data`, or the backward pass would object
        return outputs | {"loss": zero_loss(prediction, model.loss_fn), "skipped": True}, checks
