"""The blocking calls of a `Trainer` that works on a cluster, and what they bring back."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning.pytorch as lightning
import torch

from livefit.errors import RunError, warn
from livefit.launch.job_file import read_runs_checkpoint
from livefit.lightning_packages import is_a, overrides
from livefit.loading.loaders import flattened
from livefit.loading.seeding import generators_of
from livefit.rank.compat.lightning_internals import progress_of, set_metrics, set_progress
from livefit.rank.compat.logger_internals import wandb_run
from livefit.rank.hand_back import read_result, shared_objects, take_changes
from livefit.rank.job import Job
from livefit.rank.resume_state import ResumeState
from livefit.rank.setup.stop_reason import RunTrainer
from livefit.run.evaluating import tested_data
from livefit.run.run import Run
from livefit.run.weights import load_last_into
from livefit.runs.manifest import UsersLoader
from livefit.runs.recorded.media import Media
from livefit.runs.settings import Settings
from livefit.runs.test_results import TestedData
from livefit.training.core import TrainerCore


def _loaders(stage: str, name: str) -> Any:
    """A property for the loaders of a stage. A rank's own stay there, so a hook is asked anew."""

    def find(self: "ClusterCalls") -> Any:
        if self._is_here:
            return getattr(lightning.Trainer, name).fget(self)
        given = self._data.get(stage)
        if is_a(given, "LightningDataModule") or is_a(given, "LightningModule"):
            has_hook = overrides(given, hook := f"{stage}_dataloader")
            given = self._data[stage] = getattr(given, hook)() if has_hook else None
        return given

    return property(find, doc=f"The {stage} loaders of the last call, if it had any.")


class ClusterCalls(TrainerCore, RunTrainer):
    callbacks: list[Any]
    datamodule: Any
    _settings: Settings
    _is_here: bool
    """Whether blocking calls stay in the caller's process instead."""
    _shows_progress: bool
    _has_optimizers = True
    _tested_data: TestedData | None
    _test_media: Media
    """What the last call on the cluster has noted of its data."""
    _data: dict[str, object]
    """The last call's loaders by stage, or the module that makes them."""

    train_dataloader = _loaders("train", "train_dataloader")
    val_dataloaders = _loaders("val", "val_dataloaders")
    test_dataloaders = _loaders("test", "test_dataloaders")
    predict_dataloaders = _loaders("predict", "predict_dataloaders")

    @property
    def num_nodes(self) -> int:
        """The number of machines."""
        return 1 if self._is_here else self._settings.num_nodes

    @property
    def world_size(self) -> int:
        """The number of ranks. With `devices="auto"`, the cluster is asked."""
        if self._is_here:
            return super().world_size
        if isinstance(devices := self._settings.devices, str):
            return len(self._plan(self._settings, None).ranks)
        return self.num_nodes * (len(devices) if isinstance(devices, list) else devices)

    @property
    def num_devices(self) -> int:
        """The number of ranks on each machine."""
        return self.world_size // self.num_nodes

    def _fit_on_cluster(self, job: Job, settings: Settings, loader: UsersLoader) -> None:
        job = self._sharing(job)
        with self._as_in_lightning():
            run = self._start_fit(job, settings, loader)
            self._await_fit(job, run, progress=self._shows_progress, output=True)

    def _call_on_cluster(self, job: Job, settings: Settings) -> Any:
        with self._as_in_lightning():
            return self._evaluate_on_cluster(self._sharing(job), settings, output=True)

    def _sharing(self, job: Job) -> Job:
        data = job.train_data, job.val_data
        modules = [each for each in (*data, self.datamodule) if is_a(each, "LightningDataModule")]
        generators = generators_of(loader for each in data for loader in flattened(each))
        others = [*self.loggers, *modules, *generators]
        return replace(job, shared=shared_objects(job.model, self.callbacks, others))

    @contextmanager
    def _as_in_lightning(self) -> Iterator[None]:
        """Raise rank 0's own exception, so that the program's `except` clauses still catch it.

        Afterwards, the W&B runs that this process had open are opened again.
        """
        open_loggers: list[Any] = list(filter(wandb_run, self.loggers))
        try:
            yield
        except RunError as failure:
            original, run = None, self._launched
            with suppress(OSError, ImportError, AttributeError):  # not pickled, or unknown here
                if run and run.status.failed_rank == 0:
                    directory = run._directory
                    original = read_result(
                        directory.attempts()[-1].path, directory.manifest.package
                    )
            if isinstance(original, Exception):
                raise original from failure
            raise
        finally:
            for logger in open_loggers:
                _ = logger.experiment

    def _attach(self, job: Job) -> None:
        self.strategy.connect(job.model.cpu())
        for data in (job.train_data, job.val_data):
            self.datamodule = data if is_a(data, "LightningDataModule") else self.datamodule
        source = job.train_data if is_a(job.train_data, "LightningDataModule") else job.model
        stage = "val" if job.method in ("fit", "validate") else job.method
        given = {stage: job.val_data} | ({"train": job.train_data} if job.method == "fit" else {})
        self._data = {name: source if each is None else each for name, each in given.items()}

    def _take_back(self, job: Job, folder: Path, run: Run) -> str:
        self._attach(job)
        self._tested_data = tested_data(folder)
        if job.method == "test":
            run._directory.media.share_with(self._test_media, last_step=0)
        returned = take_changes(folder, job.shared or [], self, run._directory.manifest.package)
        if job.method == "fit" and returned.trainer:
            self._has_optimizers = returned.trainer.optimizers is not None
        return returned.left_behind

    def _take_checkpoint(self, job: Job, run: Run) -> None:
        """Leave the model and this trainer as the run's last checkpoint has them."""
        if (saved := (directory := run._directory).checkpoints.newest()) is None:
            return
        self._attach(job)
        job.model.trainer, self._has_optimizers = self, False
        load_last_into(job.model, directory)
        content: Any = read_runs_checkpoint(directory.checkpoints.file(saved), directory.job)
        for callback in self.callbacks:
            if state := content["callbacks"].get(callback.state_key):
                if is_a(callback, "callbacks.ModelCheckpoint"):
                    callback.dirpath = callback.dirpath or state["dirpath"]
                callback.load_state_dict(state)
        metrics = ResumeState(**content["livefit"]).position.metrics.items()
        set_metrics(self, {"callback_metrics": {name: torch.tensor(e) for name, e in metrics}})
        set_progress(self, progress_of(self) | content["loops"])
        # `configure_optimizers` may need a fit, and then `save_checkpoint` says so.
        with suppress(Exception):
            self.strategy.setup_optimizers(self)
            self.strategy.load_optimizer_state_dict(content)
            for each, state in zip(
                self.lr_scheduler_configs, content["lr_schedulers"], strict=True
            ):
                each.scheduler.load_state_dict(state)
            self._has_optimizers = True

    def _do_without_changes(self, job: Job, run: Run) -> None:
        warn(
            f"{run.name} ended without handing anything back, so the model is as it was. "
            'trainer.run.model("last") has the weights of its last checkpoint, if it has one.',
            stacklevel=5,
        )
