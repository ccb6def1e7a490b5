"""Callbacks that turn a fit in the caller's own process into a few steps, or into a replay."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import move_data_to_device

from livefit.loading.seeding import RandomState, seed_all
from livefit.models.knobs import put_into
from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.compat.replaced_methods import batches_from
from livefit.rank.debugging.failed_step import FailedStep, dataset_indices
from livefit.rank.debugging.nan_origin import NanOrigin
from livefit.rank.held import Held
from livefit.rank.resume_state import Position, ResumeState
from livefit.rank.rewinding import Stopped
from livefit.runs.changes import Change


class Debugger(Callback):
    def __init__(self, *, seeks_nan: bool) -> None:
        self._nan_origin = NanOrigin() if seeks_nan else None

    def begin(self, stored: ResumeState) -> ResumeState:
        """Return where training is to begin, given where the last checkpoint stands."""
        return stored

    def callbacks(self, held: Held) -> list[Callback]:
        self._held = held
        return [self, *filter(None, [self._nan_origin])]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._nan_origin:
            self._nan_origin.indices = partial(self._indices, trainer)

    def _indices(self, trainer: Trainer, number: int) -> list[int] | None:
        return dataset_indices(trainer, number)


class FewSteps(Debugger):
    """Lightning then validates and ends the epoch, so that those hooks are tried too."""

    def __init__(self, steps: int, *, seeks_nan: bool) -> None:
        super().__init__(seeks_nan=seeks_nan)
        self._left = steps

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self._left -= not epoch_loop(trainer).is_accumulating()
        trainer.should_stop |= self._left <= 0


class Retraining(Debugger):
    """Train from the last checkpoint, with the recorded changes, until past a step and an epoch."""

    def __init__(self, changes: list[Change], step: int, epoch: int, *, seeks_nan: bool) -> None:
        super().__init__(seeks_nan=seeks_nan)
        self._changes, self._step, self._epoch = list(changes), step, epoch

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        if trainer.global_step > self._step and trainer.current_epoch > self._epoch:
            raise Stopped
        self._held.take_due(trainer, self._changes)


class OneStep(Debugger):
    """Take the very step that a rank kept when it failed."""

    def __init__(self, failed: FailedStep, seed: int, *, seeks_nan: bool) -> None:
        super().__init__(seeks_nan=seeks_nan)
        self._failed, self._seed, self._until_taken = failed, seed, ExitStack()

    def begin(self, stored: ResumeState) -> ResumeState:
        return stored.changed(position=Position(self._failed.step, self._failed.epoch))

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_train_start(trainer, module)
        epoch_loop(trainer).first_number = self._failed.number or 0
        self._until_taken.enter_context(batches_from(trainer, partial(self._take_over, trainer)))

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, number: int) -> None:
        failed = self._failed
        if failed.random:
            RandomState(*failed.random).restore()
        else:
            seed_all(self._seed, "batch", failed.epoch, number, failed.rank)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        raise Stopped

    def _indices(self, trainer: Trainer, number: int) -> list[int] | None:
        return self._failed.indices

    def _take_over(self, trainer: Trainer, *args: Any, **options: Any) -> Any:
        """Lightning has begun the epoch, and asks for its first batch on the device."""
        failed, module = self._failed, trainer.lightning_module
        self._until_taken.close()
        module.load_state_dict(failed.weights)
        put_into(module, failed.values)
        if failed.number is None:
            epoch_loop(trainer).validate_now()
            raise Stopped
        return move_data_to_device(failed.batch, module.device)
