"""`Run`: a handle on a run directory. It keeps no state, so any number of them agree."""

import math
import time
import warnings
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from livefit.errors import OptionError, RunError, WaitTimeoutError, warn
from livefit.files import PathLike, absolute
from livefit.runs.best import Best
from livefit.runs.commands import FORCE, IN_PASSING, checked_rate
from livefit.runs.directory import RunDirectory
from livefit.runs.history import History
from livefit.runs.manifest import WATCHED_ONLY
from livefit.runs.plan import Plan
from livefit.runs.rewinds import before_divergence
from livefit.runs.state import Rank, State, Status
from livefit.runs.status import read_status
from livefit.training.choosing import Chosen, Which, checked_name, choose
from livefit.training.housekeeping import Housekeeping
from livefit.training.inside_run import OBEY_SECONDS, InsideRun
from livefit.watching.awaiting import wait_until

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from livefit.cluster.cluster import Cluster
    from livefit.training.evaluating import Evaluation

_POLL_SECONDS, _SLOW_POLL_SECONDS = 0.05, 0.3
_IF_STOP_FAILS = (
    "It stops with a checkpoint once its step ends. If it hangs, stop(force=True) or "
    "`livefit stop --force` ends it without one."
)
_IF_WATCHED_STOP_FAILS = (
    "It stops once its step ends. livefit did not start its process, and cannot force it to end."
)
_IF_FORCE_FAILS = (
    "Its Dask worker is out of reach or frozen, and ends it once it is back. "
    "`livefit cluster stop --force` ends a local cluster."
)


