"""Starting an attempt from the run's last whole checkpoint."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities.parsing import lightning_setattr

from livefit.lightning_packages import is_a
from livefit.rank.attaching import has_users_hook, is_search
from livefit.rank.clock import Clock
from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.compat.lightning_internals import batch_size_attribute, restore_states
from livefit.rank.compat.replaced_methods import instead_of_search, loading_by
from livefit.rank.debugging.failed_step import FAILED_STEPS
from livefit.rank.group import Group
from livefit.rank.job import Job
from livefit.rank.layer_states import restore_layers
from livefit.rank.resume_state import Checkpoint, Origin, Position, ResumeState
from livefit.rank.resuming.checkpoint_file import read_checkpoint
from livefit.runs.code import code_changes, code_versions
from livefit.runs.directory import MANIFEST, RunDirectory


class Restorer(Callback):
    """Restore what Lightning's own loading leaves out. This callback comes before all others."""

    def __init__(self, directory: RunDirectory, group: Group, job: Job, clock: Clock) -> None:
        self._directory, self._definitions, self._clock = directory, job.definitions, clock
        self._replaced = ExitStack()
        checkpoints = directory.checkpoints
        saved = checkpoints.newest(thorough=True)
        damaged = checkpoints.after(saved)
        group.gather(None)  # all ranks must have read before rank 0 deletes damaged files
        self.notice = ""
        if damaged:
            fallback = f"step {saved.step}" if saved else "the beginning"
            self.notice = (
                f"The checkpoint of step {damaged[-1].step} is damaged, so this resumed from "
                f"{fallback}."
            )
        if group.rank == 0:
            checkpoints.forget_after(saved)
            directory.previews.forget_after(saved.step if saved else -1)
            directory.media.forget_after(saved.step if saved else -1)
            for file in directory.path.glob(f"attempts/*/{FAILED_STEPS}"):
                file.unlink()

        self.path = checkpoints.file(saved) if saved else None
        self._content: Checkpoint = self._read() if self.path else {}
        self.stored = ResumeState(**self._content.get("livefit", {}))
        self._is_pending = self.path is not None
        self._code, self._optimizers = len(code_versions(directory.job)), ""
        self._code_changes = len(code_changes(directory.job))
        self._optimizers_are_new = False
        self._saved_states = [
            self._content.get("optimizer_states", []),
            self._content.get("lr_schedulers", []),
        ]

    def origin(self) -> Origin:
        return Origin(code=self._code, code_changes=self._code_changes, optimizers=self._optimizers)

    @contextmanager
    def loading_for(self, trainer: Trainer) -> Iterator[None]:
        load = trainer.strategy.load_checkpoint

        def load_ours(path: Any, *args: Any, **options: Any) -> Checkpoint:
            if Path(path) == self.path:
                content, self._content = self._content, {}
                return content
            content = cast(Checkpoint, load(path, *args, **options))
            if "livefit" not in content or self.path:
                return content
            # `ckpt_path` is another run's checkpoint, which Lightning's own restart would misread.
            self.path, self._is_pending = Path(path), True
            self.stored = ResumeState(**(content := self._read())["livefit"])
            epoch_loop(trainer).begin_at(self.stored.position)
            return content

        with loading_by(trainer, load_ours), self._replaced:
            yield

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        for callback in trainer.callbacks if self.path else ():  # type: ignore[attr-defined]
            if is_a(callback, "callbacks.ModelCheckpoint"):
                self._continue_saving(callback)
            elif is_search(callback):
                take_found = partial(self._take_found, callback)
                self._replaced.enter_context(instead_of_search(callback, take_found))

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Lightning is about to load the optimizers' state, which would overrule newer code."""
        self._optimizers, stored = _describe_optimizers(trainer), self.stored
        if stored.code != self._code and stored.optimizers not in ("", self._optimizers):
            self._optimizers_are_new, self.stored = True, stored.changed(layers=None)
            for states in self._saved_states:
                states.clear()
            if trainer.is_global_zero:
                self._directory.facts.remark(
                    "optimizers",
                    "The new code has other optimizers, schedules or trained weights, so the "
                    f"optimizers and schedules began afresh at step {stored.position.step:,}.",
                )
        self._saved_states = []

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for callback in trainer.callbacks if not self.path else ():  # type: ignore[attr-defined]
            if is_a(callback, "callbacks.BatchSizeFinder") and trainer.is_global_zero:
                self._directory.facts.update(found_batch_size=callback.optimal_batch_size)
        for callback in trainer.checkpoint_callbacks if self.path else ():
            if is_a(callback, "callbacks.ModelCheckpoint"):
                mend_record(callback, trainer, self.stored.position)  # type: ignore[arg-type]

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._is_pending and self.stored.layers:
            restore_layers(trainer, self.stored.layers)
        if self._is_pending:
            epoch_loop(trainer).restore_random()
        self._is_pending = False

    def undo_epoch_start(self, trainer: Trainer) -> None:
        """Undo the second call of the epoch's first hooks, after a resume in mid-epoch.

        They had to run again, to set what no checkpoint holds. All else is restored here.
        """
        if has_users_hook(trainer, "on_train_epoch_start"):
            content = self._read()
            for callback in trainer.checkpoint_callbacks:
                content.get("callbacks", {}).pop(callback.state_key, None)
            if self._optimizers_are_new:
                content |= {"optimizer_states": [], "lr_schedulers": []}
            restore_states(trainer, content)
        if self.stored.layers:
            restore_layers(trainer, self.stored.layers)
            self.stored = self.stored.changed(layers=None)  # which frees its gradients

    def _read(self) -> Checkpoint:
        assert self.path
        content = read_checkpoint(self.path, lambda: self._definitions)
        del content["loops"]  # see ResumingEpochLoop
        if clock := content["livefit"].get("clock"):
            content.setdefault("callbacks", {})[self._clock.state_key] = clock
        return content

    def _continue_saving(self, callback: ModelCheckpoint) -> None:
        """Keep saving to the same folder, despite the logger's new version. A fork starts anew."""
        states: Any = self._content.get("callbacks", {})
        parent = self._directory.manifest.parent
        if parent and parent.step == self.stored.position.step:
            states.pop(callback.state_key, None)
        elif callback.dirpath is None and callback.state_key in states:
            folder = states[callback.state_key]["dirpath"]
            # In a copy or a moved run, that folder is no longer this run's.
            runs = [up for up in Path(folder).parents if (up / MANIFEST).exists()]
            if Path(folder).parent.exists() and runs[:1] in ([], [self._directory.path]):
                callback.dirpath = folder

    def _take_found(self, finder: Any, trainer: Trainer, module: LightningModule) -> None:
        """Reuse the batch size that was found. A found rate is already in the optimizer's state."""
        size = self._directory.facts.read().found_batch_size
        if is_a(finder, "callbacks.BatchSizeFinder") and size:
            lightning_setattr(module, batch_size_attribute(finder), size)


