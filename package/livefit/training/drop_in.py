"""`Trainer`: `lightning.Trainer`'s interface, in front of the same core as `LightningTrainer`."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lightning.pytorch as lightning
from lightning.pytorch import LightningDataModule, LightningModule

from livefit.arrays.numbers import plain
from livefit.cluster.cluster import Cluster
from livefit.errors import OptionError, RunError
from livefit.files import PathLike
from livefit.imports import trial_folder
from livefit.lightning_packages import is_a
from livefit.loading.loaders import flattened
from livefit.loading.seeding import generators_of
from livefit.rank.compat.lightning_internals import progress_of
from livefit.rank.compat.logger_internals import wandb_run
from livefit.rank.compat.torch_internals import uncompiled
from livefit.rank.compiling import Compiling
from livefit.rank.hand_back import CHANGES, read_result, shared_objects, take_changes
from livefit.rank.job import Job
from livefit.rank.surroundings import TrainerState
from livefit.rank.trainer_setup import DDP_OPTIONS, listed
from livefit.runs.manifest import UsersLoader
from livefit.runs.settings import Settings
from livefit.runs.tags import checked_tags
from livefit.training.batch_sizes import with_loaders_size
from livefit.training.core import TrainerCore, show_until_ended
from livefit.training.evaluating import evaluated, keep_test_scores
from livefit.training.lightning_arguments import chosen_ddp, chosen_devices, uses_gpu
from livefit.training.limits import ZERO_UNLESS_SEEDED
from livefit.training.options import LEFT_TO_LIGHTNING, check_model, check_options
from livefit.training.results import RateSearch
from livefit.training.run import Run
from livefit.training.tested_step import TestedStep
from livefit.training.twin import PLAIN_ENVIRONMENT, TwinnedTrainer

if TYPE_CHECKING:
    from livefit.widgets.dashboard import Dashboard

_LIGHTNINGS = inspect.signature(lightning.Trainer.__init__)
_HARDWARE = {"accelerator": "auto", "strategy": "auto", "devices": "auto", "num_nodes": 1}
# The callbacks that these options add are among `callbacks`, and travel as those.
_MAKE_CALLBACKS = ("enable_checkpointing", "enable_progress_bar", "enable_model_summary")
# Programs set these on a trainer between its calls.
_ATTRIBUTES = (
    *(f"{end}_{unit}" for end in ("min", "max") for unit in ("epochs", "steps")),
    *(f"limit_{stage}_batches" for stage in ("train", "val", "test", "predict")),
    *("val_check_interval", "check_val_every_n_epoch", "num_sanity_val_steps", "overfit_batches"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm", "fast_dev_run"),
    *("log_every_n_steps", "reload_dataloaders_every_n_epochs", "enable_autolog_hparams"),
)
_DEFAULT_EPOCHS = 1000


class Trainer(TrainerCore, TwinnedTrainer):
    """`lightning.Trainer`, with the work done on a cluster, in a run that you can watch and steer.

    Change `L.Trainer(` to `lf.Trainer(`, and nothing else. Arguments, defaults and results are
    Lightning's, and each call leaves your model, callbacks and trainer as Lightning would.

    Args:
        cluster: Where to train. None is the last `Cluster.local()`, or a new local cluster.
        root: The folder that holds the runs.
        name: The name of the runs. By default it is the model's class and the time.
        monitor: The logged metric that decides the run's best checkpoint, such as "val_f1".
        mode: "min" or "max", for whether `monitor` should fall or rise.
        tensorboard: Whether to also write every step and weight histograms for TensorBoard.
        max_restarts: How often a lost run resumes by itself.
        checkpoint_seconds: The time between the run's own checkpoints within an epoch.
        max_pause_seconds: A longer pause becomes a stop, which frees the GPU.
        threads: CPU threads of each rank. By default the ranks share those of your process.
        compile: True, a mode or a dict of options, to train through `torch.compile`.
        max_rewinds: How often a loss that is not finite sends the run back to its last good
            checkpoint, each time with 0.3 times the learning rate.
        keep_checkpoints: How many checkpoints to keep, the best and the last among them. By
            default it is 6, and 2 in a sweep.
        tags: Words to find the runs by, in `list_runs`.
        notes: Any text to keep with the runs.
        **options: The arguments of `lightning.Trainer`.

    Example:
        >>> loader = torch.utils.data.DataLoader(train, batch_size=4, shuffle=True)
        >>> trainer = lf.Trainer(max_epochs=2)
        >>> trainer.fit(lf.UNet(width=4), loader)
        >>> trainer.run.state
        'finished'
    """

    _front = "Trainer"

    def __init__(
        self,
        *,
        cluster: Cluster | None = None,
        root: PathLike = "runs",
        name: str | None = None,
        monitor: str | None = None,
        mode: str | None = None,
        tensorboard: bool = False,
        max_restarts: int = 0,
        checkpoint_seconds: float = 300,
        max_pause_seconds: float = 1800,
        threads: int | None = None,
        compile: Compiling = False,
        max_rewinds: int = 0,
        keep_checkpoints: int | None = None,
        tags: Iterable[str] = (),
        notes: str = "",
        **options: Any,
    ) -> None:
        options = plain(options)
        if trial := trial_folder():  # trials that share a folder would take one logger version
            options["default_root_dir"] = options.get("default_root_dir") or trial
        hardware = {each: options.pop(each, default) for each, default in _HARDWARE.items()}
        ddp = chosen_ddp(hardware["strategy"])
        # Lightning's own environment only says that no batch system starts the processes.
        plugins = listed(options.get("plugins"))
        options["plugins"] = [e for e in plugins if not is_a(e, PLAIN_ENVIRONMENT)]
        settings = Settings(
            use_gpu=uses_gpu(hardware["accelerator"]),
            devices=chosen_devices(hardware["devices"], hardware["strategy"]),
            num_nodes=hardware["num_nodes"],
            monitor=monitor,
            mode=mode,  # type: ignore[arg-type]
            tensorboard=tensorboard,
            max_restarts=max_restarts,
            checkpoint_seconds=checkpoint_seconds,
            max_pause_seconds=max_pause_seconds,
            threads=threads,
            max_rewinds=max_rewinds,
            keep_checkpoints=keep_checkpoints,
            seed=ZERO_UNLESS_SEEDED,
            **LEFT_TO_LIGHTNING,
        )
        _check(settings, options, compile)
        self._become_lightnings(options)
        self._set_up(cluster, root, name, checked_tags(tags, notes))
        self._settings, self._tested = settings, TestedStep()
        self._shows_progress = options.get("enable_progress_bar") is not False
        self._shows_progress &= not (self.barebones or self.progress_bar_callback)
        self._options = {name: e for name, e in options.items() if name not in _MAKE_CALLBACKS}
        self._options |= {"compile": compile} if compile else {}
        self._options |= {} if ddp is None else {DDP_OPTIONS: ddp}
        self._as_made = {name: getattr(self, name) for name in _ATTRIBUTES}
        self._has_optimizers = True

    @property
    def num_nodes(self) -> int:
        """The number of machines."""
        return self._settings.num_nodes

    @property
    def world_size(self) -> int:
        """The number of ranks. With `devices="auto"`, the cluster is asked."""
        if isinstance(devices := self._settings.devices, str):
            return len(self._plan(self._settings, None).ranks)
        return self.num_nodes * (len(devices) if isinstance(devices, list) else devices)

    @property
    def num_devices(self) -> int:
        """The number of ranks on each machine."""
        return self.world_size // self.num_nodes

    def fit(
        self,
        model: LightningModule,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: LightningDataModule | None = None,
        ckpt_path: str | Path | None = None,
        weights_only: bool | None = None,
    ) -> None:
        """Train, and wait for the end. The run is then in `run`.

        A notebook shows the dashboard meanwhile, and a terminal a bar. An interrupt stops the run
        with a checkpoint, and leaves the model as it was then.

        Args:
            model: The module to train.
            train_dataloaders: A loader, a list or dict of loaders, or a data module. By default
                the model's own `train_dataloader` gives them.
            val_dataloaders: A loader, or a list of them.
            datamodule: A data module, in place of the loaders.
            ckpt_path: A checkpoint to go on from, "best" or "last".
            weights_only: Whether that checkpoint may hold only tensors and plain values.
        """
        arguments = {"ckpt_path": ckpt_path, "weights_only": weights_only}
        job = self._job("fit", model, train_dataloaders, val_dataloaders, datamodule, arguments)
        reconnect = self._reconnection()
        run = self._start_fit(job, *self._settings_for(job))
        try:
            with _raising_the_original(run):
                show_until_ended(run, progress=self._shows_progress, output=True)
        finally:
            if run.path.exists() and run.state in ("finished", "stopped"):
                self._take_changes(job, run._directory.attempts()[-1].path, run)
                self._tested.note_fit(job.model, run, self)
            reconnect()

    def validate(
        self,
        model: LightningModule | None = None,
        dataloaders: Any = None,
        ckpt_path: str | Path | None = None,
        verbose: bool = True,
        datamodule: LightningDataModule | None = None,
        weights_only: bool | None = None,
    ) -> list[Any]:
        """Run the validation loop once, on the cluster.

        Args:
            model: The module. Without it, the best checkpoint of the last `fit` is used.
            dataloaders: A loader, a list of them, or a data module.
            ckpt_path: A checkpoint to load first, "best" or "last".
            verbose: Whether to print the results.
            datamodule: A data module, in place of the loaders.
            weights_only: Whether that checkpoint may hold only tensors and plain values.

        Returns:
            What `validation_step` logs, in a dict for each loader.
        """
        arguments = {"ckpt_path": ckpt_path, "verbose": verbose, "weights_only": weights_only}
        return self._evaluate("validate", model, dataloaders, datamodule, arguments)

    def test(
        self,
        model: LightningModule | None = None,
        dataloaders: Any = None,
        ckpt_path: str | Path | None = None,
        verbose: bool = True,
        datamodule: LightningDataModule | None = None,
        weights_only: bool | None = None,
    ) -> list[Any]:
        """Run the test loop on the cluster. Scores of weights that `run` trained are kept with it.

        Args:
            model: The module. Without it, the best checkpoint of the last `fit` is used.
            dataloaders: A loader, a list of them, or a data module.
            ckpt_path: A checkpoint to load first, "best" or "last".
            verbose: Whether to print the results.
            datamodule: A data module, in place of the loaders.
            weights_only: Whether that checkpoint may hold only tensors and plain values.

        Returns:
            What `test_step` logs, in a dict for each loader.
        """
        arguments = {"ckpt_path": ckpt_path, "verbose": verbose, "weights_only": weights_only}
        results = self._evaluate("test", model, dataloaders, datamodule, arguments)
        if results and (found := self._tested.find(self.lightning_module)):
            keep_test_scores(found.run._directory, found.step, results)
        return results

    def predict(
        self,
        model: LightningModule | None = None,
        dataloaders: Any = None,
        datamodule: LightningDataModule | None = None,
        return_predictions: bool | None = None,
        ckpt_path: str | Path | None = None,
        weights_only: bool | None = None,
    ) -> list[Any] | None:
        """Run the predict loop on the cluster.

        Args:
            model: The module. Without it, the best checkpoint of the last `fit` is used.
            dataloaders: A loader, a list of them, or a data module.
            datamodule: A data module, in place of the loaders.
            return_predictions: False returns nothing, for use with a `BasePredictionWriter`.
            ckpt_path: A checkpoint to load first, "best" or "last".
            weights_only: Whether that checkpoint may hold only tensors and plain values.

        Returns:
            What `predict_step` gives for each batch, in the data's order on any number of ranks.
        """
        arguments = {"ckpt_path": ckpt_path, "weights_only": weights_only}
        arguments["return_predictions"] = return_predictions
        return self._evaluate("predict", model, dataloaders, datamodule, arguments)

    def start(
        self,
        model: LightningModule,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: LightningDataModule | None = None,
        ckpt_path: str | Path | None = None,
    ) -> Run:
        """Start what `fit` would, without waiting. Your own model and callbacks do not change.

        Args:
            model: The module, of which a copy is trained.
            train_dataloaders: As in `fit`.
            val_dataloaders: As in `fit`.
            datamodule: As in `fit`.
            ckpt_path: As in `fit`.

        Returns:
            The `Run`, at once. Training goes on even if this process ends.
        """
        return self._start(model, train_dataloaders, val_dataloaders, datamodule, ckpt_path)

    def dashboard(
        self,
        model: LightningModule,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: LightningDataModule | None = None,
        ckpt_path: str | Path | None = None,
        autostart: bool = False,
    ) -> "Dashboard":
        """Make the notebook widget that starts, shows and steers a run, as `start` would make it.

        Args:
            model: The module, of which a copy is trained.
            train_dataloaders: As in `fit`.
            val_dataloaders: As in `fit`.
            datamodule: As in `fit`.
            ckpt_path: As in `fit`.
            autostart: Whether to start at once, without a click on Start.

        Returns:
            The dashboard. Display it, and `await` it to get the run once that has ended.
        """
        given = model, train_dataloaders, val_dataloaders, datamodule
        job, start = self._job("fit", *given, {}), partial(self._start, *given, ckpt_path)
        return self._dashboard(job, *self._settings_for(job), start, autostart=autostart)

    def debug(
        self,
        model: LightningModule,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: LightningDataModule | None = None,
        steps: int = 3,
        *,
        use_gpu: bool | None = None,
    ) -> Any:
        """Take a few training and validation steps in this process, on a copy of the model.

        `print`, `breakpoint()` and `%debug` work here. No run is made, and no file is kept.

        Args:
            model: The module.
            train_dataloaders: As in `fit`.
            val_dataloaders: As in `fit`.
            datamodule: As in `fit`.
            steps: How many optimizer steps to take, and how many batches to validate.
            use_gpu: None uses a GPU if this process has one, unless the trainer forbids that.

        Returns:
            A DataFrame of what those steps logged.
        """
        job = self._job("fit", model, train_dataloaders, val_dataloaders, datamodule, {})
        return self._debug(replace(job, shared=None), *self._settings_for(job), steps, use_gpu)

    def find_lr(
        self,
        model: LightningModule,
        train_dataloaders: Any = None,
        datamodule: LightningDataModule | None = None,
        min_lr: float = 1e-8,
        max_lr: float = 1,
        num_training: int = 100,
    ) -> RateSearch:
        """Run Lightning's range test for the learning rate, on the cluster. No weight changes.

        Args:
            model: The module.
            train_dataloaders: As in `fit`.
            datamodule: As in `fit`.
            min_lr: The first learning rate.
            max_lr: The last one. The test ends sooner if the loss diverges.
            num_training: The number of steps, each with a higher rate.

        Returns:
            The `suggestion`, the `rates` and the `losses`. A notebook shows their `plot()`.
        """
        job = self._job("fit", model, train_dataloaders, None, datamodule, {})
        return self._find_lr(job, *self._settings_for(job), min_lr, max_lr, num_training)

    def save_checkpoint(
        self, filepath: str | Path, weights_only: bool | None = None, storage_options: Any = None
    ) -> None:
        """Write a checkpoint of the model and the trainer as they are now.

        Args:
            filepath: The file to write.
            weights_only: Whether to leave out the state of the optimizers and callbacks.
            storage_options: For the trainer's `CheckpointIO` plugin.
        """
        if not (weights_only or self._has_optimizers):
            raise RunError(
                "The optimizers could not be pickled, so they stayed in the training process. "
                "Pass weights_only=True, or copy the file at trainer.run.checkpoint_path('last')."
            )
        self._twin.save_checkpoint(filepath, weights_only, storage_options)

    def _prepare(
        self,
        model: Any,
        train: Any = None,
        val: Any = None,
        datamodule: Any = None,
        ckpt_path: Any = None,
    ) -> tuple[Job, Settings, UsersLoader]:
        job = self._job("fit", model, train, val, datamodule, {"ckpt_path": ckpt_path})
        return replace(job, shared=None), *self._settings_for(job)

    def _start(self, *arguments: Any, **changes: Any) -> Run:
        return self._start_fit(*self._prepare(*arguments), **changes)

    def _evaluate(
        self, method: str, model: Any, data: Any, datamodule: Any, arguments: dict[str, Any]
    ) -> Any:
        if model is None:
            if (model := self.lightning_module) is None:
                raise TypeError(f"{method}() needs a model, since this trainer has not had one.")
            arguments["model"] = None  # which tells Lightning to load the best checkpoint
        job = self._job(method, model, None, data, datamodule, arguments)
        settings = replace(self._settings_for(job)[0], tensorboard=False, max_restarts=0)
        reconnect, run = self._reconnection(), self._launch(job, settings, method, {})
        with _raising_the_original(run), evaluated(run, output=True) as evaluation:
            self._take_changes(job, evaluation.folder, run)
        reconnect()
        return evaluation.result

    def _job(
        self,
        method: str,
        model: Any,
        train: Any,
        val: Any,
        datamodule: Any,
        arguments: dict[str, Any],
    ) -> Job:
        is_compiled, model = uncompiled(model) is not model, uncompiled(model)
        check_model(model)
        if datamodule is not None:
            if train is not None or val is not None:
                raise OptionError(f"Give {method}() either loaders or a datamodule, not both.")
            train, val = (datamodule, None) if method == "fit" else (None, datamodule)
        self._adopt_package(model, self._options["plugins"])
        modules = [e for e in (train, val, self.datamodule) if is_a(e, "LightningDataModule")]
        generators = generators_of([*flattened(train), *flattened(val)])
        may_use_gpu = self._settings.use_gpu is not False
        return Job(
            model,
            train,
            val,
            ({"compile": True} if is_compiled else {}) | self._options_now(),
            method,
            arguments,
            start=TrainerState.describe(progress_of(self), self.datamodule, gpu=may_use_gpu),
            shared=shared_objects(model, self.callbacks, [*self.loggers, *modules, *generators]),
        )

    def _options_now(self) -> dict[str, Any]:
        now = {name: getattr(self, name) for name in _ATTRIBUTES}
        return {
            "precision": None,
            "num_sanity_val_steps": None,
            **({"profiler": None} if self.barebones else {}),
            **self._options,
            **{name: value for name, value in now.items() if value != self._as_made[name]},
            "max_epochs": self._epoch_limit(),
            "callbacks": list(self.callbacks),
            "logger": list(self.loggers) or False,
            "default_root_dir": self.default_root_dir,
        }

    def _epoch_limit(self) -> int:
        """Decide as Lightning does. In a rank it would take livefit's clock for a time limit."""
        if self.max_epochs is not None:
            return self.max_epochs
        has_timer = any(is_a(each, "callbacks.Timer") for each in self.callbacks)
        is_limited = self.max_steps != -1 or has_timer or self._options.get("max_time") is not None
        return -1 if is_limited else _DEFAULT_EPOCHS

    def _settings_for(self, job: Job) -> tuple[Settings, UsersLoader]:
        settings, _ = with_loaders_size(self._settings, job.train_data)
        loader = UsersLoader(is_fixed=True, val_batch_size=settings.batch_size)
        return replace(settings, max_epochs=self._epoch_limit() or None), loader

    def _reconnection(self) -> Callable[[], object]:
        """Return a function that reopens the W&B runs that this process has open now."""
        loggers: list[Any] = list(filter(wandb_run, self.loggers))
        return lambda: [each.experiment for each in loggers]

    def _take_changes(self, job: Job, folder: Path, run: Run) -> None:
        if not (folder / CHANGES).exists():
            warnings.warn(
                f"{run.name} ended without handing anything back, so the model is as it was. "
                'trainer.run.model("last") has the weights of its last checkpoint, if it has one.',
                stacklevel=3,
            )
            return
        self.strategy.connect(job.model.cpu())
        for data in (job.train_data, job.val_data):
            self.datamodule = data if is_a(data, "LightningDataModule") else self.datamodule
        source = job.train_data if is_a(job.train_data, "LightningDataModule") else job.model
        stage = "val" if job.method in ("fit", "validate") else job.method
        given = {stage: job.val_data} | ({"train": job.train_data} if job.method == "fit" else {})
        self._data = {name: source if each is None else each for name, each in given.items()}
        package = run._directory.manifest.package
        has_optimizers = take_changes(folder, job.shared or [], self, package)
        if job.method == "fit":
            self._has_optimizers, self.fit_loop.max_epochs = has_optimizers, self._epoch_limit()


