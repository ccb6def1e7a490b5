"""`Sweep`: a handle on a sweep's folder. It keeps no state, so any number of them agree."""

import warnings
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from livefit.errors import LivefitError, OptionError, RunError, WaitTimeoutError, warn
from livefit.files import PathLike, absolute, remove_folder
from livefit.run.finding import RunList, find_runs
from livefit.run.run import Run
from livefit.run.steering import OBEY_SECONDS
from livefit.runs.code import edited_files, listed_edits, read_code
from livefit.runs.directory import SWEEP_MANIFEST
from livefit.runs.state import State, Status
from livefit.runs.sweep_directory import SweepDirectory
from livefit.sweeps import analysis
from livefit.sweeps.journal import read_study
from livefit.sweeps.ledger import Ledger
from livefit.sweeps.limits import checked_count, checked_seconds
from livefit.sweeps.trial_run import INTERRUPTED
from livefit.watching.handle import poll_until, raise_if_failed, wait_until
from livefit.watching.trials import Standing, Trial

if TYPE_CHECKING:
    import optuna

    from livefit.cluster.cluster import Cluster


class _TrialRuns(RunList):
    def __getitem__(self, index: Any) -> Any:
        run = super().__getitem__(index)
        if isinstance(run, Run) and index >= 0 and run.path.name != f"trial-{index}":
            warn(
                f"runs[{index}] is {run.path.name}, since an earlier trial has no run. "
                f"trial({index}) goes by the trial's number.",
                stacklevel=2,
            )
        return run


