"""The task of a model without classes. Its targets are values, or labels for the user's loss."""

import cmath
import math
from contextlib import nullcontext, suppress
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import IterableDataset, default_collate, default_convert

from livefit.errors import DataError
from livefit.hooks import Source, call_hook
from livefit.models.batches import keep_buffers, zero_loss
from livefit.models.compat import shallow_copy
from livefit.models.modes import evaluating
from livefit.models.rebuilding import recipe_from_networks
from livefit.models.task import Finding, Notes, Outputs, Pairs, Supervised, held_out, sample_pairs
from livefit.models.upgrade import missing_notes
from livefit.models.values.targets import (
    LabelChecks,
    centre_cropped,
    in_words,
    is_classifier,
    is_torchs,
    masked_loss,
    masked_mse,
)
from livefit.tasks.classes import NO_LABEL

BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_DISTINCT_KEPT = 256
_FEW_CLASSES = 32


class Regression:
    classes = monitor = None
    optimizer: ClassVar[dict[str, object]] = {"kind": "adam"}
    scales_inputs = is_scheduled = False

    def __init__(self, model: Supervised, scaling: str | None = None) -> None:
        self.model, self.scaling = model, scaling

    @property
    def gives_values(self) -> bool:
        return self.model._is_distance

    @property
    def has_labels(self) -> bool:
        return (self.model.target_kind or self.model._found[0]) == "labels"

    def forward(self, inputs: Tensor) -> Tensor:
        return self.model.network(inputs)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        model = self.model
        if model.loss_fn is not None:
            facts = {"has_labels": self.has_labels, "is_whole": model._is_usual}
            return masked_loss(model.loss_fn, prediction, target, **facts)
        if prediction.shape != target.shape:
            raise DataError(
                f"The model predicts batches of shape {tuple(prediction.shape)}, but the targets "
                f"have shape {tuple(target.shape)}. Match the model's outputs to the targets, "
                "or pass a loss_fn that expects this."
            )
        return masked_mse(prediction, target)

    def made_usual(self, inputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor] | None:
        model = self.model
        if not model._is_distance:
            (least, most), (low, high) = _range_of(target), model._checked
            is_usual = low <= least < most <= high
        elif model.loss_fn is None:
            is_usual = not (_begins_with_nan(target) and target.isnan().all())
        else:
            is_usual = not target.sum().isnan()
        return (inputs, target) if is_usual else None

    def is_usual_throughout(self, inputs: Tensor, targets: Tensor) -> bool:
        return self.model._is_distance and not targets.isnan().any()

    def train(self, inputs: Tensor, target: Tensor) -> Outputs:
        model = self.model
        outputs, checks = self._step(inputs, target)
        if not (model._is_usual or model._is_distance) and isinstance(target, Tensor):
            least, most = (-math.inf, math.inf) if checks.labels is None else _range_of(target)
            model._checked = min(model._checked[0], least), max(model._checked[1], most)
        return outputs

    def score(self, inputs: Tensor, target: Tensor) -> tuple[Outputs, float]:
        """Return the step's outputs, and how many samples' worth of targets it has."""
        model = self.model
        outputs, checks = self._step(inputs, target)
        labelled = 0 if "skipped" in outputs else checks.labelled or 1
        is_declared_labels = model.target_kind == "labels" and not model._is_distance
        gives_logits = is_classifier(model.loss_fn) or checks.saw_logits or is_declared_labels
        is_regression = target.is_floating_point() and not gives_logits
        if is_regression and outputs["prediction"].shape == target.shape:
            model.scores.update(outputs["prediction"], target)
        return outputs, len(target) * min(labelled, float((~target.isnan()).float().mean()))

    def scores(self) -> dict[str, Tensor]:
        meter = self.model.scores
        scores = meter.compute() if meter.update_called else {}
        meter.reset()
        return scores

    def predict(self, inputs: Tensor, everywhere: bool) -> Tensor:
        return self.model(inputs.nan_to_num(0, 0, 0))

    def preview(self, batch: Any) -> None:
        """The usual picture suits it."""

    def doubt(self, array: Any) -> str:
        return ""

    def scored_on(self, data: Any) -> Any:
        geometry = call_hook(self.model, "geometry")
        return held_out(self.model, data, geometry, marks_gaps=False, takes_nan=self.gives_values)

    def recipe(self) -> tuple[Any, ...] | None:
        model = self.model
        return recipe_from_networks(model, model.network, target_kind=model.target_kind)

    def prepare(self, train: Source | None, validation: list[Source], notes: Notes | None) -> Notes:
        """Every rank calls this. A resumed run takes the target as it did when it began."""
        model = self.model
        if notes is None:
            model._found = (None, "")
            return self.set_up(train, validation)
        notes = notes or missing_notes(model)
        model._found, model._refuses_bad_labels = notes["found"], not notes.get("unchecked")
        return notes

    def set_up(self, train: Source | None, validation: list[Source]) -> Notes:
        """Decide the kind of the target."""
        model = self.model
        source = train or (validation[0] if len(validation) == 1 else None)
        if source and model._found[0] != "values":  # labels that are found are still to be checked
            found = self._inspect(source)
            model._found = model._found if model._found[0] else found
        model._found = model.trainer.strategy.broadcast(model._found)
        for each in validation if train and self.has_labels else ():
            self._inspect(each)
        return {"found": model._found, "remarks": {"target": self._remark()}}

    def _inspect(self, source: Source) -> Finding:
        """Read no samples if the kind does not matter, or if a stream would lose them."""
        model, pairs = self.model, None
        matters = self.scales_inputs or not model._is_distance
        if matters and not isinstance(source.samples, IterableDataset):
            # Samples need not be pairs of tensors, since a collate_fn may make those.
            with suppress(AttributeError, LookupError, RuntimeError, TypeError, ValueError):
                pairs = sample_pairs(source.samples)
        if not pairs:
            return None, ""
        # Refuse a bad label only if no user code could fix it before it reaches the loss.
        module = getattr(model.trainer, "datamodule", None)
        may_be_fixed = (
            model._overrides(*BATCH_HOOKS, "training_step", "validation_step")
            or any(is_overridden(name, module) for name in BATCH_HOOKS)
            or source.collate_fn not in (default_collate, default_convert)
        )
        return find_kind(model, pairs, refuses=not may_be_fixed)

    def _remark(self) -> str:
        model, values = self.model, self.model._found[1]
        kind, other = ("labels", "values") if self.has_labels else ("values", "labels")
        is_scaled = self.scaling and kind == "values"
        effect = "is scaled for the loss" if is_scaled else "reaches the loss unscaled"
        if model.target_kind:
            return f"The target is taken as {kind}, as target_kind says, and {effect}."
        if model._is_distance and kind == "values" and values.startswith("values from"):
            return f"The target is taken as values, and {effect}."
        holds = f" holds {values}. It" if values else ""
        advice = f"If it is {other}, give the model target_kind={other!r}."
        if kind == "labels" and values == "0 and 255":
            advice = "If 255 means 1 and your loss does not divide by it, use `mask > 0`."
        return f"The target{holds} is taken as {kind}, and {effect}. {advice}"

    def _step(self, inputs: Tensor, target: Tensor) -> tuple[Outputs, LabelChecks]:
        """Return a batch's outputs, and the record of what classification losses saw."""
        model, is_distance = self.model, self.model._is_distance
        is_doubtful = not model._is_usual and isinstance(target, Tensor) and target.numel()
        may_be_empty = is_doubtful and (not is_distance or _begins_with_nan(target))
        may_be_empty = may_be_empty and _is_uniform(target)
        put_back = keep_buffers(model) if may_be_empty else None
        prediction = model(inputs)
        if isinstance(prediction, Tensor) and isinstance(target, Tensor):
            prediction = centre_cropped(prediction, target)
        checks = LabelChecks(refuses=model._refuses_bad_labels)
        is_spared = is_distance or (model._is_usual and not target.is_cpu)  # it would have to wait
        with nullcontext() if is_spared else checks:
            loss = model.loss(prediction, target)
        outputs = Outputs(loss=loss, prediction=prediction.detach(), target=target)
        is_empty = may_be_empty and (checks.labelled == 0 or self._is_unlabelled(target, loss))
        if put_back and is_empty and prediction.isfinite().all():
            put_back()
            outputs.update({"loss": zero_loss(prediction, model.loss_fn), "skipped": True})
        return outputs, checks

    def _is_unlabelled(self, target: Tensor, loss: Tensor) -> bool:
        """Whether a uniform target is all NaN, or is an ignore value that made the loss NaN."""
        values = target.float()
        is_marked = self.has_labels and ((values == 255) | (values == -100)).any()
        return bool(values.isnan().all() or (is_marked and loss.isnan().all()))


