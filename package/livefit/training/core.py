"""What both trainers do: write a job into a new run, start it, and show it until it ends."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from livefit.arrays.numbers import plain
from livefit.caller import Caller
from livefit.cluster.backend import Backend
from livefit.cluster.choosing import default_backend
from livefit.cluster.cluster import Cluster
from livefit.cluster.job_end import JobEnd, sparing
from livefit.cluster.local_host import live_hosts
from livefit.errors import DiskFullError, OptionError, warn
from livefit.files import PathLike, absolute
from livefit.hooks import call_hook
from livefit.imports import refuse_start_by_import
from livefit.launch.job_file import UnsendableError, note_unsent, save_job
from livefit.launch.notifying import Notify, pickled_notify, save_notify
from livefit.lightning_packages import common_package
from livefit.models.model_file import describe_model
from livefit.models.stored_loss import MissingLoss
from livefit.rank.compat.logger_internals import close_wandb
from livefit.rank.hand_back import CHANGES
from livefit.rank.job import Job
from livefit.rank.setup.trainer import listed
from livefit.run.data_checks import count_samples, mappings_of
from livefit.run.debugging import scratch_run, take_few_steps
from livefit.run.evaluating import evaluated
from livefit.run.hyperparameters import describe_hyperparameters, with_rate
from livefit.run.limits import ZERO_UNLESS_SEEDED
from livefit.run.new_code import warn_of_stale_objects
from livefit.run.options import check_batch_size_change, summarise
from livefit.run.results import RateSearch
from livefit.run.run import Run
from livefit.run.starting import Plan, naming_a_full_disk, new_directory, run_name
from livefit.runs.code import read_code
from livefit.runs.directory import RunDirectory
from livefit.runs.facts import Tags
from livefit.runs.manifest import ClusterChoice, Front, UsersLoader
from livefit.runs.settings import Settings
from livefit.runs.state import State
from livefit.training.earlier_runs import Origin
from livefit.training.given_callbacks import as_given, refuse_pruning_callback
from livefit.training.interrupts import Interrupts
from livefit.training.resubmitting import await_other_job, check_resume, ending_with_job, turn_at
from livefit.training.same_run import FREE_SETTINGS, identity_of, refuse_another
from livefit.watching.actions import Editable, describe_start
from livefit.watching.terminal import follow
from livefit.widgets.kernel import in_notebook

if TYPE_CHECKING:
    from livefit.widgets.dashboard import Dashboard


class TrainerCore:
    _front: ClassVar[Front]
    _job_end: JobEnd | None = None
    """What hears the batch system's warning, during a blocking fit with `resume=True`."""
    _went_on = False
    """Whether `run` was there before."""
    _unplanned: Any = None
    """The training data as it was given, if the model has planned for it."""

    def _set_up(
        self,
        cluster: Cluster | None,
        root: PathLike,
        name: str | None,
        tags: Tags,
        notify: Notify,
        resume: bool,
    ) -> None:
        check_resume(resume, name)
        if not isinstance(cluster, Cluster | None):
            raise OptionError(
                f"cluster must be a livefit Cluster, but is a {type(cluster).__name__}. "
                "Pass Cluster.local() or Cluster.connect(...), or leave it out."
            )
        pickled_notify(notify)  # a start pickles it anew, with the globals as they are then
        self.cluster = cluster
        self.run: Run | None = None
        """The run that was started last."""
        self._launched: Run | None = None
        """The same, also if it only evaluates."""
        self._root: Path = absolute(root)
        self._name, self._tags, self._notify, self._resume = name, tags, notify, resume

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
        if job.plan and changed.batch_size != settings.batch_size:
            job = replace(job, plan=job.plan.without("batch_size"))
        with self._turn(job, changed, learning_rate) as (run, details):
            if run is None:
                run = self._launch(job, changed, name, details | {"loader": loader}, learning_rate)
            elif run.state.has_ended and run.state != State.FINISHED:
                stored, now = vars(run._directory.manifest.settings), vars(changed)
                free = {each: now[each] for each in FREE_SETTINGS if now[each] != stored[each]}
                self._launched = run.resume(
                    cluster=self.cluster or Cluster(self._backend()), notify=self._notify, **free
                )
        self.run = run
        return run

    @contextmanager
    def _turn(
        self, job: Job, settings: Settings, rate: float | None = None
    ) -> Iterator[tuple[Run | None, dict[str, Any]]]:
        """Yield the run to go on with, if any, and what the manifest of a new one must hold."""
        if not self._resume:
            yield None, {}
            return
        refuse_start_by_import()
        while True:
            with turn_at(self._root, str(self._name)) as run:
                if run and (plan := run.plan):
                    call_hook(job.model, "follow", plan)
                identity = identity_of(job, self._unplanned if job.plan else job.train_data)
                if run:
                    run._steering.prepare_to("resume")
                    refuse_another(run._directory, job, seeded(settings), identity, rate)
                has_ended = not run or run.state.has_ended
                if run and has_ended and run._directory.manifest.identity != identity:
                    run._directory.amend(identity=identity)
                if has_ended or not self._job_end:
                    self._went_on = run is not None
                    yield run, {"identity": identity}
                    return
            await_other_job(run, self._job_end)  # type: ignore[arg-type]

    @contextmanager
    def _blocking(self) -> Iterator[None]:
        """With `resume=True`, the program goes on after this block only if its run has finished."""
        if not self._resume:
            yield
            return
        self.run, self._job_end = None, JobEnd()
        try:
            with ending_with_job(self._job_end, lambda: self.run):
                yield
        finally:
            self._job_end = None

    def _stop_on_warning(self, run: Run) -> None:
        if end := self._job_end:
            end.on_warning = lambda: run._directory.commands.stop(end.cause)
            if end.number:
                end.on_warning()

    def _take_back(self, job: Job, folder: Path, run: Run) -> str:
        """Apply what rank 0 has handed back, and return what it says of the rest."""
        raise NotImplementedError

    def _await_fit(
        self, job: Job, run: Run, *, progress: bool = True, output: bool = False
    ) -> None:
        """Wait for a fit on the cluster. An interrupt stops the run first."""
        interrupts = Interrupts(run._directory, attempt := run._directory.attempts()[-1])
        self._stop_on_warning(run)
        try:
            with interrupts.handled(), ExitStack() as shown:
                for host in live_hosts() if self._resume else ():
                    if host.record.process == attempt.request.ranks[0].cluster:
                        shown.enter_context(sparing(host.folder))
                on_poll = self._show(job, run, shown) if progress else lambda: None
                follow(run, on_poll, progress=progress and not in_notebook(), output=output)
            run.wait()
        except KeyboardInterrupt:
            run.stop(timeout=0 if interrupts.has_come else 120)
            raise
        finally:
            if run.path.exists() and run.state in (State.FINISHED, State.STOPPED):
                if self._went_on:  # the ranks have copies of an earlier program's objects
                    self._take_checkpoint(job, run)
                else:
                    self._receive(job, run._directory.attempts()[-1].path, run)

    def _take_checkpoint(self, job: Job, run: Run) -> None:
        self._do_without_changes(job, run)

    def _receive(self, job: Job, folder: Path, run: Run) -> None:
        if not (folder / CHANGES).exists():
            self._do_without_changes(job, run)
        elif left_behind := self._take_back(job, folder, run):
            warn(left_behind, stacklevel=4)

    def _do_without_changes(self, job: Job, run: Run) -> None:
        """The ranks were stopped by force, or before they began."""
        raise NotImplementedError

    def _evaluate_on_cluster(
        self, job: Job, settings: Settings, *, output: bool = False, **details: Any
    ) -> Any:
        settings = replace(settings, tensorboard=False, max_restarts=0)
        run = self._launch(job, settings, job.method.replace("_", "-"), details)
        with evaluated(run, output=output) as evaluation:
            if job.shared:
                self._receive(job, evaluation.folder, run)
            return evaluation.result

    def _show(self, job: Job, run: Run, shown: ExitStack) -> Callable[[], object]:
        """In a notebook, show a blocking fit's dashboard. Return what lets it hear its buttons."""
        if not in_notebook():
            return lambda: None
        from livefit.widgets.dashboard import Dashboard

        origin = Origin(self._root, str(self._name or type(job.model).__name__))
        dashboard = Dashboard(run.name, run=run)
        dashboard._offer(origin.unfinished_runs())
        origin.note(run)
        return shown.enter_context(dashboard._shown_during_a_call())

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

        rate = (hyperparameters := describe_hyperparameters(job.model)).get("learning_rate")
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
            model=job.model,
            described=describe_start(
                hyperparameters, settings, summarise(job.options), count_samples(job.train_data)
            ),
            find_lr=lambda **sizes: self._find_lr(job, replace(settings, **sizes), loader),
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
        details: dict[str, object],
        rate: float | None = None,
    ) -> Run:
        refuse_pruning_callback(job)
        check_loss(job)
        settings = seeded(settings)
        self._launched, plan = None, self._plan(settings, job.train_data)
        is_typed = rate != describe_hyperparameters(job.model).get("learning_rate")
        with with_rate(job.model, rate) as is_in_model:
            typed = {"typed_rate": rate} if is_typed and is_in_model else {}
            directory = self._write(job, settings, name, **details | typed)
        if not is_in_model:
            directory.commands.add("set_lr", rate)
        plan.launch(directory)
        self._launched = Run(directory)
        return self._launched

    def _write(self, job: Job, settings: Settings, name: str, **details: Any) -> RunDirectory:
        for logger in listed(job.options.get("logger")):
            close_wandb(logger)
        with new_directory(self._root, name) as directory:
            self._fill(directory, job, settings, name, self._backend().choice, **details)
        return directory

    def _write_trial(
        self, directory: RunDirectory, job: Job, settings: Settings, name: str, **details: Any
    ) -> None:
        """Write a run that a sweep will start."""
        if self._notify:
            raise OptionError("A trial's trainer takes no notify. Give it to sweep() or grid().")
        if self._resume:
            raise OptionError("A trial's trainer takes no resume. Use open_sweep(name).resume().")
        check_loss(job)
        for logger in listed(job.options.get("logger")):
            close_wandb(logger)
        self._fill(directory, job, settings, name, **details)

    def _fill(
        self,
        directory: RunDirectory,
        job: Job,
        settings: Settings,
        name: str,
        cluster: ClusterChoice,
        runs_here: bool = False,
        caller: Caller | None = None,
        **details: Any,
    ) -> None:
        package = package_of_job(job)
        if job.method == "fit":
            save_notify(directory.path, pickled_notify(self._notify))
        trains_here = bool(directory.attempts())  # and then it can do without a copy of its job
        try:
            with as_given(listed(job.options["callbacks"])), naming_a_full_disk(directory.root):
                used = save_job(job, directory.job, directory.root, stays_here=runs_here)
        except (UnsendableError, DiskFullError) as error:
            if not trains_here:
                raise
            reason = getattr(error, "reason", "The disk has no room for a copy of the job.")
            directory.facts.remark("job", note_unsent(directory.job, reason))
            used = []
        if job.method == "fit" and not caller:
            warn_of_stale_objects(
                used, read_code(directory.job), 4 if runs_here else 7, runs_here=runs_here
            )
        call_hook(job.train_data, "inbox", directory.inbox)
        directory.write_tags(self._tags)
        directory.publish(
            name=name,
            parent=None,
            model=describe_model(job.model),
            hyperparameters=describe_hyperparameters(job.model),
            axes=call_hook(job.train_data, "axes"),
            mapping=list(dict(chain.from_iterable(mappings_of(job.train_data))).items()),
            samples=count_samples(job.train_data),
            settings=settings,
            options=summarise(job.options),
            cluster=cluster,
            caller=caller or Caller.here(),
            package=package,
            front=self._front,
            plan=job.plan,
            **details,
        )

    def _debug(
        self,
        job: Job,
        settings: Settings,
        loader: UsersLoader | None,
        steps: int,
        use_gpu: bool | None,
    ) -> Any:
        with scratch_run() as directory:
            settings = seeded(settings)
            self._fill(
                directory, job, settings, "debug", ClusterChoice(), runs_here=True, loader=loader
            )
            return take_few_steps(directory, steps, use_gpu)

    def _find_lr(
        self,
        job: Job,
        settings: Settings,
        loader: UsersLoader | None,
        min_lr: float = 1e-8,
        max_lr: float = 1,
        num_training: int = 100,
    ) -> RateSearch:
        min_lr, max_lr, num_training = plain([min_lr, max_lr, num_training])
        if not (0 < min_lr < max_lr and isinstance(num_training, int) and num_training > 1):
            raise OptionError(
                "A range test needs 0 < min_lr < max_lr and at least 2 steps, but has "
                f"{min_lr!r}, {max_lr!r} and {num_training!r}."
            )
        if not job.model.automatic_optimization:
            raise OptionError(
                "Lightning's range test needs automatic optimization with one optimizer. Start a "
                "few runs with different rates instead, and compare them."
            )
        arguments = {"min_lr": min_lr, "max_lr": max_lr, "num_training": num_training}
        options = job.options | {"logger": False}
        job = replace(
            job, val_data=None, options=options, method="find_lr", arguments=arguments, shared=None
        )
        return RateSearch(*self._evaluate_on_cluster(job, settings, loader=loader))


def package_of_job(job: Job) -> str:
    lists = (listed(job.options.get(name)) for name in ("callbacks", "logger", "plugins"))
    return common_package([job.model, job.train_data, job.val_data, *chain(*lists)])


def check_loss(job: Job) -> None:
    if isinstance(loss := getattr(job.model, "loss_fn", None), MissingLoss):
        loss()  # this raises an error with the remedy


def seeded(settings: Settings) -> Settings:
    if settings.seed is ZERO_UNLESS_SEEDED:
        return replace(settings, seed=int(os.environ.get("PL_GLOBAL_SEED", "0")))
    return settings


def _devices(plan: Plan) -> list[str]:
    """Such as "2 × NVIDIA H100", for each kind on each machine."""
    is_spread = len({rank.host for rank in plan.ranks}) > 1
    kinds = Counter(
        (rank.gpu_name or "GPU" if plan.gpu else "CPU rank") + f" on {rank.host}" * is_spread
        for rank in plan.ranks
    )
    return [f"{count} × {kind}" for kind, count in kinds.items()]