class Sweep:
    """A handle on a search or a grid, live or ended.

    Get one from `sweep`, `grid` or `open_sweep`. It only reads and writes the sweep's folder, so
    it works from any process. In a notebook it displays as a widget, and `await sweep` waits for
    its end while the buttons keep working.

    Attributes:
        path: The sweep's folder, in which trial 7 is the run `trial-7`.
        name: The name that it was given.

    Example:
        >>> search = lf.sweep(make, 2).wait()
        >>> model = search.best.model()
    """

    def __init__(self, directory: SweepDirectory) -> None:
        self._directory, self._ledger = directory, Ledger(directory)
        self.path: Path = directory.path
        self.name: str = directory.manifest.name

    @property
    def status(self) -> Status:
        """The sweep's `state`, `cause`, `fraction`, `seconds` and `seconds_left`."""
        return self._directory.status()

    @property
    def state(self) -> State:
        """Queued, starting, running, paused, stopped, finished, failed or lost, as a string."""
        return self.status.state

    @property
    def runs(self) -> RunList:
        """The runs of the trials that have one, in order. `trial(n)` finds one by its number."""
        return _TrialRuns(self._run_of(each) for each in self._standing().trials if each.folder)

    @property
    def best(self) -> Run | None:
        """The run with the best score so far, or None before any has a score."""
        standing = self._standing()
        if standing.remark:
            warn(standing.remark, stacklevel=2)
        return (best := standing.best) and self._run_of(best)

    @property
    def study(self) -> "optuna.Study":
        """The Optuna study. If the trainer has no `mode`, this waits for the first score."""
        directory = self._directory
        self._wait_until(lambda s: directory.study.exists() or s.state.has_ended, None)
        if (study := read_study(directory)) is None:
            raise RunError(f"{self.name} has no study yet: it is {self.state}. {self.status.cause}")
        return study

    def trial(self, number: int) -> Run:
        """Return the run of a trial, by its number in `table()` and in the study."""
        found = next((each for each in self._standing().trials if each.number == number), None)
        if not (found and found.folder):
            why = f"it is {found.state}. {found.cause}" if found else "table() lists the numbers."
            raise RunError(f"{self.name} has no run of trial {number!r}: {why}".strip())
        return self._run_of(found)

    def table(self) -> Any:
        """Return a DataFrame with a row for each trial.

        It has the state, the best score under the metric's name, the parameters, the validations
        and seconds, and the cause of the end.
        """
        return analysis.trial_table(self._standing())

    def summary(self, over: str | Iterable[str] = "seed") -> Any:
        """Average the scores of the finished trials that differ only in some parameters.

        Args:
            over: The parameter that repeats a setting, such as "fold", or a list of them.

        Returns:
            A DataFrame with a row for each setting, the best first: its `mean`, its sample
            standard deviation `std`, and the `count` of trials.

        Example:
            >>> lf.grid(lambda seed: (trainer, train, val), seed=[0]).wait().summary()
        """
        return analysis.summary_table(self._standing(), over)

    def importances(self) -> dict[str, float]:
        """Estimate each parameter's share in a good score, by name, with Optuna's evaluator.

        It is empty with fewer than 8 scored trials.
        """
        return self._importances(self._standing())

    def report(self, path: PathLike) -> Path:
        """Write one HTML file that shows the sweep without a server, and return its absolute path.

        Example:
            >>> search.report("search.html").name
            'search.html'
        """
        from livefit.widgets.sweep_view import SweepView

        return SweepView(self)._report(path)

    def wait(self, timeout: float | None = None) -> Self:
        """Wait for the sweep to end, and return it. A failed or lost one raises its cause.

        After `timeout` seconds it raises a TimeoutError. An interrupt ends only the waiting.
        """
        if not self._wait_until(lambda status: status.state.has_ended, timeout):
            raise WaitTimeoutError(f"{self.name} is still {self.state} after {timeout:g} s.")
        raise_if_failed(self.name, self.status)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        yield from wait_until(lambda: self.state.has_ended, f"{self.path.name} goes on.")
        raise_if_failed(self.name, self.status)
        return self

    def pause(self, *, timeout: float = OBEY_SECONDS) -> None:
        """Pause the trials that train, and start no others. They keep their GPUs meanwhile.

        A pause of more than 30 minutes becomes a stop. It waits up to `timeout` seconds for the
        trials, and after that they obey later.
        """
        if (state := self.state).has_ended:
            raise RunError(f"Cannot pause {self.name}: it is {state}.")
        count = self._directory.commands.add("pause")
        self._wait_until(
            lambda s: _has_obeyed(s, count) and (s.state == State.PAUSED or s.state.has_ended),
            timeout,
        )

    def stop(self, force: bool = False, *, timeout: float = OBEY_SECONDS) -> None:
        """End the sweep, and its live trials with a checkpoint. `resume()` continues them.

        `force` also ends trials that do not answer within seconds, without a checkpoint. A stop
        that is unanswered after `timeout` seconds gives a warning, and is still obeyed later.
        """
        if self.state == State.LOST:
            self._stop_orphans(force, timeout)
        elif not self.state.has_ended:
            self._directory.commands.stop(force=force)
            if not self._wait_until(lambda status: status.state.has_ended, timeout) and timeout:
                warnings.warn(
                    f"{self.name} has not ended yet. Its trials stop once their steps end. If one "
                    "hangs, stop(force=True) ends it without a checkpoint.",
                    stacklevel=2,
                )

    def resume(
        self,
        *,
        cluster: "Cluster | None" = None,
        parallel: int | None = None,
        per_gpu: int | None = None,
    ) -> Self:
        """Continue a paused, stopped, failed or lost sweep.

        Trials that had ended stay as they are, and the others go on from their checkpoints. An
        ended sweep takes another `cluster`, `parallel` or `per_gpu`. It is returned at once.
        """
        counts = {"parallel": parallel, "per_gpu": per_gpu}
        changes = {name: checked_count(name, e) for name, e in counts.items() if e is not None}
        if self._standing().doing == "stopping":
            self._wait_until(lambda status: status.state.has_ended, None)
        attempts, state = len(self._directory.attempts()), self.state
        if state == State.FINISHED:
            raise RunError(f"{self.name} has finished. extend() gives it more trials or time.")
        if state.has_ended:
            self._start_driver(attempts, cluster, **changes)
        elif cluster or changes:
            raise RunError(f"{self.name} is {state}. Stop it first, and then resume it with that.")
        else:
            count = self._directory.commands.add("resume")
            self._wait_until(lambda status: _has_obeyed(status, count), OBEY_SECONDS)
        return self

    def extend(self, trials: int = 0, max_time: float | timedelta | None = None) -> Self:
        """Raise the sweep's budgets, and go on if it had ended. The sampler keeps what it knows.

        It adds `trials`, or seconds to a `max_time`, and returns the sweep at once.

        Example:
            >>> search.extend(1).wait()
        """
        trials, seconds = checked_count("trials", trials, 0), checked_seconds(max_time) or 0
        self._check_extension(trials, seconds)
        attempts = len(self._directory.attempts())
        count = self._directory.extend(trials, seconds)
        self._wait_until(lambda status: _has_obeyed(status, count), None)
        if self.status.commands_obeyed < count:  # a driver that is ending obeys no more
            self._start_driver(attempts)
        return self

    def delete(self) -> None:
        """Delete the folder of an ended sweep, with all its trials. Their forks stay whole."""
        _ = self._directory.manifest  # raises if the folder is no sweep
        for each in (self, *find_runs(self.path)):
            if not (state := each.state).has_ended:
                raise RunError(
                    f"Cannot delete {self.name}: {each.path.name} is {state}. Stop it first."
                )
        remove_folder(self.path)

    def __fspath__(self) -> str:
        """A sweep stands for its folder, as in `compare(sweep)` and `list_runs(sweep)`."""
        return str(self.path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sweep) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        now = self._standing()
        failed = sum(each.state == "failed" for each in now.trials)
        progress = now.progress + f" ({failed} failed)" * bool(failed)
        facts = ", ".join(filter(None, [now.doing, progress, now.best_text]))
        return f"<Sweep {self.path.name}: {facts}{now.status.cause and '. '}{now.status.cause}>"

    def _ipython_display_(self) -> None:
        from livefit.widgets.sweep_view import SweepView

        SweepView(self)._ipython_display_()

    def _display_(self) -> Any:
        """marimo shows what this returns."""
        from livefit.widgets.sweep_view import SweepView

        return SweepView(self).widget

    def _standing(self) -> Standing:
        return self._ledger.read()

    def _siblings(self) -> list["Sweep"]:
        return [each for each in sweeps_in(self.path.parent) if each != self]

    def _importances(self, standing: Standing) -> dict[str, float]:
        study = self._ledger.open_study()
        return analysis.importances(standing, study) if study else {}

    def _run_of(self, trial: Trial) -> Run:
        return Run(self._directory.trial(trial.number))

    def _check_extension(self, trials: int, seconds: float) -> None:
        budget, used = self._directory.budget(), self.status.seconds
        if trials and self._directory.manifest.grid is not None:
            raise OptionError("A grid has one trial for each combination. Start another for more.")
        if trials and budget.trials is None:
            raise OptionError(f"{self.name} has no limit on its trials. Give it more max_time.")
        if seconds and budget.seconds is None:
            raise OptionError(f"{self.name} has no max_time to add to. Give it more trials.")
        if not (trials or seconds):
            raise OptionError("Say how much to add, as in extend(10) or extend(max_time=600).")
        if budget.seconds and used >= budget.seconds + seconds:
            raise OptionError(
                f"{self.name} has run for {used:.0f} s of its {budget.seconds:g} s. Add more "
                "than is missing, as in extend(10, max_time=600)."
            )
        checked_count("trials", (budget.trials or 0) + trials, 0)

    def _start_driver(
        self, attempts: int, cluster: "Cluster | None" = None, **changes: int
    ) -> None:
        from livefit.caller import Caller
        from livefit.cluster.choosing import backend_for
        from livefit.sweeps.keeper import start_driver

        directory, manifest = self._directory, self._directory.manifest
        if edited := edited_files(read_code(directory.recipe)):
            warn(
                f"{listed_edits(edited)} changed since {self.name} began, so the next trials may "
                "not compare with the earlier ones.",
                stacklevel=3,
            )
        backend = cluster.backend if cluster else backend_for(manifest.cluster)
        caller = manifest.caller.with_path_of(Caller.here())
        start_driver(backend, directory, attempts + 1, caller=caller, **changes)

    def _stop_orphans(self, force: bool, timeout: float) -> None:
        """Trials go on without their driver."""
        orphans = [run for run in find_runs(self.path) if not run.state.has_ended]
        for run in orphans:
            run._directory.commands.stop(INTERRUPTED, sender="sweep")
        for run in orphans:
            run.stop(force, timeout=timeout)

    def _wait_until(self, condition: Callable[[Status], bool], timeout: float | None) -> bool:
        return condition(poll_until(self._directory.status, condition, timeout))


def _has_obeyed(status: Status, count: int) -> bool:
    return status.commands_obeyed >= count or status.state.has_ended


def sweeps_in(root: Path) -> list[Sweep]:
    """Those that cannot be read are left out."""
    sweeps = []
    for manifest in sorted(root.glob(f"[!.]*/{SWEEP_MANIFEST}")):
        with suppress(LivefitError, OSError):
            sweeps.append(Sweep(SweepDirectory(manifest.parent)))
    return sweeps


def open_sweep(path: PathLike) -> Sweep:
    """Open a sweep, live or ended, by its folder or its name in runs/. Nothing is unpickled.

    Example:
        >>> lf.open_sweep(search.path).state
        'finished'
    """
    folder, named = absolute(path), absolute("runs") / path
    is_name = not folder.exists() and (named.exists() or len(Path(path).parts) == 1)
    return Sweep(SweepDirectory(named if is_name else folder))
