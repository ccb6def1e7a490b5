"""Taking a run's own checkpoints. The user's `ModelCheckpoint` and `CheckpointIO` play no part."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from livefit.errors import RunError
from livefit.files import appearing_whole, link_or_copy, sync_to_disk
from livefit.lightning_packages import is_a
from livefit.models.stored_loss import CHECKPOINT_KEY
from livefit.pickling.picklers import Definitions
from livefit.rank.best_metric import BestTracker
from livefit.rank.checkpoint_file import read_checkpoint, write_checkpoint
from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.compat.lightning_internals import dump_checkpoint
from livefit.rank.frozen_weights import FrozenWeights
from livefit.rank.held import Held
from livefit.rank.layer_states import describe_layers, has_finite_weights
from livefit.rank.loggers import logged_rows
from livefit.rank.session import Session
from livefit.rank.user_hooks import has_users_hook

_AVERAGING = ("callbacks.StochasticWeightAveraging", "callbacks.WeightAveraging")
_BEFORE_VALIDATION = ("on_validation_start", "on_validation_epoch_start")
_AFTER_TRAINING = ("on_train_end", "on_fit_end", "teardown")


class CheckpointSaver:
    """Every rank calls each method, at the same step."""

    def __init__(
        self,
        session: Session,
        held: Held,
        best: BestTracker,
        threads: list[int],
        origin: Callable[[], dict[str, Any]],
    ) -> None:
        """`origin` says which code the state comes from."""
        directory = session.directory
        self._checkpoints, self._frozen = directory.checkpoints, FrozenWeights(directory.job)
        self._group, self._recorder, self._clock = session.group, session.recorder, session.clock
        self._held, self._best, self._threads, self._origin = held, best, threads, origin
        # The weights of a model that livefit can build are read without unpickling.
        self._arguments, self._loss = (model := directory.manifest.model).arguments, model.loss
        self._limit = session.settings.keep_checkpoints
        self._before_validation = self._checkpoints.path / ".before-validation"
        self._holds_state = False
        self._background = ThreadPoolExecutor(1, "livefit-sync")
        self._syncing: Future[None] | None = None

    def hold_state_before_validation(self, trainer: Trainer) -> None:
        """A hook may swap the weights while validation lasts, as `WeightAveraging` does."""
        if has_users_hook(trainer, *_BEFORE_VALIDATION):
            content, self._holds_state = self._content(trainer), True
            if self._group.rank == 0:
                self._write(self._frozen.leave_out(content), self._before_validation, sync=False)

    def drop_held_state(self) -> None:
        if self._holds_state and self._group.rank == 0:
            self._before_validation.unlink(missing_ok=True)
        self._holds_state = False

    def save(self, trainer: Trainer, *, is_kept: bool = False) -> None:
        """Return once the file would survive a kill. It is synced to disk in the background.

        Until then no older checkpoint is deleted, so a power cut still leaves the one before.
        """
        self._recorder.flush()  # raises if a loss was not finite
        self._recorder.check_folder()
        step = trainer.global_step
        if self._recorder.fails_on_nan:
            _check_finite(trainer)
        content = None if self._holds_state else self._content(trainer)
        if self._group.rank == 0:
            self.await_disk()
            file = self._checkpoints.file(step)
            if content is None:
                with appearing_whole(file, sync=file.exists()) as draft:
                    link_or_copy(self._before_validation, draft)
            else:
                # One that the user asked for stands alone, since it may leave the run's folder.
                if not (is_kept or step in self._checkpoints.scores().asked):
                    content = self._frozen.leave_out(content)
                self._write(content, file, sync=file.exists())  # never risk a synced file
            if (value := self._best.value_at(step)) is not None:
                self._checkpoints.note_value(step, value)
            self._syncing = self._background.submit(self._sync, step)
            self._best.note_saved()
            self._recorder.event("checkpoint", value=value)
        self._group.gather(None)

    def await_disk(self) -> None:
        """Wait until the last checkpoint would survive a power cut, or raise why it would not."""
        syncing, self._syncing = self._syncing, None
        if syncing:
            syncing.result()

    def close(self) -> None:
        self._background.shutdown()
        self.drop_held_state()

    def keep(self, trainer: Trainer, name: str | None) -> None:
        if self._group.rank == 0:
            self._checkpoints.keep(trainer.global_step, name)
            self._recorder.event("kept", name=name)

    def save_final(self, trainer: Trainer, definitions: Definitions) -> None:
        """After `fit`, save the weights separately if a hook has changed them, as SWA does."""
        step = trainer.global_step
        if not has_users_hook(trainer, *_AFTER_TRAINING):
            return
        content = dump_checkpoint(trainer)
        if self._group.rank or not self._checkpoints.file(step).exists():
            return
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        is_averaged = any(is_a(each, kind) for each in callbacks for kind in _AVERAGING)
        if is_averaged or not self._has_same_weights(content, step, definitions):
            self._write(
                self._frozen.leave_out(content), self._checkpoints.final_file(step), sync=True
            )

    def _has_same_weights(
        self, content: dict[str, Any], step: int, definitions: Definitions
    ) -> bool:
        file, now = self._checkpoints.file(step), content["state_dict"]
        stored = read_checkpoint(file, lambda: definitions, mapped=True)["state_dict"]
        return stored.keys() == now.keys() and all(
            torch.equal(stored[name].nan_to_num(), weight.cpu().nan_to_num())
            for name, weight in now.items()
            if isinstance(weight, torch.Tensor) and weight.layout == torch.strided
        )

    def _content(self, trainer: Trainer) -> dict[str, Any]:
        position = epoch_loop(trainer).position(self._group.gather)
        content = dump_checkpoint(trainer)
        content["livefit"] = {
            "position": asdict(position),
            "layers": dict(describe_layers(trainer, self._group.gather)),
            "threads": self._threads,
            "logged_rows": logged_rows(trainer),
            "clock": self._clock.readings(),
            **self._held.state(),
            **self._origin(),
        }
        return content

    def _write(self, content: dict[str, Any], path: Path, *, sync: bool) -> None:
        if self._arguments is not None:  # for load_from_checkpoint
            content = {"hyper_parameters": self._arguments, CHECKPOINT_KEY: self._loss, **content}
        with appearing_whole(path, sync=sync) as draft, draft.open("wb") as file:
            write_checkpoint(content, file, weights_only=self._arguments is not None)

    def _sync(self, step: int) -> None:
        self._frozen.sync()
        sync_to_disk(self._checkpoints.file(step))
        self._checkpoints.register(step, self._limit)  # which also syncs the folder


def _check_finite(trainer: Trainer) -> None:
    if not has_finite_weights(trainer):
        raise RunError(
            f"The weights became NaN or infinite by step {trainer.global_step}. Lower the rate "
            "with set_lr(), and resume() from the last good checkpoint."
        )
