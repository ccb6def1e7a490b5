"""Assembling Lightning's trainer for one rank, and running it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from dask.system import CPU_COUNT
from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from livefit.models.supervised import Supervised
from livefit.models.unet import UNet
from livefit.rank.checkpoint_file import CheckpointFiles, read_checkpoint
from livefit.rank.clock import Clock
from livefit.rank.compiling import compile_training
from livefit.rank.group import Group
from livefit.rank.job import Job, load_job
from livefit.rank.loading import make_loader
from livefit.rank.preparing import Preparing
from livefit.rank.previewing import Previewing
from livefit.rank.recorder import Recorder
from livefit.rank.resuming import Position, ResumingEpochLoop
from livefit.rank.samples import suited_to
from livefit.rank.seeding import seed_all
from livefit.rank.settings import Settings
from livefit.rank.steering import Steering, Stopped
from livefit.rank.stepping import Stepping
from livefit.rank.strategy import RankStrategy
from livefit.rank.tensorboard import TensorBoard
from livefit.runs.attempt import Attempt
from livefit.runs.directory import RunDirectory
from livefit.runs.status import State

_STEP_HOOKS = (
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
)


def train(directory: RunDirectory, attempt: Attempt, rank: int) -> None:
    """Train or evaluate to the end or to a stop. Errors are the caller's to record."""
    manifest, group = directory.manifest, Group(attempt, rank)
    # CPU_COUNT knows a container's quota, which torch does not.
    share = min(manifest["caller"]["threads"], CPU_COUNT) // group.size
    torch.set_num_threads(attempt.request["ranks"][rank].get("threads") or max(1, share))
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # or DDP gives each rank all cores
    job, settings = load_job(directory.job), Settings(**manifest["settings"])
    seed_all(settings.seed, "set-up")
    clock = Clock(job.options.pop("max_time", None))
    recorder = Recorder(directory, attempt, rank, clock)
    session = _Session(directory, attempt, settings, job, group, clock, recorder)
    try:
        state, cause = session.evaluate() if job.train_data is None else session.fit()
    finally:
        recorder.close()
    group.gather(None)  # every rank has closed its loggers
    attempt.conclude(state, cause)