def _begins_with_nan(target: Tensor) -> bool:
    return cmath.isnan(target.as_strided((), ()).item())


def _range_of(target: Tensor) -> tuple[float, float]:
    """Both ends are NaN if any value is."""
    least, most = target.abs().aminmax() if target.is_complex() else target.aminmax()
    return float(least), float(most)


def _is_uniform(target: Tensor) -> bool:
    """Whether the target holds at most one value besides NaN, as a batch without labels does."""
    known = target[~target.isnan()]
    return bool((known == known[:1]).all())


def find_kind(model: Supervised, pairs: Pairs, *, refuses: bool) -> Finding:
    """Return the model's `target_kind` if it is set, or else infer the kind from the targets.

    Labels are small whole numbers, or whatever the loss passes to one of torch's classification
    losses. With `refuses`, labels that the loss cannot take raise an error.
    """
    values, (inputs, target) = _distinct_targets(pairs), pairs[0]
    if not len(values) or model.target_kind == "values":
        return model.target_kind or "values", in_words(values)
    are_classes = bool((~values.frac().bool() & ((values >= -1) | (values == NO_LABEL))).all())
    # Under a distance loss such as the squared error, 255 is a brightness and not a label.
    highest = _FEW_CLASSES - 1 if model._is_distance else 255
    are_few = len(values) <= _FEW_CLASSES and bool(values[-1] <= highest)
    are_labels = model.target_kind == "labels" or (are_classes and are_few)
    if model._is_distance:
        return "labels" if are_labels else "values", in_words(values)

    checks, trial = LabelChecks(refuses=refuses), _batch_containing(values, target).to(model.device)
    prediction = None
    try:
        with evaluating(model):
            dtype = model.dtype if inputs.is_floating_point() else inputs.dtype
            prediction = centre_cropped(
                model(inputs[None].to(model.device, dtype, copy=True)), trial
            )
        are_labels |= are_classes and prediction.shape[1:] != target.shape
        may_be_soft = values[0] >= 0 and values[-1] <= 1
        if are_labels or may_be_soft or is_torchs(model.loss_fn):
            copy = shallow_copy(model)  # its loss may keep a state, and gets the target unscaled
            copy.loss_fn, copy.target_kind = deepcopy(model.loss_fn), "labels"
            with torch.no_grad(), checks:
                copy.loss(prediction.expand(len(trial), *prediction.shape[1:]), trial)
    except Exception as error:  # of the user's network or loss; training reports it on a real batch
        is_bad_label = isinstance(error, DataError) and prediction is not None
        if is_bad_label and refuses:
            raise
        are_labels |= is_bad_label
    if checks.labels is not None:
        are_labels |= checks.labels.flatten().double().equal(trial.flatten().double())
    return "labels" if are_labels else "values", in_words(values)


def _distinct_targets(pairs: Pairs) -> Tensor:
    """Return the distinct finite values, sorted. Of very many, keep the lowest and the highest."""
    found = np.empty(0)
    for _, target in pairs:
        values = target.detach().double().cpu().numpy().ravel()
        values = values[np.isfinite(values)]
        if len(found) == _DISTINCT_KEPT:  # sorting them all would take a second
            values = values[(values < found[0]) | (values > found[-1])]
        found = np.union1d(found, values)
        found = np.delete(found, slice(_DISTINCT_KEPT // 2, -_DISTINCT_KEPT // 2))
    return torch.from_numpy(found)


def _batch_containing(values: Tensor, like: Tensor) -> Tensor:
    """Build the smallest batch of targets shaped as `like` that contains each of the values."""
    rows = -(-len(values) // like.numel())
    places = torch.arange(rows * like.numel()) % len(values)
    return values[places].to(like.dtype).view(rows, *like.shape)
