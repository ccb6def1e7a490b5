"""Taking a run's own checkpoints. The user's `ModelCheckpoint` and `CheckpointIO` play no part."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging

from livefit.errors import RunError
from livefit.files import appearing_whole, sync_to_disk
from livefit.models.stored_loss import CHECKPOINT_KEY
from livefit.pickling.picklers import Definitions
from livefit.rank.best_metric import BestTracker
from livefit.rank.checkpoint_file import read_checkpoint, write_checkpoint
from livefit.rank.clock import Clock
from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.compat.lightning_internals import dump_checkpoint
from livefit.rank.group import Group
from livefit.rank.held import Held
from livefit.rank.layer_states import describe_layers
from livefit.rank.loggers import logged_rows
from livefit.rank.recorder import Recorder
from livefit.rank.user_hooks import has_users_hook
from livefit.runs.directory import RunDirectory

_AVERAGING = (StochasticWeightAveraging, WeightAveraging)
_BEFORE_VALIDATION = ("on_validation_start", "on_validation_epoch_start")
_AFTER_TRAINING = ("on_train_end", "on_fit_end", "teardown")


class CheckpointSaver:
    """Every rank calls each method, at the same step."""

    def __init__(
        self,
        directory: RunDirectory,
        group: Group,
        recorder: Recorder,
        clock: Clock,
        held: Held,
        best: BestTracker,
    ) -> None:
        self._checkpoints = directory.checkpoints
        self._group, self._recorder, self._clock = group, recorder, clock
        self._held, self._best = held, best
        # The weights of a model that livefit can build are read without unpickling.
        self._arguments, self._loss = (model := directory.manifest.model).arguments, model.loss
        self._limit = directory.manifest.settings.keep_checkpoints
        self._before_validation: BytesIO | None = None
        self.threads: list[int] = []
        self.origin: Callable[[], dict[str, Any]] = dict
        """It says which code the state comes from."""
        self._background = ThreadPoolExecutor(1, "livefit-sync")
        self._syncing: Future[None] | None = None

    def hold_state_before_validation(self, trainer: Trainer) -> None:
        """A hook may swap the weights while validation lasts, as `WeightAveraging` does."""
        if has_users_hook(trainer, *_BEFORE_VALIDATION):
            content, self._before_validation = self._content(trainer), BytesIO()
            if self._group.rank == 0:
                self._serialise(content, self._before_validation)

    def drop_held_state(self) -> None:
        self._before_validation = None

    def save(self, trainer: Trainer) -> None:
        """Return once the file would survive a kill. It is synced to disk in the background.

        Until then no older checkpoint is deleted, so a power cut still leaves the one before.
        """
        self._recorder.flush()  # raises if a loss was not finite
        step = trainer.global_step
        if self._recorder.fails_on_nan:
            _check_finite(trainer)
        content = self._before_validation or self._content(trainer)
        if self._group.rank == 0:
            self.await_disk()
            file = self._checkpoints.file(step)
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
        is_averaged = any(isinstance(each, _AVERAGING) for each in trainer.callbacks)  # type: ignore[attr-defined]
        if is_averaged or not self._has_same_weights(content, step, definitions):
            self._write(content, self._checkpoints.final_file(step), sync=True)

    def _has_same_weights(
        self, content: dict[str, Any], step: int, definitions: Definitions
    ) -> bool:
        stored = read_checkpoint(self._checkpoints.file(step), lambda: definitions)["state_dict"]
        now = content["state_dict"]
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
            "threads": self.threads,
            "logged_rows": logged_rows(trainer),
            "clock": self._clock.readings(),
            **self._held.state(),
            **self.origin(),
        }
        return content

    def _serialise(self, content: dict[str, Any], file: IO[bytes]) -> None:
        if self._arguments is not None:  # for load_from_checkpoint
            content = {"hyper_parameters": self._arguments, CHECKPOINT_KEY: self._loss, **content}
        write_checkpoint(content, file, weights_only=self._arguments is not None)

    def _write(self, content: dict[str, Any] | BytesIO, path: Path, *, sync: bool) -> None:
        with appearing_whole(path, sync=sync) as draft, draft.open("wb") as file:
            if isinstance(content, BytesIO):
                file.write(content.getbuffer())
            else:
                self._serialise(content, file)

    def _sync(self, step: int) -> None:
        sync_to_disk(self._checkpoints.file(step))
        self._checkpoints.register(step, self._limit)  # which also syncs the folder


def has_finite_weights(trainer: Trainer) -> bool:
    weights = trainer.lightning_module.parameters()
    verdicts = [each.isfinite().all() for each in weights if not torch.nn.parameter.is_lazy(each)]
    return all(verdicts)  # read only now, so that a GPU is waited for once


def _check_finite(trainer: Trainer) -> None:
    if not has_finite_weights(trainer):
        raise RunError(
            f"The weights became NaN or infinite by step {trainer.global_step}. Lower the rate "
            "with set_lr(), and resume() from the last good checkpoint."
        )