@contextmanager
def _raising_the_original(run: Run) -> Iterator[None]:
    """Raise rank 0's own exception, so that the program's `except` clauses still catch it."""
    try:
        yield
    except RunError as failure:
        original = None
        with suppress(Exception):  # it may not have been pickled
            if run.status.cause.startswith("Rank 0:"):
                directory = run._directory
                original = read_result(directory.attempts()[-1].path, directory.manifest.package)
        if isinstance(original, Exception):
            raise original from failure
        raise


def _check(settings: Settings, options: dict[str, Any], compile: Compiling) -> None:
    """Check livefit's settings and the options' names. Lightning checks their values itself."""
    if advice := [f"{name} {_ELSEWHERE[name]}" for name in options if name in _ELSEWHERE]:
        raise OptionError("\n".join(advice))
    unknown = {name: None for name in options if name not in _LIGHTNINGS.parameters}
    check_options(settings, unknown | {"compile": compile, "plugins": options["plugins"]})


_ELSEWHERE = {
    **dict.fromkeys(("batch_size", "shuffle", "num_workers"), "belongs to your DataLoader."),
    **dict.fromkeys(("unsqueeze_dim", "data_on_device"), "is an option of LightningTrainer alone."),
    "use_gpu": 'is called accelerator here, as in accelerator="gpu".',
    "seed": "is set as in Lightning, with seed_everything().",
}

# Shift-Tab and LightningCLI read the signature, so it lists Lightning's arguments too.
Trainer.__init__.__signature__ = _LIGHTNINGS.replace(  # type: ignore[attr-defined]
    parameters=[
        *_LIGHTNINGS.parameters.values(),
        *list(inspect.signature(Trainer.__init__).parameters.values())[1:-1],
    ]
)