def _describe_optimizers(trainer: Trainer) -> str:
    """Return a digest of the optimizers as they were just made: kinds, options and weights."""
    names = {id(each): name for name, each in trainer.lightning_module.named_parameters()}
    parts: list[Any] = [
        (type(e.scheduler).__name__, e.interval, e.frequency, _plain(e.scheduler.state_dict()))
        for e in trainer.lr_scheduler_configs
    ]
    for optimizer in trainer.optimizers:
        for group in optimizer.param_groups:
            options = _plain({name: each for name, each in group.items() if name != "params"})
            weights = [(names.get(id(each)), each.requires_grad) for each in group["params"]]
            parts.append((type(optimizer).__name__, options, weights))
    return hashlib.blake2s(repr(parts).encode(), digest_size=8).hexdigest()


def _plain(value: Any) -> Any:
    """Leave out the objects, whose text holds their addresses."""
    if isinstance(value, dict):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, int | float | str) else None


def mend_record(callback: ModelCheckpoint, trainer: Trainer, start: Position) -> None:
    """It may have deleted a file in steps that were given up. Every rank must call this."""
    scores, sign = callback.best_k_models, 1 if callback.mode == "min" else -1
    gone = [path for path in scores if not callback.file_exists(path, trainer)]
    now = None if start.batch else start.metrics.get(callback.monitor or "")
    for path in gone:
        if float(scores[path]) == now:  # it held the very weights that training goes on from
            trainer.save_checkpoint(path, callback.save_weights_only)
        else:
            del scores[path]
    if gone:
        order = sorted(scores, key=lambda path: sign * scores[path]) or [""]
        callback.best_model_path, callback.best_model_score = order[0], scores.get(order[0])
        callback.kth_best_model_path = order[-1]
        callback.kth_value = scores.get(order[-1], torch.tensor(sign * math.inf))
