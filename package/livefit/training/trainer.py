"""`LightningTrainer`: a model and its options, from which runs are started."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import psutil
import torch
from lightning.pytorch import Callback, LightningModule

from livefit.arrays.numbers import Unset, plain
from livefit.cluster.cluster import Cluster
from livefit.datasets.wrappers import with_whole_traces
from livefit.errors import OptionError
from livefit.files import PathLike
from livefit.hooks import call_hook
from livefit.launch.notifying import Notify
from livefit.lightning_packages import overrides
from livefit.models.compat import has_bfloat16
from livefit.rank.clock import Clock
from livefit.rank.hand_back import shared_objects, take_changes
from livefit.rank.job import Job
from livefit.rank.setup.cores import usable_cores
from livefit.rank.setup.trainer import listed
from livefit.run.data_checks import as_scored, check_data, check_dataset
from livefit.run.evaluating import merged_scores
from livefit.run.limits import (
    ONE_UNLESS_LIMITED,
    ONE_UNLESS_PLANNED,
    ZERO_UNLESS_SEEDED,
    epoch_limit,
)
from livefit.run.options import SETTINGS, check_model, check_options, with_loaders_size
from livefit.run.results import RateSearch
from livefit.run.run import Run
from livefit.run.weights import load_last_into
from livefit.runs.facts import checked_tags
from livefit.runs.manifest import UsersLoader
from livefit.runs.plan import Budget
from livefit.runs.settings import Settings
from livefit.training.core import TrainerCore, package_of_job
from livefit.training.given_callbacks import as_given, noting_changes

if TYPE_CHECKING:
    from livefit.widgets.dashboard import Dashboard

_SHARE_OF_MEMORY, _LEAST_GPU_MEMORY = 0.25, 4 * 2**30


class LightningTrainer(TrainerCore):
    """Train any LightningModule in fresh processes on a cluster, never in your own.

    Each training process is called a rank. Each start makes a `Run`, with a folder of its own.

    Args:
        model: A LightningModule. Wrap a plain torch network in `Supervised`.
        use_gpu: None uses GPUs if any works. True raises the diagnosis if none does.
        batch_size: Samples in a batch of each rank. A DataLoader keeps its own. By default it is
            1, unless the model plans it, as a `UNet` with classes does.
        max_epochs: -1 means no limit, which is the default with `max_steps` or `max_time`.
        limit_train_batches: A number or a fraction of each epoch's batches, as in Lightning.
        limit_val_batches: The same for validation.
        devices: Ranks on each machine. "auto" is one for each GPU, or one on the CPU. A list
            chooses GPUs by their numbers.
        num_nodes: The number of machines.
        shuffle: Whether to shuffle a training dataset in each epoch.
        strategy: "ddp", or "ddp_find_unused_parameters_true".
        unsqueeze_dim: An axis to add to each element of a sample, such as 0 for a channel.
        cluster: Where to train. None is the last `Cluster.local()`, or a new local cluster.
        seed: For the samples' order, augmentation and dropout. Without it, an earlier
            `lightning.seed_everything` decides.
        root: The folder that holds the runs.
        name: The name of the runs. By default it is the model's class and the time.
        num_workers: Loader processes of each rank.
        callbacks: Lightning's callbacks, or your own.
        tensorboard: Whether to write scalars and weight histograms for TensorBoard.
        max_restarts: How often a lost run resumes by itself.
        checkpoint_seconds: The time between checkpoints within an epoch.
        max_pause_seconds: A longer pause becomes a stop, which frees the GPU.
        monitor: The logged metric that decides the best checkpoint, such as "val_f1".
        mode: "min" or "max", for whether `monitor` should fall or rise.
        threads: CPU threads of each rank. By default the ranks share those of your process.
        max_rewinds: How often a loss that is not finite sends the run back to its last good
            checkpoint, each time with 0.3 times the learning rate.
        keep_checkpoints: How many checkpoints to keep, the best and the last among them. By
            default it is 6, and 2 in a sweep.
        tags: Words to find the runs by, in `list_runs`.
        notes: Any text to keep with the runs.
        notify: A function that is given the run each time that it ends, however it ends. It is
            called in a process of its own, also if yours has gone.
        resume: Whether to go on with the run of this `name`, if there is one. `fit` then stops with
            a checkpoint on a batch system's warning, and returns only if the run has finished.
        **trainer_options: `compile`, `data_on_device`, and options of `lightning.Trainer`.

    Example:
        >>> trainer = lf.LightningTrainer(lf.UNet(width=4), batch_size=4, max_epochs=2)
        >>> run = trainer.fit(train, val)
    """

    _front = "LightningTrainer"

    def __init__(
        self,
        model: LightningModule,
        use_gpu: bool | None = None,
        batch_size: int = ONE_UNLESS_PLANNED,
        max_epochs: int | None = ONE_UNLESS_LIMITED,
        limit_train_batches: int | float | None = None,
        limit_val_batches: int | float | None = None,
        devices: int | str | list[int] = "auto",
        num_nodes: int = 1,
        shuffle: bool = True,
        strategy: str = "ddp",
        unsqueeze_dim: int | None = None,
        *,
        cluster: Cluster | None = None,
        seed: int = ZERO_UNLESS_SEEDED,
        root: PathLike = "runs",
        name: str | None = None,
        num_workers: int = 0,
        callbacks: Sequence[Callback] = (),
        tensorboard: bool = False,
        max_restarts: int = 0,
        checkpoint_seconds: float = 300,
        max_pause_seconds: float = 1800,
        monitor: str | None = None,
        mode: Literal["min", "max"] | None = None,
        threads: int | None = None,
        max_rewinds: int = 0,
        keep_checkpoints: int | None = None,
        tags: Iterable[str] = (),
        notes: str = "",
        notify: Notify = None,
        resume: bool = False,
        **trainer_options: Any,
    ) -> None:
        check_model(model)
        self._set_up(cluster, root, name, checked_tags(tags, notes), notify, resume)
        self.model = model
        self._loaded: tuple[Run, int] | None = None
        trainer_options = plain(trainer_options)  # Lightning refuses NumPy's numbers
        self._options = {**trainer_options, "callbacks": callbacks}
        given: dict[str, Any] = locals() | {"max_epochs": epoch_limit(max_epochs, trainer_options)}
        self._settings = Settings(**{each: given[each] for each in SETTINGS})
        check_options(self._settings, trainer_options)
        package_of_job(Job(model, None, None, self._options))

    def start(self, train_data: Any, val_data: Any = None) -> Run:
        """Start a run from a copy of the model as it is now, and return it at once.

        The data is a dataset or a DataLoader, or a LightningDataModule in place of both. Training
        goes on even if this process ends.

        Example:
            >>> run = trainer.start(train, val)
            >>> run.wait()
        """
        return self._start(train_data, val_data)

    def fit(self, train_data: Any, val_data: Any = None) -> Run:
        """Start a run, show its progress, wait, and load its last weights into `model`.

        The callbacks that you passed get the state that their copies ended with. An interrupt stops
        the run with a checkpoint, loads that, and is then raised again. It takes what `start` does,
        and returns the ended run. A run that fails raises its cause.

        Example:
            >>> trainer.fit(train, val).history().tail()
        """
        return self._fit(train_data, val_data)

    def dashboard(
        self, train_data: Any, val_data: Any = None, autostart: bool = False
    ) -> "Dashboard":
        """Make the notebook widget that starts, shows and steers a run.

        Display it, and `await` it to get the run once that has ended. With `autostart`, it starts
        without a click on Start.

        Example:
            >>> dashboard = trainer.dashboard(train, val, autostart=True)
            >>> dashboard.run.wait()
        """
        start = partial(self._start, train_data, val_data)
        return self._dashboard(*self._prepare(train_data, val_data), start, autostart=autostart)

    def evaluate(self, data: Any) -> dict[str, float]:
        """Validate the trainer's model as it is now, on the cluster. No weight changes.

        It takes a dataset or a DataLoader, and returns what `validation_step` logs, by name.
        """
        check_dataset(data, "data")
        if not overrides(self.model, "validation_step"):
            raise OptionError(f"Give {type(self.model).__name__} a validation_step to evaluate it.")
        run = self.run
        if run and run.path.exists() and run.step and self._loaded != (run, run.step):
            warnings.warn(
                f"evaluate uses the trainer's model, which lacks the weights that {run.name} has "
                "now. To evaluate those, use LightningTrainer(run.model()).evaluate(data).",
                stacklevel=2,
            )
        data = as_scored(self.model, data)
        job = Job(self.model, None, data, self._options, "validate", {"verbose": False})
        job = replace(job, shared=self._shared())
        return merged_scores(self._evaluate_on_cluster(job, self._settings))

    def debug(
        self, train_data: Any, val_data: Any = None, steps: int = 3, *, use_gpu: bool | None = None
    ) -> Any:
        """Take a few training and validation steps in this process, on a copy of the model.

        `print`, `breakpoint()` and `%debug` work here. No run is made, and no file is kept. It
        returns a DataFrame of what the `steps` logged. `use_gpu=None` uses a GPU if this process
        has one, unless the trainer forbids that.
        """
        return self._debug(*self._prepare(train_data, val_data), steps, use_gpu)

    def find_lr(
        self, train_data: Any, min_lr: float = 1e-8, max_lr: float = 1, num_training: int = 100
    ) -> RateSearch:
        """Run Lightning's range test for the learning rate, on the cluster. No weight changes.

        The rate rises from `min_lr` to `max_lr` in `num_training` steps, or until the loss
        diverges. The result has the `suggestion`, the `rates` and the `losses`, and shows as a
        plot.

        Example:
            >>> trainer.find_lr(train, num_training=20).suggestion
        """
        return self._find_lr(*self._prepare(train_data, None), min_lr, max_lr, num_training)

    def _prepare(self, train: Any, val: Any = None) -> tuple[Job, Settings, UsersLoader | None]:
        if (geometry := call_hook(self.model, "geometry")) and geometry.spans_traces:
            train, val = with_whole_traces(train), with_whole_traces(val)
        check_data(train, val)
        settings, loader = with_loaders_size(self._settings, train)
        plan = None
        if loader is None and hasattr(self.model, "livefit_plan"):
            budget, self._unplanned = budget_of(settings, self._options, self.cluster), train
            plan, train = call_hook(self.model, "plan", train, budget) or (None, train)
        if plan and plan.batch_size:
            settings = replace(settings, batch_size=plan.batch_size)
        job = Job(self.model, train, as_scored(self.model, val), self._options, plan=plan)
        return job, settings, loader

    def _fit(self, train: Any, val: Any, on_start: Callable[[Run], object] = id) -> Run:
        job, settings, loader = self._prepare(train, val)
        job = replace(job, shared=self._shared())
        with self._blocking():
            on_start(run := self._start_fit(job, settings, loader))
            self._await_fit(job, run)
        return run

    def _start(self, train: Any, val: Any, **changes: Any) -> Run:
        return self._start_fit(*self._prepare(train, val), **changes)

    def _shared(self) -> list[Any]:
        with as_given(callbacks := listed(self._options["callbacks"])):
            return shared_objects(self.model, callbacks, [])

    def _take_back(self, job: Job, folder: Path, run: Run) -> str:
        callbacks = listed(self._options["callbacks"]) if job.method == "fit" else []
        with noting_changes(callbacks):
            package = run._directory.manifest.package
            returned = take_changes(folder, job.shared or [], None, package, spared=callbacks)
        if job.method == "fit":
            self._loaded = run, run.step
        return returned.left_behind

    def _do_without_changes(self, job: Job, run: Run) -> None:
        if run._directory.checkpoints.last() is not None:
            load_last_into(self.model, run._directory)
            self._loaded = run, run.step


def budget_of(settings: Settings, options: dict[str, Any], cluster: Cluster | None) -> Budget:
    """It starts no cluster. One that is not given will be local."""
    if cluster:
        gpu = cluster.backend.uses_gpu(settings.use_gpu)
    else:
        gpu = torch.cuda.device_count() > 0 if settings.use_gpu is None else settings.use_gpu
    epochs, steps = settings.max_epochs or -1, options.get("max_steps") or -1
    return Budget(
        batch_size=None if isinstance(settings.batch_size, Unset) else settings.batch_size,
        seconds=Clock(options.get("max_time")).time_remaining(),
        epochs=epochs if epochs > 0 else None,
        steps=steps if steps > 0 else None,
        gpu=gpu,
        threads=settings.threads or usable_cores(),
        memory=_LEAST_GPU_MEMORY if gpu else int(_SHARE_OF_MEMORY * psutil.virtual_memory().total),
        bfloat16=not (gpu or options.get("precision") or options.get("plugins")) and has_bfloat16(),
    )
