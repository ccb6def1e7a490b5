"""Taking a run's own checkpoints. The user's `ModelCheckpoint` and `CheckpointIO` play no part."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from lightning.pytorch import Trainer

from livefit.errors import DivergedError
from livefit.files import appearing_whole, link_or_copy, sync_to_disk
from livefit.lightning_packages import is_a
from livefit.rank.attaching import has_users_hook, may_change_model
from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.compat.lightning_internals import dump_checkpoint, restore_states
from livefit.rank.held import Held
from livefit.rank.layer_states import describe_layers, has_finite_weights
from livefit.rank.recorder import AFTER_DIVERGENCE
from livefit.rank.recording.best_metric import BestTracker
from livefit.rank.resume_state import Checkpoint, Origin
from livefit.rank.resuming.checkpoint_file import copy_from_gpu, read_checkpoint, write_checkpoint
from livefit.rank.resuming.frozen_weights import FrozenWeights, checksums, checksums_in
from livefit.rank.resuming.gathered import ChangedAttributes, Gathered
from livefit.rank.resuming.loggers import logged_rows
from livefit.rank.session import Session
from livefit.runs.checkpoints import is_whole
from livefit.runs.saved import Saved
from livefit.runs.settable import Setting
from livefit.runs.upgrade import attributes_in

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
        gathered: Gathered,
        threads: list[int],
        origin: Callable[[], Origin],
    ) -> None:
        directory = session.directory
        self._checkpoints, self._frozen = directory.checkpoints, FrozenWeights(directory.job)
        self._group, self._recorder, self._clock = session.group, session.recorder, session.clock
        self._held, self._best, self._threads, self._origin = held, best, threads, origin
        # The weights of a model that livefit can build are read without unpickling.
        self._arguments, self._loss = (model := directory.manifest.model).arguments, model.loss
        self._limit = session.settings.keep_checkpoints
        self._held_file = self._checkpoints.path / ".held"
        self.holds_state = False
        self._background = ThreadPoolExecutor(1, "livefit-sync")
        self._syncing: Future[None] | None = None
        self._definitions, self._saved = session.job.definitions, Saved(0)
        self._changed = ChangedAttributes(session.job.model)
        self._validated: tuple[int, dict[str, Setting]] = -1, {}
        self._gathered, self._saved_step = gathered, -1
        self._scored_weights: object = None

    def start(self, trainer: Trainer) -> None:
        self._saved_step = trainer.global_step
        self._changed.start(trainer.lightning_module)

    def has_saved(self, step: int) -> bool:
        """Whether a resume would begin at this step, as things are."""
        return step == self._saved_step

    def guard_score(self, trainer: Trainer) -> bool:
        """After an epoch's batches, return whether a hook at its end may change the weights."""
        may_change = may_change_model(trainer, "on_train_epoch_end")
        self._scored_weights = may_change and checksums(trainer.lightning_module.state_dict())
        return may_change

    def has_model_changed(self, trainer: Trainer) -> bool:
        """Whether the weights have changed since `guard_score`."""
        before = self._scored_weights
        return bool(before) and before != checksums(trainer.lightning_module.state_dict())

    def attributes(self, trainer: Trainer) -> dict[str, Setting]:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        holders = (getattr(each, "_held", None) for each in callbacks)  # `ReplayChanges` has one
        by_hand = {path for e in holders if isinstance(e, Held) for path in e.values.values}
        return self._changed.of(trainer.lightning_module, by_hand)

    def note_validated(self, trainer: Trainer) -> None:
        """A hook at the end of the epoch may change an attribute that the score depends on."""
        self._validated = trainer.global_step, self.attributes(trainer)

    def hold_state_before_validation(self, trainer: Trainer) -> None:
        """A hook may swap the weights while validation lasts, as `WeightAveraging` does."""
        if has_users_hook(trainer, *_BEFORE_VALIDATION):
            self.hold_state(trainer)

    def hold_state(self, trainer: Trainer) -> None:
        """Until it is dropped, `save` takes this state in place of the present one."""
        content, self.holds_state = self._content(trainer), True
        if self._group.rank == 0:
            self._write(self._frozen.leave_out(content), self._held_file, sync=False)

    def put_held_state_back(self, trainer: Trainer) -> None:
        """A validation that is stopped never calls the hook that would swap the weights back."""
        if self.holds_state and self._group.rank == 0:
            content = read_checkpoint(self._held_file, lambda: self._definitions)
            content.get("callbacks", {}).pop(self._clock.state_key, None)
            restore_states(trainer, content)

    def drop_held_state(self) -> None:
        if self.holds_state and self._group.rank == 0:
            self._held_file.unlink(missing_ok=True)
        self.holds_state = False

    def save(self, trainer: Trainer, *, is_kept: bool = False, is_scored: bool = False) -> None:
        """From a CPU the file is written at once, and from a GPU beside the next steps.

        No older checkpoint is deleted until it is synced, so a power cut leaves the one before.
        It `is_scored` if no command can have changed the model since its metrics were measured.
        """
        self._recorder.flush()  # raises if a loss was not finite
        self._recorder.check_folder()
        step = trainer.global_step
        if self._recorder.fails_on_nan:
            _check_finite(trainer)
        content = None if self.holds_state else self._content(trainer, is_scored=is_scored)
        if self._group.rank == 0:
            self.await_disk()
            self._saved = saved = self._place_for(content or self._held_file, step)
            # One that the user asked for stands alone, since it may leave the run's folder.
            if content and not (is_kept or saved in self._checkpoints.scores().asked):
                content = self._frozen.leave_out(content)
            value = self._best.value_at(step) if is_scored else None
            if copying := content and copy_from_gpu(content, trainer.lightning_module.device):
                self._syncing = self._background.submit(self._store_copy, copying, saved, value)
            else:
                self._store(content, saved, value)
                self._syncing = self._background.submit(self._sync, saved)
            self._best.note_saved(value)
            self._recorder.event("checkpoint", value=value)
        self._saved_step = step
        self._group.gather(None)

    def await_disk(self) -> None:
        """Wait until the last checkpoint would survive a power cut, or raise why it would not."""
        syncing, self._syncing = self._syncing, None
        if syncing:
            syncing.result()

    def close(self) -> None:
        self._background.shutdown()
        self.drop_held_state()

    def keep(self, name: str | None) -> None:
        """Keep the one that has just been saved."""
        if self._group.rank == 0:
            self._checkpoints.keep(self._saved, name)
            self._recorder.event("kept", name=name)

    def save_final(self, trainer: Trainer) -> None:
        """After `fit`, save the weights separately if a hook has changed them, as SWA does."""
        if not has_users_hook(trainer, *_AFTER_TRAINING):
            return
        content, last = dump_checkpoint(trainer), self._checkpoints.newest()
        if self._group.rank or last is None or last.step != trainer.global_step:
            return
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        is_averaged = any(is_a(each, kind) for each in callbacks for kind in _AVERAGING)
        stored = self._read(self._checkpoints.file(last))
        if is_averaged or checksums_in(content) != checksums_in(stored):
            content["livefit"] = {"attributes": self.attributes(trainer), **self._origin()}
            file = self._checkpoints.final_file(last.step)
            self._write(self._frozen.leave_out(content), file, sync=True)

    def _place_for(self, new: Checkpoint | Path, step: int) -> Saved:
        """It replaces one of the same model, and so inherits its score and its names."""
        last = max(self._checkpoints.all(), default=None)
        if last is None or last.step != step:
            return Saved(step)
        file = self._checkpoints.file(last)
        is_same = is_whole(file) and self._model_in(file) == self._model_in(new)
        return last if is_same else Saved(step, last.version + 1)

    def _model_in(self, checkpoint: Checkpoint | Path) -> object:
        content = self._read(checkpoint) if isinstance(checkpoint, Path) else checkpoint
        attributes = repr(sorted(attributes_in(content).items()))  # in which NaN equals NaN
        return content["livefit"].get("code"), attributes, checksums_in(content)

    def _read(self, file: Path) -> Checkpoint:
        return read_checkpoint(file, lambda: self._definitions, mapped=True, whole=False)

    def _content(self, trainer: Trainer, *, is_scored: bool = False) -> Checkpoint:
        step, attributes = self._validated
        if not (is_scored and step == trainer.global_step):
            # A value that was set during a validation has not been applied yet.
            given, held = self._changed.given, self._held.values.values.items()
            attributes = self.attributes(trainer)
            attributes |= {path: value for path, value in held if given.get(path, value) != value}
        position = epoch_loop(trainer).position(self._group.gather)
        gathered = self._group.gather(self._gathered.state(trainer))
        content = dump_checkpoint(trainer)
        content["livefit"] = {
            "gathered": gathered if any(each is not None for each in gathered) else [],
            "position": asdict(position),
            "layers": dict(describe_layers(trainer, self._group.gather)),
            "threads": self._threads,
            "logged_rows": logged_rows(trainer),
            "clock": self._clock.readings(),
            "attributes": attributes,
            **self._held.state(),
            **self._origin(),
        }
        return content

    def _write(self, content: Checkpoint, path: Path, *, sync: bool) -> None:
        if self._arguments is not None:  # for load_from_checkpoint
            content = {"hyper_parameters": self._arguments, "livefit_loss": self._loss, **content}
        with appearing_whole(path, sync=sync) as draft, draft.open("wb") as file:
            write_checkpoint(content, file, weights_only=self._arguments is not None)

    def _store(self, content: Checkpoint | None, saved: Saved, value: float | None) -> None:
        """Without `content`, it is the state that is held."""
        file = self._checkpoints.file(saved)
        if content is None:
            with appearing_whole(file, sync=file.exists()) as draft:
                link_or_copy(self._held_file, draft)
        else:
            self._write(content, file, sync=file.exists())  # never risk a synced file
        if value is not None:
            self._checkpoints.note_value(saved, value)

    def _store_copy(
        self, copied: Callable[[], Checkpoint], saved: Saved, value: float | None
    ) -> None:
        self._store(copied(), saved, value)
        self._sync(saved)

    def _sync(self, saved: Saved) -> None:
        self._frozen.sync()
        sync_to_disk(self._checkpoints.file(saved))
        self._checkpoints.register(saved, self._limit)  # which also syncs the folder


def _check_finite(trainer: Trainer) -> None:
    if not has_finite_weights(trainer):
        raise DivergedError(
            f"The weights became NaN or infinite by step {trainer.global_step}. {AFTER_DIVERGENCE}"
        )
