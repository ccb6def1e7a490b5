"""What both trainers do: write a job into a new run, start it, and show it until it ends."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from livefit.caller import Caller
from livefit.cluster.backend import Backend
from livefit.cluster.choosing import default_backend
from livefit.cluster.cluster import Cluster
from livefit.errors import OptionError
from livefit.files import PathLike, absolute
from livefit.hooks import call_hook
from livefit.imports import refuse_start_by_import
from livefit.launch.job_file import save_job
from livefit.lightning_packages import common_package, is_a
from livefit.models.model_file import describe_model
from livefit.models.stored_loss import MissingLoss
from livefit.rank.callback_states import as_given
from livefit.rank.compat.logger_internals import close_wandb
from livefit.rank.job import Job
from livefit.rank.trainer_setup import listed
from livefit.runs.directory import RunDirectory
from livefit.runs.manifest import Front, UsersLoader
from livefit.runs.settings import Settings
from livefit.training.batch_sizes import check_batch_size_change
from livefit.training.data_checks import count_samples
from livefit.training.earlier_runs import Origin
from livefit.training.hyperparameters import describe_hyperparameters, with_rate
from livefit.training.limits import ZERO_UNLESS_SEEDED
from livefit.training.options import summarise
from livefit.training.run import Run
from livefit.training.starting import Plan, new_directory, run_name
from livefit.watching.actions import Editable
from livefit.watching.terminal import follow
from livefit.widgets.kernel import in_notebook

if TYPE_CHECKING:
    from livefit.widgets.dashboard import Dashboard


class TrainerCore:
    _front: ClassVar[Front]

    def _set_up(self, cluster: Cluster | None, root: PathLike, name: str | None) -> None:
        if not isinstance(cluster, Cluster | None):
            raise OptionError(
                f"cluster must be a livefit Cluster, but is a {type(cluster).__name__}. "
                "Pass Cluster.local() or Cluster.connect(...), or leave it out."
            )
        self.cluster = cluster
        self.run: Run | None = None
        """The run that was started last."""
        self._root: Path = absolute(root)
        self._name = name

    def _start_fit(
        self,
        job: Job,
        settings: Settings,
        loader: UsersLoader | None,
        learning_rate: float | None = None,
        **changes: Any,
    ) -> Run:
        name = run_name(self._name, job.model)
        changed = replace(settings, **changes)
        check_batch_size_change(loader, settings.batch_size, changed.batch_size)
        self.run = self._launch(job, changed, name, {"loader": loader}, learning_rate)
        return self.run

    def _dashboard(
        self,
        job: Job,
        settings: Settings,
        loader: UsersLoader | None,
        start: Callable[..., Run],
        *,
        autostart: bool,
    ) -> "Dashboard":
        from livefit.widgets.dashboard import Dashboard

        rate = describe_hyperparameters(job.model).get("learning_rate")
        is_fixed = bool(loader and loader.is_fixed)
        size = None if is_fixed else settings.batch_size
        title = str(self._name or type(job.model).__name__)
        origin = Origin(self._root, title)
        shown, offered = origin.earlier_runs(self.run)
        return Dashboard(
            title,
            run=shown,
            earlier=offered,
            on_new_run=origin.note,
            start=start,
            planned=Editable(rate, size, settings.max_epochs, is_fixed),
            devices=_devices(self._plan(settings, job.train_data)),
            autostart=autostart,
        )

    def _backend(self) -> Backend:
        return self.cluster.backend if self.cluster else default_backend()

    def _plan(self, settings: Settings, train_data: Any) -> Plan:
        refuse_start_by_import()
        return Plan.make(self._backend(), settings, count_samples(train_data))

    def _launch(
        self,
        job: Job,
        settings: Settings,
        name: str,
        details: dict[str, Any],
        rate: float | None = None,
    ) -> Run:
        if isinstance(loss := getattr(job.model, "loss_fn", None), MissingLoss):
            loss()  # this raises an error with the remedy
        if settings.seed is ZERO_UNLESS_SEEDED:
            settings = replace(settings, seed=int(os.environ.get("PL_GLOBAL_SEED", "0")))
        plan = self._plan(settings, job.train_data)
        is_typed = rate != describe_hyperparameters(job.model).get("learning_rate")
        with with_rate(job.model, rate) as is_in_model:
            typed = {"typed_rate": rate} if is_typed and is_in_model else {}
            directory = self._write(job, settings, name, **details | typed)
        if not is_in_model:
            directory.commands.add("set_lr", rate)
        plan.launch(directory)
        return Run(directory)

    def _write(self, job: Job, settings: Settings, name: str, **details: Any) -> RunDirectory:
        package = package_of_job(job)
        for logger in listed(job.options.get("logger")):
            close_wandb(logger)
        with new_directory(self._root, name) as directory:
            with as_given(listed(job.options["callbacks"])):
                save_job(job, directory.job)
            directory.publish(
                name=name,
                parent=None,
                model=describe_model(job.model),
                hyperparameters=describe_hyperparameters(job.model),
                axes=call_hook(job.train_data, "axes"),
                samples=count_samples(job.train_data),
                settings=settings,
                options=summarise(job.options),
                cluster=self._backend().choice,
                caller=Caller.here(),
                package=package,
                front=self._front,
                **details,
            )
        return directory


def check_model(model: Any) -> None:
    if isinstance(model, type):
        raise OptionError(f"model is a class. Make one of it, as in {model.__name__}().")
    if not is_a(model, "LightningModule"):
        raise OptionError(
            f"model must be an instance of lightning.LightningModule, but is {model!r:.60}. "
            "Wrap a plain torch network as Supervised(network)."
        )


def package_of_job(job: Job) -> str:
    lists = (listed(job.options.get(name)) for name in ("callbacks", "logger", "plugins"))
    return common_package([job.model, job.train_data, job.val_data, *chain(*lists)])


def show_until_ended(run: Run, *, progress: bool = True, output: bool = False) -> None:
    """Show the dashboard in a notebook and a bar elsewhere. An interrupt stops the run first."""
    try:
        if progress and in_notebook():
            from livefit.widgets.dashboard import Dashboard

            wait = partial(follow, run, progress=False, output=output)
            Dashboard(run.name, run=run)._show_while(wait)
        else:
            follow(run, progress=progress, output=output)
        run.wait()
    except KeyboardInterrupt:
        run.stop(timeout=120)
        raise


def _devices(plan: Plan) -> list[str]:
    """Such as "2 × NVIDIA H100", for each kind on each machine."""
    is_spread = len({rank.host for rank in plan.ranks}) > 1
    kinds = Counter(
        (rank.gpu_name or "GPU" if plan.gpu else "CPU rank") + f" on {rank.host}" * is_spread
        for rank in plan.ranks
    )
    return [f"{count} × {kind}" for kind, count in kinds.items()]