class Run(InsideRun, Housekeeping):
    """A handle on one training run, live or ended.

    Get one from `trainer.start`, `trainer.fit`, `open_run` or `list_runs`. It only reads and
    writes the run's folder, so it works from any process. In a notebook it displays as a
    dashboard, and `await run` waits for its end while the buttons keep working.

    Attributes:
        path: The run's folder.
        name: The name that the trainer gave it.

    Example:
        >>> run = trainer.start(train, val).wait()
        >>> run.state
        'finished'
        >>> model = run.model("best")
    """

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self.path: Path = directory.path
        self.name: str = directory.manifest.name

    @property
    def status(self) -> Status:
        """The run's `state`, its `cause` and its progress, all read at one moment."""
        self._keep_mirrored(wait=False)
        return read_status(self._directory)

    @property
    def state(self) -> State:
        """Queued, starting, running, paused, stopped, finished, failed or lost, as a string."""
        return self.status.state

    @property
    def step(self) -> int:
        """The number of optimizer steps so far."""
        return self.status.step

    @property
    def parent(self) -> dict[str, Any] | None:
        """For a fork, a dict of the `path` and `step` that it came from. Otherwise None."""
        return dict(parent) if (parent := self._directory.manifest.parent) else None

    @property
    def ranks(self) -> list[Rank]:
        """The training processes, each with its `host`, `pid`, `device`, `load` and `memory`."""
        ranks = []
        for attempt in self._directory.attempts()[-1:]:
            request, is_live = attempt.request, attempt.outcome is None
            for planned, claim in zip(request.ranks, attempt.ranks(), strict=True):
                device = planned.device or (f"cuda:{planned.gpu}" if request.gpu else "cpu")
                name = planned.gpu_name or "GPU" if request.gpu else device.split(":")[0].upper()
                usage = dict(claim.usage or {}) if claim and is_live else {}
                ranks.append(
                    Rank(planned.host, claim.pid if claim else None, device, name, **usage)
                )
        return ranks

    @property
    def remarks(self) -> list[str]:
        """What livefit assumed or noticed in this run, such as how it took the target."""
        directory = self._directory
        remarks = [*directory.facts.read().remarks.values(), directory.checkpoints.remark()]
        if self.plan and self.plan.reasons:
            remarks.insert(0, f"Planned from the data: {self.plan.summary()}. run.plan says why.")
        return list(filter(None, remarks))

    @property
    def plan(self) -> Plan | None:
        """What the model chose from the data and the budget, with its reasons, or None."""
        return self._directory.manifest.plan

    @property
    def best(self) -> Best | None:
        """The `name`, `mode`, `value` and `step` of what `model("best")` gives.

        It is None if no checkpoint counts as the best. `model()` then gives the last.
        """
        self._warn_if_behind()
        return self._directory.checkpoints.best()

    @property
    def test_scores(self) -> dict[str, float]:
        """The scores of the run's latest test, by name.

        It is empty before any test, and once further training has superseded the tested weights.
        """
        return next((dict(each.scores) for each in self._directory.tests.current()[-1:]), {})

    def tests(self) -> Any:
        """Read the scores of all tests. A test replaces only one of the same model and data.

        Returns:
            A DataFrame with a row for each test: its `step`, its `data`, and its scores.

        Example:
            >>> run.test(val, name="held out")
            >>> run.tests()[["step", "data", "test_loss"]]
        """
        import pandas as pd

        results = self._directory.tests.all()
        rows = [{"step": each.step, "data": each.data.name, **each.scores} for each in results]
        return pd.DataFrame(rows, columns=None if rows else ["step", "data"])

    def history(self) -> Any:
        """Read all that the run has logged.

        Returns:
            A DataFrame with a row for each step, a `step` column, and a column for each metric.

        Example:
            >>> run.history()[["step", "train_loss"]].tail()
        """
        self._warn_if_behind()
        history = History(self._directory.events)
        history.refresh()
        return history.frame()

    def wait(self, timeout: float | None = None) -> Self:
        """Wait for the run to end. An interrupt ends only the waiting.

        Args:
            timeout: Seconds after which to raise a TimeoutError. None waits for ever.

        Returns:
            This run, if it finished or was stopped. A failed or lost run raises its cause.

        Example:
            >>> trainer.start(train, val).wait(timeout=600).state
            'finished'
        """
        if not self._wait_until(lambda status: status.state.has_ended, timeout, unhurried=True):
            raise WaitTimeoutError(f"{self.name} is still {self.state} after {timeout:g} s.")
        return self._raise_if_failed()

    def __await__(self) -> Generator[Any, None, Self]:
        yield from wait_until(lambda: self.state.has_ended, f"{self.path.name} goes on.")
        return self._raise_if_failed()

    def pause(self, *, timeout: float = OBEY_SECONDS) -> None:
        """Save a checkpoint and hold the run at its next step. It keeps its GPU meanwhile.

        A pause that lasts longer than the trainer's `max_pause_seconds` becomes a stop.

        Args:
            timeout: Seconds to wait for the ranks. After that it warns, and they obey later.

        Example:
            >>> live_run.pause()
            >>> live_run.resume()
        """
        self._command("pause", timeout)

    def checkpoint(self, name: str | None = None, *, timeout: float = OBEY_SECONDS) -> None:
        """Save a checkpoint now, and keep it for good.

        Args:
            name: A name by which `model`, `export`, `fork` and `checkpoint_path` find it.
            timeout: Seconds to wait for the ranks. After that it warns, and they obey later.

        Example:
            >>> live_run.checkpoint("before the change", timeout=60)
            >>> model = live_run.model("before the change")
        """
        self._refuse_if_watched("checkpoint")
        self._checkpoint(checked_name(name), timeout)

    def checkpoint_path(self, which: Which = "best") -> Path:
        """Find Lightning's own file of a checkpoint.

        Args:
            which: "best", "last", a step, or the name of a checkpoint.

        Returns:
            A path that `load_from_checkpoint` takes.

        Example:
            >>> model = lf.UNet.load_from_checkpoint(run.checkpoint_path("last"))
        """
        from livefit.training.weights import lightning_file

        self._keep_mirrored(wait=True)
        return lightning_file(self._directory, which)

    def stop(self, force: bool = False, *, timeout: float = OBEY_SECONDS) -> None:
        """End the run with a checkpoint. This does nothing to a run that has ended.

        Args:
            force: Also end ranks that do not answer within seconds, without a checkpoint.
                `resume()` then goes on from the last one that the run has.
            timeout: Seconds to wait. A stop that is unanswered by then gives a warning, and is
                still obeyed later. 0 only sends it.

        Example:
            >>> live_run.stop(timeout=60)
            >>> live_run.state
            'stopped'
        """
        if not self.state.has_ended:
            is_watched = self._directory.manifest.front == "Watch"
            force = force and not is_watched
            self._directory.commands.add("stop", FORCE if force else None)
            for attempt in self._directory.attempts()[-1:] if force else ():
                if attempt.was_submitted and not (attempt.rank(0) or self._directory.mirror_link):
                    attempt.conclude(State.STOPPED, "Stopped before a worker took it up.")
            self._wait_until(lambda status: status.state.has_ended, timeout)
            if timeout and (status := self.status).stop_unanswered:
                remedy = _IF_FORCE_FAILS if force else _IF_STOP_FAILS
                if is_watched or (force and self._directory.attempts()[-1].request.in_caller):
                    remedy = _IF_WATCHED_STOP_FAILS
                cause = f" {status.cause}" if status.stalled else ""
                warnings.warn(
                    f"{self.name} has not answered the stop.{cause} {remedy}", stacklevel=2
                )

    def set_lr(self, rate: float | None, *, timeout: float = OBEY_SECONDS) -> None:
        """Hold the learning rate at a value, whatever the scheduler says.

        Args:
            rate: The learning rate of every parameter group. None gives it back to the model.
            timeout: Seconds to wait for the ranks. After that it warns, and they obey later.

        Example:
            >>> live_run.set_lr(3e-4)
        """
        self._command("set_lr", timeout, checked_rate(rate))

    def resume(self, *, timeout: float = OBEY_SECONDS, **changes: Any) -> Self:
        """Continue a paused, stopped, failed or lost run in its own folder.

        After a loss that was not finite, it goes back to before the loss began to climb.

        Args:
            timeout: Seconds to wait for a paused run to go on.
            **changes: For an ended run, other trainer options, a `cluster`, a `learning_rate`, or
                values to `set`. `new_code=True` takes the classes and functions as your cells
                have them now, and `model` takes a new model as well, with the old weights.
                A finished run needs a higher limit, such as `max_epochs`.

        Returns:
            This run, without waiting for its end.

        Example:
            >>> run.resume(max_epochs=2).wait()
        """
        self._keep_mirrored(wait=True)
        attempts = self._directory.attempts()
        if attempts and self._directory.commands.has_stop(attempts[-1].request.first_command):
            self._wait_until(lambda status: status.state.has_ended or status.stop_unanswered, None)
            if not self.state.has_ended:
                warnings.warn(f"Waiting for {self.name} to stop. {_IF_STOP_FAILS}", stacklevel=2)
            self._wait_until(lambda status: status.state.has_ended, None)
        status = self.status
        if not status.state.has_ended:
            if changes.keys() - {"set", "learning_rate"}:
                raise RunError(f"{self.name} is {status.state}. Stop it first, or fork it.")
            if "set" in changes:
                self.set(changes["set"], timeout=timeout)
            if "learning_rate" in changes:
                self.set_lr(changes["learning_rate"], timeout=timeout)
            self._command("resume", timeout)
            return self
        self._refuse_if_watched("resume")
        if status.state == State.FINISHED and not changes:
            raise RunError(
                f"{self.name} has finished. To train it further, raise its limit, as in "
                f"resume(max_epochs={status.epoch + 11}) or --max-epochs {status.epoch + 11}."
            )
        from livefit.training.continuing import resume_in_place

        resume_in_place(self._directory, len(attempts), changes)
        return self

    def fork(self, step: Which | None = None, **changes: Any) -> "Run":
        """Start a new run from one of this run's checkpoints. This run is left as it is.

        Args:
            step: "best", "last", a step, or the name of a checkpoint. It may also be given as
                `which`. By default the fork starts from where this run is now.
            **changes: A `name`, `tags`, `notes`, or anything that `resume` takes. With a `model`
                that some weights do not fit, `strict=False` goes on with the others.

        Returns:
            The new run, without waiting for its end.

        Example:
            >>> gentler = run.fork(learning_rate=1e-4, max_epochs=2).wait()
        """
        from livefit.training.continuing import fork

        self._refuse_if_watched("fork")
        self._keep_mirrored(wait=True)
        which = changes.pop("which", step)
        if which is None and not self.state.has_ended:
            self._checkpoint(IN_PASSING, 60)
        if which is None and (earlier := before_divergence(self._directory)) is not None:
            if not earlier.step:
                raise RunError(
                    f"{self.name} began to diverge before its first checkpoint. Start again with "
                    "a lower rate, as resume(learning_rate=...) does, or name a checkpoint."
                )
            which = earlier.step
        chosen = choose(self._directory, "last" if which is None else which)
        return Run(fork(self._directory, chosen.saved, changes))

    def model(self, which: Which = "best") -> Any:
        """Build the model with the weights of a checkpoint.

        Args:
            which: "best", "last", a step, or the name of a checkpoint. If no checkpoint counts
                as the best, "best" gives the last.

        Returns:
            A new model on the CPU, in eval mode.

        Example:
            >>> prediction = lf.predict(run.model("best"), original)
        """
        from livefit.training.weights import restore_model

        self._keep_mirrored(wait=True)
        return restore_model(self._directory, which).model

    def test(
        self,
        data: Any = None,
        which: Which = "best",
        *,
        name: str | None = None,
        cluster: "Cluster | None" = None,
    ) -> list[dict[str, float]]:
        """Run Lightning's test loop on the cluster, and keep the scores for `tests`.

        Each sample counts once, on any number of ranks.

        Args:
            data: A dataset, one or several loaders, or a data module. By default it is the run's
                own data module, or else the model's `test_dataloader`.
            which: "best", "last", a step, or the name of a checkpoint.
            name: What tables call this data. By default it is its size and a short digest.
            cluster: Where to run. By default it is where the run trained.

        Returns:
            What `test_step` logs, in a dict for each loader, as in Lightning.

        Example:
            >>> (scores,) = run.test(val)
            >>> scores["test_loss"]
        """
        from livefit.training.evaluating import described, keep_test_scores, tested_data

        if not (name is None or (isinstance(name, str) and name.strip())):
            raise OptionError(f"name must be a text, or None, but is {name!r}.")
        with self._evaluated("test", data, chosen := self._chosen(which), cluster) as done:
            tested = described(tested_data(done.folder), name, self._directory, done.weights)
            keep_test_scores(self._directory, chosen, tested, done.result)
            return done.result

    def predict(
        self, data: Any = None, which: Which = "best", *, cluster: "Cluster | None" = None
    ) -> list[Any]:
        """Run Lightning's predict loop on the cluster. For whole arrays, see `lf.predict`.

        Args:
            data: A dataset, one or several loaders, or a data module. By default it is the run's
                own data module, or else the model's `predict_dataloader`.
            which: "best", "last", a step, or the name of a checkpoint.
            cluster: Where to run. By default it is where the run trained.

        Returns:
            What `predict_step` gives for each batch, in the data's order on any number of ranks.
            For several loaders, it is a list of such lists.

        Example:
            >>> torch.cat(run.predict(val)).shape
        """
        with self._evaluated("predict", data, self._chosen(which), cluster) as done:
            return done.result

    def export(self, path: PathLike, which: Which = "best") -> Path:
        """Write the model as one safetensors file, which `load_model` reads, or as ONNX.

        Args:
            path: The file to write, as ONNX if it ends in ".onnx". An existing one is replaced.
            which: "best", "last", a step, or the name of a checkpoint.

        Returns:
            The file's absolute path.

        Example:
            >>> model = lf.load_model(run.export("model.safetensors"))
        """
        from livefit.training.weights import export_model

        self._keep_mirrored(wait=True)
        export_model(self._directory, path, which)
        return absolute(path)

    def plot(self) -> Any:
        """Draw the run's curves.

        Returns:
            A matplotlib figure.

        Example:
            >>> run.plot().savefig("curves.png")
        """
        from livefit.plots.history import plot_history

        return plot_history(self.history(), self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        status = self.status
        cause = f". {status.cause}" if status.cause else ""
        return f"<Run {self.path.name}: {status.state} at step {status.step}{cause}>"

    def _ipython_display_(self) -> None:
        from livefit.widgets.dashboard import Dashboard

        Dashboard(self.name, run=self)._ipython_display_()

    def _display_(self) -> Any:
        """marimo shows what this returns."""
        from livefit.widgets.dashboard import Dashboard

        return Dashboard(self.name, run=self).widget

    def _keep_mirrored(self, *, wait: bool) -> None:
        """Start fetching a run that trains in a replica.

        Only actions `wait` for the first fetch.
        """
        if self._directory.mirror.exists():
            from livefit.cluster.mirror.fetching import keep_mirrored

            keep_mirrored(self._directory, wait=wait)

    def _warn_if_behind(self) -> None:
        if self._directory.mirror.exists() and (status := self.status).stalled:
            warnings.warn(f"This may be out of date. {status.cause}", stacklevel=3)

    def _chosen(self, which: Which) -> Chosen:
        self._keep_mirrored(wait=True)
        return choose(self._directory, which)

    def _evaluated(
        self, method: str, data: Any, chosen: Chosen, cluster: "Cluster | None"
    ) -> "AbstractContextManager[Evaluation]":
        from livefit.training.evaluating import evaluated, start_evaluation

        return evaluated(Run(start_evaluation(self._directory, method, data, chosen.file, cluster)))

    def _refuse_if_watched(self, action: str) -> None:
        if self._directory.manifest.front == "Watch":
            raise RunError(f"Cannot {action} {self.name}. {WATCHED_ONLY}")

    def _checkpoint(self, value: str | int | None, timeout: float) -> None:
        step, checkpoints = self.step, self._directory.checkpoints
        self._command("checkpoint", timeout, value)
        if self._directory.mirror.exists():  # the file is fetched later than the status
            self._wait_until(
                lambda s: (checkpoints.last() or 0) >= step or s.state.has_ended, timeout
            )

    def _command(self, name: str, timeout: float, value: float | str | None = None) -> None:
        self._keep_mirrored(wait=bool(timeout))
        state = self.state
        if state.has_ended:
            self._refuse_if_watched("steer the ended run")
        if state.has_ended and name in ("pause", "checkpoint"):
            raise RunError(f"Cannot {name} {self.name}: it is {state}. resume() continues it.")
        count = self._directory.commands.add(name, value)
        self._wait_until(lambda s: s.commands_obeyed >= count or _cannot_obey(s), timeout)
        if not timeout or (status := self.status).commands_obeyed >= count:
            return
        if not status.state.has_ended:
            warn(f"{self.name} has not answered {name}() yet, and obeys it later.", stacklevel=3)
        elif name == "checkpoint" and value != IN_PASSING:
            warn(f"{self.name} was {status.state} before it answered {name}().", stacklevel=4)

    def _wait_until(
        self, condition: Callable[[Status], bool], timeout: float | None, *, unhurried: bool = False
    ) -> bool:
        """Poll less often as the wait grows, since polling slows training."""
        start, limit = time.monotonic(), math.inf if timeout is None else timeout
        while not condition(status := self.status):
            if (waited := time.monotonic() - start) >= limit:
                return False
            expected = (status.seconds_left or 0) if unhurried else 0
            gap = max(_POLL_SECONDS, waited / 20, expected / 2)
            time.sleep(min(gap, _SLOW_POLL_SECONDS, limit - waited))
        return True

    def _raise_if_failed(self) -> Self:
        status = self.status
        if status.state in (State.FAILED, State.LOST):
            verb = "failed" if status.state == State.FAILED else "was lost"
            step = f" at step {status.step}" if self.path.exists() else ""
            message = f"{self.name} {verb}{step}. {status.cause}"
            raise RunError(f"{message}\n\n{status.traceback}".strip())
        return self


def _cannot_obey(status: Status) -> bool:
    """Every new run is queued for a moment, but only one that is behind another has a cause."""
    return status.state.has_ended or (status.state == State.QUEUED and bool(status.cause))
