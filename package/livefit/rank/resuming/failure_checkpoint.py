"""Saving a checkpoint when the user's code fails, from just before the part that failed."""

from contextlib import suppress
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from livefit.errors import DivergedError
from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.compat.marks import Marks
from livefit.rank.group import Group
from livefit.rank.resuming.gathered import users_objects
from livefit.rank.resuming.saver import CheckpointSaver


class FailureCheckpoint(Callback):
    """Once the optimizer has begun its work, a step cannot be undone, and nothing is saved."""

    def __init__(self, group: Group, saver: CheckpointSaver) -> None:
        self._group, self._saver = group, saver
        self._marks: Marks | None = None
        self._step: int | None = None
        """The step of the last mark, for as long as that can be gone back to."""
        self._are_batches_over = False

    def before_batches(self, trainer: Trainer) -> None:
        self._marks, self._are_batches_over = Marks(trainer, users_objects(trainer).values()), False

    def mark(self, trainer: Trainer) -> None:
        assert self._marks
        self._marks.mark()
        self._step = trainer.global_step

    def after_batches(self, trainer: Trainer) -> None:
        self.mark(trainer)
        self._are_batches_over = True

    def forget(self, *args: Any) -> None:
        self._step = None

    on_train_epoch_start = on_train_end = forget  # type: ignore[assignment]
    on_before_optimizer_step = on_train_batch_end = forget  # type: ignore[assignment]

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not (trainer.sanity_checking or epoch_loop(trainer).is_accumulating()):
            self.mark(trainer)

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Any) -> None:
        """The gradients of earlier batches are about to be added to."""
        earlier = epoch_loop(trainer).batches_done() % trainer.accumulate_grad_batches
        if earlier or not module.automatic_optimization:
            self.forget()

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        if not isinstance(error, Exception) or isinstance(error, DivergedError):
            return
        marks, saver = self._marks, self._saver
        if marks is None or self._step != trainer.global_step or saver.has_saved(self._step):
            return
        # The failure itself matters more.
        with suppress(Exception), marks.undone():
            has_changed = self._are_batches_over and saver.has_model_changed(trainer)
            if saver.holds_state or (marks.are_weights_unchanged() and not has_changed):
                self._save_if_all_fail(trainer)

    def _save_if_all_fail(self, trainer: Trainer) -> None:
        place = trainer.global_step, epoch_loop(trainer).batches_done(), trainer.validating
        if self._group.have_all_failed(f"{place} {self._are_batches_over}"):
            self._saver.save(trainer, is_scored=self._are_batches_over)
            self._saver.await_disk()
