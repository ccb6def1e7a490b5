"""`Trainer`: a Lightning trainer whose fits are runs, in the caller's process or on a cluster."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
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
from livefit.imports import refuse_start_by_import, trial_folder
from livefit.launch.notifying import Notify, pickled_notify, save_notify
from livefit.lightning_packages import class_in, common_package, is_a
from livefit.loading.identity import identify_data
from livefit.loading.seeding import RandomState
from livefit.pickling.compat import compiled_whole
from livefit.pickling.spawning import spawning_by_value
from livefit.rank.compat.either_package import move_to_package
from livefit.rank.compat.lightning_internals import is_only_tuning
from livefit.rank.job import Job
from livefit.rank.recording.logbook import logged_apart
from livefit.rank.setup.compiling import Compiling
from livefit.rank.setup.trainer import DDP_OPTIONS, USERS_COMPILE, listed
from livefit.rank.surroundings import trainer_state
from livefit.run.evaluating import keep_test_scores
from livefit.run.limits import ZERO_UNLESS_SEEDED
from livefit.run.options import (
    ENVIRONMENT,
    check_model,
    check_options,
    quietly,
    with_loaders_size,
)
from livefit.run.own_attempt import open_own_attempt, this_process
from livefit.run.results import RateSearch
from livefit.run.run import Run
from livefit.run.starting import Plan, new_directory, run_name
from livefit.runs.facts import checked_tags
from livefit.runs.manifest import UsersLoader
from livefit.runs.saved import Saved
from livefit.runs.settings import Settings
from livefit.runs.state import State
from livefit.training.cluster_calls import ClusterCalls
from livefit.training.core import check_loss, package_of_job, seeded
from livefit.training.in_caller import fit_in_caller
from livefit.training.lightning_arguments import (
    chosen_ddp,
    chosen_devices,
    suits_the_caller,
    uses_gpu,
)
from livefit.training.resubmitting import requeue_as_lightning_would
from livefit.training.tested_step import EndOfFit
from livefit.widgets.kernel import in_notebook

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
_PLAIN_ENVIRONMENT = "plugins.environments.LightningEnvironment"


class Trainer(ClusterCalls):
    """`lightning.Trainer`, with each fit as a run that you can watch, steer and resume.

    Change `L.Trainer(` to `lf.Trainer(`, and nothing else. With one device, `fit`, `validate`,
    `test` and `predict` run Lightning's own loops on your own objects, in your process. With
    several devices or a `cluster`, they work on copies there, and bring back what has changed.

    Args:
        cluster: Where to train. Without one, `start`, `dashboard`, a resume and several devices
            use the last `Cluster.local()`, or a new local cluster.
        root: The folder that holds the runs.
        name: The name of the runs. By default it is the model's class and the time.
        monitor: The logged metric that decides the run's best checkpoint, such as "val_f1".
        mode: "min" or "max", for whether `monitor` should fall or rise.
        tensorboard: Whether to also write every step and weight histograms for TensorBoard.
        max_restarts: How often a lost run resumes by itself. It then trains on the cluster.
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
        notify: A function that is given the run each time that it ends, however it ends. It is
            called in a process of its own, also if yours has gone.
        resume: Whether to go on with the run of this `name`, if there is one. `fit` then stops with
            a checkpoint on a batch system's warning, and returns only if the run has finished.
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
        notify: Notify = None,
        resume: bool = False,
        **options: Any,
    ) -> None:
        options = plain(options)
        if trial := trial_folder():  # trials that share a folder would take one logger version
            options["default_root_dir"] = options.get("default_root_dir") or trial
        hardware = {each: options.pop(each, default) for each, default in _HARDWARE.items()}
        ddp = chosen_ddp(hardware["strategy"])
        self._is_here = not (cluster or max_restarts or trial) and suits_the_caller(**hardware)
        devices = chosen_devices(hardware["devices"], hardware["strategy"])
        if self._is_here and devices == "auto":
            devices = hardware["devices"] = 1
        # Lightning's own environment only says that no batch system starts the processes.
        plugins, local = listed(options.get("plugins")), _PLAIN_ENVIRONMENT
        travelling = [e for e in plugins if not is_a(e, ENVIRONMENT if self._is_here else local)]
        self._environment = next((each for each in plugins if is_a(each, ENVIRONMENT)), None)
        self._accelerator_given = hardware["accelerator"]
        settings = Settings(
            use_gpu=None if self._is_here else uses_gpu(self._accelerator_given),
            devices=devices,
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
            max_epochs=None,  # Lightning's own arguments and the user's loaders decide these two
            shuffle=False,
        )
        _check(settings, options | {"plugins": travelling}, compile)
        self._set_up(cluster, root, name, checked_tags(tags, notes), notify, resume)
        self._settings, self._data = settings, {}
        self._become_lightnings(options, hardware)
        if self._is_here and self._accelerator_given != "auto":
            on_gpu = {"cpu": False, "cuda": True}.get(self.strategy.root_device.type)
            self._settings = replace(settings, use_gpu=on_gpu)
        self._last_fit: EndOfFit | None = None
        self._options = {name: e for name, e in options.items() if name not in _MAKE_CALLBACKS}
        self._options |= {"plugins": travelling} | ({"compile": compile} if compile else {})
        self._options |= {} if ddp is None else {DDP_OPTIONS: ddp}
        if any(is_a(each, "callbacks.Timer") for each in self.callbacks):
            self._options.pop("max_time", None)  # as in Lightning
        self._as_made = {name: getattr(self, name) for name in _ATTRIBUTES}

    def _become_lightnings(self, options: dict[str, Any], hardware: dict[str, Any]) -> None:
        given = {name: listed(options.get(name)) for name in ("callbacks", "logger", "plugins")}
        theirs = [part for each in given.values() for part in each]
        move_to_package(self, package := common_package(theirs))
        has_bar = any(is_a(each, "callbacks.ProgressBar") for each in given["callbacks"])
        wants_bar = options.get("enable_progress_bar") is not False and not options.get("barebones")
        self._shows_progress = wants_bar and not has_bar
        own: dict[str, Any] = {"callbacks": given["callbacks"]}
        if not isinstance(options.get("max_time"), str | dict):
            own["max_time"] = None  # Lightning checks the others, but takes no seconds
        if not self._is_here:  # this process only keeps the trainer's state between calls
            keeps = [each for each in given["plugins"] if is_a(each, "plugins.CheckpointIO")]
            own["plugins"] = [*keeps, class_in(package, _PLAIN_ENVIRONMENT)()]
            own |= {"precision": None, "sync_batchnorm": False}
            hardware = {"accelerator": "cpu", "devices": 1}
        if self._shows_progress and not self._is_here:
            own["enable_progress_bar"] = False
        with nullcontext() if self._is_here else quietly():
            super().__init__(**options | hardware | own)
        # A run has its own clock for `max_time`, which does not count pauses.
        made = [each for each in (*self.callbacks, *self.loggers) if each not in theirs]
        self._defaults = [each for each in made if not is_a(each, "callbacks.Timer")]
        self.callbacks = [each for each in self.callbacks if each in theirs + self._defaults]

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
        with a checkpoint, leaves the model as it was then, and is raised again. The arguments are
        Lightning's.
        """
        arguments: dict[str, Any] = {"ckpt_path": ckpt_path, "weights_only": weights_only}
        given = model, train_dataloaders, val_dataloaders, datamodule
        job, self._last_fit = self._job("fit", *given, arguments), None
        if self._is_here and is_only_tuning(self):
            super().fit(*given, **arguments)
            return
        self.fit_loop.max_epochs, earlier = self._epoch_limit(), self.run
        try:
            with self._blocking():
                if self._is_here:
                    self._fit_here(job, partial(super().fit, *given, **arguments))
                else:
                    self._fit_on_cluster(job, *self._settings_for(job))
        finally:
            run = self.run
            if run and run is not earlier and run.state in (State.FINISHED, State.STOPPED):
                self._last_fit = EndOfFit(run, job.model, self)

    @property
    def received_sigterm(self) -> bool:
        """As in Lightning, unless `resume=True` has turned the signal into a stop."""
        return super().received_sigterm and not (self._job_end and self._job_end.number)

    def validate(
        self,
        model: LightningModule | None = None,
        dataloaders: Any = None,
        ckpt_path: str | Path | None = None,
        verbose: bool = True,
        datamodule: LightningDataModule | None = None,
        weights_only: bool | None = None,
    ) -> list[Any]:
        """Run the validation loop once, with Lightning's arguments and result.

        Without a `model`, the best checkpoint of the last `fit` is used.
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
        """Run Lightning's test loop. Scores of weights that `run` trained are kept with it."""
        arguments = {"ckpt_path": ckpt_path, "verbose": verbose, "weights_only": weights_only}
        fit, self._tested_data = self._last_fit, None
        is_as_trained = fit and fit.has_its_attributes(model or self.lightning_module)
        with logged_apart(self, listens=bool(fit and self._is_here)) as self._test_media:
            results = self._evaluate("test", model, dataloaders, datamodule, arguments)
            tested = fit.checkpoint_of(self.lightning_module) if fit and is_as_trained else None
            if fit and tested and results:
                data = self._tested_data or identify_data(self.test_dataloaders)
                keep_test_scores(fit.run._directory, tested, data, results, self._test_media)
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
        """Run the predict loop as Lightning does, in the data's order on any number of ranks."""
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
        """Start what `fit` would, and return the `Run` at once. It goes on if this process ends.

        A copy of the model is trained, so your own model and callbacks do not change.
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

        Display it, and `await` it to get the run once that has ended. With `autostart`, it starts
        without a click on Start.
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

        `print`, `breakpoint()` and `%debug` work here. No run is made, and no file is kept. It
        returns a DataFrame of what the `steps` logged. `use_gpu=None` uses a GPU if this process
        has one, unless the trainer forbids that.
        """
        job = self._job("fit", model, train_dataloaders, val_dataloaders, datamodule, {})
        return self._debug(job, *self._settings_for(job), steps, use_gpu)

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

        The rate rises from `min_lr` to `max_lr` in `num_training` steps, or until the loss
        diverges. The result has the `suggestion`, the `rates` and the `losses`, and shows as a
        plot.
        """
        job = self._job("fit", model, train_dataloaders, None, datamodule, {})
        return self._find_lr(job, *self._settings_for(job), min_lr, max_lr, num_training)

    def save_checkpoint(
        self, filepath: str | Path, weights_only: bool | None = None, storage_options: Any = None
    ) -> None:
        """Write a checkpoint of the model and the trainer as they are now."""
        if self._last_fit and not self.state.stage:  # or a callback of a later call saves
            self._last_fit.refuse_if_outdated("save_checkpoint", self.lightning_module, None)
        if not (weights_only or self._has_optimizers):
            raise RunError(
                "The optimizers could not be pickled or made again, and are not in this process. "
                "Pass weights_only=True, or copy the file at trainer.run.checkpoint_path('last')."
            )
        super().save_checkpoint(filepath, weights_only, storage_options)

    def _prepare(
        self,
        model: Any,
        train: Any = None,
        val: Any = None,
        datamodule: Any = None,
        ckpt_path: Any = None,
    ) -> tuple[Job, Settings, UsersLoader]:
        job = self._job("fit", model, train, val, datamodule, {"ckpt_path": ckpt_path})
        return job, *self._settings_for(job)

    def _start(self, *arguments: Any, **changes: Any) -> Run:
        return self._start_fit(*self._prepare(*arguments), **changes)

    def _plan(self, settings: Settings, train_data: Any) -> Plan:
        uses_gpu(self._accelerator_given)  # which refuses one that only this process can use
        return super()._plan(settings, train_data)

    def _fit_here(self, job: Job, call: Callable[..., object]) -> None:
        refuse_start_by_import()
        check_loss(job)
        settings, loader = self._settings_for(job)
        name, cluster = run_name(self._name, job.model), self._backend().choice
        ranks, settings = [this_process(self.strategy.root_device)], seeded(settings)
        with self._turn(job, settings) as (earlier, details):
            if earlier and earlier.state == State.FINISHED:
                self.run = earlier
                self._take_checkpoint(job, earlier)
                return
            if earlier:
                attempt = open_own_attempt(directory := earlier._directory, ranks)
                directory.amend(settings=settings)
                directory.tests.forget_after(directory.checkpoints.newest() or Saved(0))
                save_notify(directory.path, pickled_notify(self._notify))
            else:
                with new_directory(self._root, name) as directory:
                    attempt, details["loader"] = open_own_attempt(directory, ranks), loader
                    self._fill(directory, job, settings, name, cluster, True, **details)
            attempt.beat("rank-0")  # after a slow start, another machine would take it for lost
        assert job.start
        RandomState(*job.start["random"]).restore()  # pickling may have drawn
        self.run = run = Run(directory)
        self._stop_on_warning(run)

        def show(shown: ExitStack) -> Callable[[], object]:
            if not (self._shows_progress and in_notebook()):
                return lambda: None
            if bar := self.progress_bar_callback:  # the dashboard takes its place
                bar.disable()
                shown.callback(bar.enable)
            return self._show(job, run, shown)

        fit_in_caller(self, call, job, directory, attempt, show)
        if self._job_end and self._job_end.number:
            requeue_as_lightning_would(self._environment, self._job_end.number)

    def _evaluate(
        self, method: str, model: Any, data: Any, datamodule: Any, arguments: dict[str, Any]
    ) -> Any:
        if not (fit := self._last_fit):
            return self._run_loop(method, model, data, datamodule, arguments)
        fit.refuse_if_outdated(method, model, arguments["ckpt_path"])
        with fit.ignoring_changes_to(model or self.lightning_module):
            return self._run_loop(method, model, data, datamodule, arguments)

    def _run_loop(
        self, method: str, model: Any, data: Any, datamodule: Any, arguments: dict[str, Any]
    ) -> Any:
        if self._is_here:
            if self._went_on and data is None:  # no fit of Lightning's may have attached it
                datamodule = datamodule or self.datamodule
            if model is not None:
                self._adopt_package(compiled_whole(model)[0])
            with spawning_by_value():
                return getattr(super(), method)(model, data, datamodule=datamodule, **arguments)
        if model is None:
            if (model := self.lightning_module) is None:
                raise TypeError(f"{method}() needs a model, since this trainer has not had one.")
            arguments["model"] = None  # which tells Lightning to load the best checkpoint
        job = self._job(method, model, None, data, datamodule, arguments)
        return self._call_on_cluster(job, self._settings_for(job)[0])

    def _adopt_package(self, model: Any) -> None:
        check_model(model)
        parts = [*self.callbacks, *self.loggers, *self._options["plugins"]]
        theirs = (each for each in parts if each not in self._defaults)
        move_to_package(self, common_package([model, *theirs]))

    def _job(
        self,
        method: str,
        model: Any,
        train: Any,
        val: Any,
        datamodule: Any,
        arguments: dict[str, Any],
    ) -> Job:
        model, compiling = compiled_whole(model)
        self._adopt_package(model)
        if datamodule is not None:
            if train is not None or val is not None:
                raise OptionError(f"Give {method}() either loaders or a datamodule, not both.")
            train, val = (datamodule, None) if method == "fit" else (None, datamodule)
        package_of_job(Job(model, train, val, {}))
        for callback in self.callbacks:  # Lightning has bound these to the last call's module
            for name in ("log", "log_dict"):
                vars(callback).pop(name, None)
        options = self._options_now() | ({USERS_COMPILE: compiling} if compiling else {})
        start = trainer_state(self, gpu=self._settings.use_gpu is not False)
        return Job(model, train, val, options, method, arguments, start=start)

    def _options_now(self) -> dict[str, Any]:
        now = {name: getattr(self, name) for name in _ATTRIBUTES}
        bars = [each for each in self._defaults if is_a(each, "callbacks.ProgressBar")]
        return {
            "precision": None,
            "num_sanity_val_steps": None,
            **self._options,
            **{name: value for name, value in now.items() if value != self._as_made[name]},
            "max_epochs": self._epoch_limit(),
            "callbacks": [each for each in self.callbacks if each not in bars],
            "logger": list(self.loggers) or False,
            "default_root_dir": self.default_root_dir,
        }

    def _epoch_limit(self) -> int:
        """Decide as Lightning does. It would take livefit's clock for a time limit."""
        if self.max_epochs is not None:
            return self.max_epochs
        has_timer = any(is_a(each, "callbacks.Timer") for each in self.callbacks)
        is_limited = self.max_steps != -1 or has_timer or self._options.get("max_time") is not None
        return -1 if is_limited else _DEFAULT_EPOCHS

    def _settings_for(self, job: Job) -> tuple[Settings, UsersLoader]:
        settings, _ = with_loaders_size(self._settings, job.train_data)
        loader = UsersLoader(is_fixed=True, val_batch_size=settings.batch_size)
        return replace(settings, max_epochs=self._epoch_limit() or None), loader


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
