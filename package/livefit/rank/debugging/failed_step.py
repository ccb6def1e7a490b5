"""Keeping the step in which a rank fails, so that `run.debug()` can take it again at once."""

import inspect
import math
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from livefit.files import appearing_whole
from livefit.loading.loaders import Loader
from livefit.loading.samplers import TrainingBatches
from livefit.loading.seeding import RandomState
from livefit.models.compat import version_of
from livefit.models.knobs import module_knobs
from livefit.pickling.picklers import Pickler
from livefit.pickling.spawning import is_stand_in
from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.layer_states import has_finite_weights
from livefit.rank.recorder import Recorder
from livefit.runs.settable import Setting

FAILED_STEPS = "failed-step-*.pkl"


class FailedStep(NamedTuple):
    rank: int
    step: int
    epoch: int
    weights: dict[str, Tensor]
    values: dict[str, Setting]
    """The model's plain attributes, by path."""
    number: int | None = None
    """The batch's number in its epoch, or None if a validation failed."""
    batch: Any = None
    indices: list[int] | None = None
    random: list[Any] | None = None
    """The generators' state before the step, if they are not seeded by position."""


class FailedStepKeeper(Callback):
    """It calls nothing that could wait for another rank, since those are still training."""

    def __init__(self, folder: Path, recorder: Recorder, *, keeps_random: bool, gpu: bool) -> None:
        self._folder, self._recorder = folder, recorder
        self._keeps_random, self._gpu = keeps_random, gpu
        self._begun: tuple[Any, ...] | None = None

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, number: int) -> None:
        random = RandomState.now(gpu=self._gpu) if self._keeps_random else None
        kept = copy(batch) if isinstance(batch, list | dict) else batch
        self._begun = trainer.global_step, number, kept, _versions(batch), random

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        """Fail while the weights are still good. On a GPU, reading the loss would mean waiting."""
        recorder = self._recorder
        is_checked = recorder.fails_on_nan and not recorder.outlives_nan and loss.is_cpu
        if is_checked and module.automatic_optimization and not math.isfinite(loss.item()):
            raise recorder.divergence(loss.item(), trainer.global_step + 1)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self._begun = None

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._begun = None if trainer.sanity_checking else ()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._begun = None

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        with suppress(Exception):  # the failure itself matters more
            if isinstance(error, Exception) and (failed := self._describe(trainer, module)):
                file = self._folder / FAILED_STEPS.replace("*", str(failed.rank))
                with appearing_whole(file, sync=False) as draft, draft.open("wb") as content:
                    Pickler(content, by_value=is_stand_in).dump(failed._asdict())

    def _describe(self, trainer: Trainer, module: LightningModule) -> FailedStep | None:
        """Return None unless the weights and the batch are still as the step found them."""
        was_earlier = (self._recorder.diverged_at or math.inf) <= trainer.global_step
        if self._begun is None or was_earlier or not has_finite_weights(trainer):
            return None
        values = {path: knob.value for path, knob in module_knobs(module).items()}
        place = trainer.global_rank, trainer.global_step, trainer.current_epoch
        failed = FailedStep(*place, module.state_dict(), values)
        if not self._begun:
            return failed
        step, number, batch, versions, random = self._begun
        fetches_itself = "dataloader_iter" in inspect.signature(module.training_step).parameters
        if step != trainer.global_step or versions != _versions(batch) or fetches_itself:
            return None
        indices, random = dataset_indices(trainer, number), random and random.plain()
        return failed._replace(number=number, batch=batch, indices=indices, random=random)


def dataset_indices(trainer: Trainer, number: int) -> list[int] | None:
    """Say which samples are in a batch of this epoch, if livefit's own sampler chose them."""
    loader = trainer.train_dataloader
    if not (isinstance(loader, Loader) and isinstance(loader.batches, TrainingBatches)):
        return None
    keys = next(islice(loader.batches, number - epoch_loop(trainer).place()[1], None))
    return [index for _, index in keys]


def _versions(batch: Any) -> list[int]:
    batch = list(batch.values()) if isinstance(batch, Mapping) else batch
    items = batch if isinstance(batch, list | tuple) else [batch]
    return [version_of(each) for each in items if isinstance(each, Tensor)]