@dataclass
class _Session:
    directory: RunDirectory
    attempt: Attempt
    settings: Settings
    job: Job
    group: Group
    clock: Clock
    recorder: Recorder

    def evaluate(self) -> tuple[State, str]:
        recorder, seed, data = self.recorder, self.settings.seed, self.job.val_data
        trainer = self._trainer([Preparing(recorder, seed, True), Stepping(recorder, seed)])
        trainer.validate(self.job.model, self._loader(data), verbose=False)
        return State.FINISHED, ""

    def fit(self) -> tuple[State, str]:
        directory, recorder, settings = self.directory, self.recorder, self.settings
        checkpoint, start, hand_rate = self._starting_point()
        steering = Steering(directory, settings, self.group, recorder, self.clock, hand_rate)
        stepping = Stepping(recorder, settings.seed)
        previewing = Previewing(directory.previews, stepping.discount)
        steering.on_delay = stepping.discount
        preparing = Preparing(recorder, settings.seed, resumes=checkpoint is not None)
        leader_only = [previewing] if self.group.rank == 0 else []
        trainer = self._trainer([steering, preparing, *leader_only, stepping, self.clock])
        steering.loop = ResumingEpochLoop(trainer, start, stepping.on_batch_done)

        resident = bool(self.job.options.get("data_on_device"))
        train_data = self._loader(self.job.train_data, place=steering.loop.place, resident=resident)
        val_data = self._loader(self.job.val_data)
        try:
            trainer.fit(self.job.model, train_data, val_data, ckpt_path=checkpoint)
        except Stopped as stop:
            for callback in leader_only:
                callback.take(trainer)
            recorder.report(now=True)
            return State.STOPPED, str(stop)
        recorder.report(now=True, finished=True)
        return State.FINISHED, ""

    def _starting_point(self) -> tuple[Path | None, Position, float | None]:
        checkpoints = self.directory.checkpoints
        step, steps = checkpoints.last(), checkpoints.steps()
        self.group.gather(None)  # all have looked, before rank 0 clears what is damaged
        if steps and steps[-1] != step:
            fallback = "the beginning" if step is None else f"step {step}"
            self.recorder.notice = (
                f"The checkpoint of step {steps[-1]} is damaged, so this resumed from {fallback}."
            )
        if self.group.rank == 0:
            for files in (checkpoints, self.directory.previews):
                files.forget_after(-1 if step is None else step)

        path, start, hand_rate = None, Position(), None
        if step is not None:
            path = checkpoints.file(step)
            stored = read_checkpoint(path, unpickle=True)["livefit"]
            start, hand_rate = Position(**stored["position"]), stored["hand_rate"]
        for command in self.directory.commands.since(0)[: self.recorder.commands_obeyed]:
            hand_rate = command["value"] if command["name"] == "set_lr" else hand_rate
        return path, start, hand_rate

    def _loader(self, data: Any, **options: Any) -> Any:
        if isinstance(data, LightningDataModule):
            data.prepare_data_per_node = False  # each rank is a node, and they share one disk
        if data is None or isinstance(data, LightningDataModule):
            return data
        gpu = self.attempt.request["gpu"]
        loader = make_loader(data, self.settings, self.group, gpu=gpu, **options)
        return suited_to(self.job.model, loader)

    def _suits_bfloat16(self) -> bool:
        """Only for our own modules: a user's may hold operations that lack it."""
        is_ours = self.attempt.request["gpu"] and isinstance(self.job.model, Supervised)
        return is_ours and torch.cuda.is_bf16_supported(including_emulation=False)

    def _trainer(self, ours: list[Callback]) -> Trainer:
        settings, options = self.settings, dict(self.job.options)
        self.job.model.prepare_data_per_node = False
        self.job.model.train()
        options.pop("data_on_device", None)
        if how := options.pop("compile", False):
            compile_training(self.job.model, how, gpu=self.attempt.request["gpu"])
        for callback in ours:
            _drop_idle_hooks(callback)
        callbacks = [*ours, *_listed(options.pop("callbacks", None))]
        loggers = _listed(options.pop("logger", None))
        has_listeners = bool(loggers) or len(callbacks) > len(ours)
        is_unread = not has_listeners and options.get("accumulate_grad_batches", 1) == 1
        if is_unread and type(self.job.model) in (Supervised, UNet):
            # Stepping records the same number, and logging it takes a millisecond.
            self.job.model._logs_train_loss = False
        if settings.tensorboard:
            callbacks.append(board := TensorBoard(self.directory.path))
            loggers.append(board.logger)
            self.recorder.also_to = board.logger.record
        strategy: Any = "auto"
        if self.group.size > 1:
            finds_unused = settings.strategy.endswith("_true")
            strategy = RankStrategy(self.group, find_unused_parameters=finds_unused)
        defaults = {
            "default_root_dir": self.directory.path,
            "enable_checkpointing": any(isinstance(each, Checkpoint) for each in callbacks),
            "enable_progress_bar": False,
            "enable_model_summary": False,
            # For the user's loggers and monitors: history() has every step anyway.
            "log_every_n_steps": 1 if has_listeners else 50,
            "num_sanity_val_steps": 0,
        }
        if self._suits_bfloat16() and not options.get("plugins"):
            defaults["precision"] = "bf16-mixed"
        self.recorder.trainer = Trainer(
            accelerator="cuda" if self.attempt.request["gpu"] else "cpu",
            devices=1,
            num_nodes=self.group.size,
            strategy=strategy,
            plugins=[self.group, CheckpointFiles(), *_listed(options.pop("plugins", None))],
            callbacks=callbacks,
            logger=[*loggers, self.recorder],  # the user's first: it is their `self.logger`
            max_epochs=settings.max_epochs or -1,
            limit_train_batches=settings.limit_train_batches,
            limit_val_batches=settings.limit_val_batches,
            **{**defaults, **options},
        )
        return self.recorder.trainer


def _drop_idle_hooks(callback: Callback) -> None:
    """Lightning times each call of a hook, also of an empty one, but passes over None."""
    for name in _STEP_HOOKS:
        if getattr(type(callback), name) is getattr(Callback, name):
            setattr(callback, name, None)


def _listed(items: Any) -> list[Any]:
    if items is None or isinstance(items, bool):
        return []
    return list(items) if isinstance(items, Iterable) else [items]
