"""`Run`: a handle on a run directory. It keeps no state, so any number of them agree."""

from collections.abc import Callable, Generator, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from livefit.arrays.numbers import plain
from livefit.errors import OptionError, RunError, WaitTimeoutError
from livefit.files import PathLike, absolute, disk_use, read_json
from livefit.run import housekeeping
from livefit.run.choosing import Which, checked_name, choose
from livefit.run.results import Profile, Text
from livefit.run.steering import OBEY_SECONDS, Steering
from livefit.runs.best import Best
from livefit.runs.changes import Change, all_changes, pending_values
from livefit.runs.code import read_code
from livefit.runs.commands import checked_rate
from livefit.runs.directory import RunDirectory
from livefit.runs.facts import checked_tags
from livefit.runs.plan import Plan
from livefit.runs.recorded.history import History
from livefit.runs.recorded.layer_log import QUANTITIES, LayerLog
from livefit.runs.recorded.logs import last_lines
from livefit.runs.rewinds import before_divergence
from livefit.runs.settable import Setting
from livefit.runs.state import Rank, State, Status
from livefit.watching.handle import poll_until, raise_if_failed, wait_until

if TYPE_CHECKING:
    from livefit.cluster.cluster import Cluster
    from livefit.watching.hints import Hint


class Run:
    """A handle on one training run, live or ended.

    Get one from `trainer.start`, `trainer.fit`, `open_run` or `list_runs`. It only reads and
    writes the run's folder, so it works from any process. In a notebook it displays as a
    dashboard, and `await run` waits for its end while the buttons keep working.

    A checkpoint is chosen by `which`: "best", "last", a step, or a name. A command waits up to
    `timeout` seconds for the ranks. After that it warns, and they obey later.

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
        self._directory, self._steering = directory, Steering(directory)
        self.path: Path = directory.path
        self.name: str = directory.manifest.name

    @property
    def status(self) -> Status:
        """The run's `state`, its `cause` and its progress, all read at one moment."""
        return self._steering.status()

    @property
    def state(self) -> State:
        """Queued, starting, running, paused, stopped, finished, failed or lost, as a string."""
        return self.status.state

    @property
    def step(self) -> int:
        """The number of optimizer steps so far."""
        return self.status.step

    @property
    def parent(self) -> dict[str, str | int] | None:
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
        self._steering.warn_if_behind()
        return self._directory.checkpoints.best()

    @property
    def test_scores(self) -> dict[str, float]:
        """The scores of the run's latest test, by name.

        It is empty before any test, and once further training has superseded the tested weights.
        """
        return next((dict(each.scores) for each in self._directory.tests.current()[-1:]), {})

    @property
    def settable(self) -> dict[str, Setting]:
        """The paths that `set` takes, with their values. It is empty before the first step."""
        known = read_json(self._steering.up_to_date(wait=False).settable) or {}
        pending = pending_values(self._directory)
        return {path: pending.get(path, value) for path, value in known.items()}

    @property
    def changes(self) -> list[Change]:
        """All that `set`, `set_lr` and rewinds have changed, as pairs of a `step` and `values`."""
        directory, events = self._directory, History.read(self._directory.events).control_events
        return all_changes(directory.manifest, events, directory.commands.since(0))

    @property
    def code(self) -> dict[str, str]:
        """The source of your own code that the run last started with, by name or by file."""
        record = read_code(self._directory.job)
        return record.files | {
            f"{name}.{part}".rstrip("."): member.source
            for name, members in record.definitions.items()
            for part, member in members.items()
        }

    @property
    def hints(self) -> list["Hint"]:
        """What looks wrong with the training, each with a `kind`, `evidence` and a `remedy`."""
        from livefit.watching.hints import find_hints, last_redefinition

        history = History.read(self._directory.events)
        since = last_redefinition(self._directory.manifest, history.control_events)
        return find_hints(history.series, LayerLog(self._directory.layers).refresh(), since)

    @property
    def tags(self) -> tuple[str, ...]:
        """The words that `list_runs` finds this run by. Assign to it to change them."""
        return self._directory.tags.tags

    @tags.setter
    def tags(self, tags: Iterable[str]) -> None:
        self._directory.write_tags(checked_tags(tags, self.notes))

    @property
    def notes(self) -> str:
        """Your own text about this run. Assign to it to change it."""
        return self._directory.tags.notes

    @notes.setter
    def notes(self, notes: str) -> None:
        self._directory.write_tags(checked_tags(self.tags, notes))

    @property
    def size(self) -> int:
        """The bytes that `delete()` would free. Files shared with other runs do not count."""
        return disk_use(self.path).own

    def history(self) -> Any:
        """Return a DataFrame with a row for each `step`, and a column for each logged metric."""
        self._steering.warn_if_behind()
        return History.read(self._directory.events).frame()

    def plot(self) -> Any:
        """Draw the run's curves as a matplotlib figure."""
        from livefit.plots.curves import plot_history

        return plot_history(self.history(), self.name)

    def tests(self) -> Any:
        """Return a DataFrame with a row for each test: its `step`, its `data`, and its scores.

        A test replaces only one of the same model and data.
        """
        import pandas as pd

        results = self._directory.tests.all()
        rows = [{"step": each.step, "data": each.data.name, **each.scores} for each in results]
        return pd.DataFrame(rows, columns=None if rows else ["step", "data"])

    def layers(self) -> Any:
        """Return a DataFrame of the norms that rank 0 measures now and then.

        Its columns are `step`, `layer`, `gradient_norm`, `weight_norm` and `update_ratio`.

        Example:
            >>> run.layers().pivot(index="step", columns="layer", values="gradient_norm")
        """
        import pandas as pd

        samples = LayerLog(self._steering.up_to_date(wait=False).layers).refresh()
        rows = [(step, name, *norms) for step, layers in samples for name, norms in layers.items()]
        table = pd.DataFrame(rows, columns=["step", "layer", *QUANTITIES])
        return table.astype(dict.fromkeys(QUANTITIES, float))

    def media(self) -> Any:
        """Return a DataFrame with the `name`, `step`, `kind` and `path` of each logged item.

        These are the images, figures, texts, histograms and tables. Numbers are in `history()`.
        """
        import pandas as pd

        items = self._steering.up_to_date(wait=False).media.items()
        return pd.DataFrame(items, columns=["name", "step", "kind", "path"])

    def report(self, path: PathLike) -> Path:
        """Write one HTML file that shows the run without a server, and return its absolute path.

        Example:
            >>> run.report("run.html").name
            'run.html'
        """
        from livefit.widgets.dashboard import Dashboard

        self._steering.up_to_date()
        return Dashboard(self.name, run=self)._report(path)

    def logs(self, tail: int | None = 50, rank: int = 0) -> str:
        """Return the last `tail` lines that a rank has printed, or with None all that are kept."""
        if self._directory.manifest.is_watched:
            raise RunError(f"{self.name} printed to its own process, so livefit has no log of it.")
        tail, rank = plain(tail), plain(rank)
        if not (tail is None or (isinstance(tail, int) and tail >= 0)):
            raise OptionError(f"tail must be a number of lines, or None, but is {tail!r}.")
        ranks = max((len(each.request.ranks) for each in self._directory.attempts()), default=1)
        if rank not in range(ranks):
            raise OptionError(f"{self.name} has no rank {rank!r}. Choose from 0 to {ranks - 1}.")
        return Text(last_lines(self._steering.up_to_date().log(rank), tail))

    def wait(self, timeout: float | None = None) -> Self:
        """Wait for the run to end, and return it. A failed or lost run raises its cause.

        After `timeout` seconds it raises a TimeoutError. An interrupt ends only the waiting.
        """
        status = poll_until(self._steering.status, lambda s: s.state.has_ended, timeout, idly=True)
        if not status.state.has_ended:
            raise WaitTimeoutError(f"{self.name} is still {status.state} after {timeout:g} s.")
        raise_if_failed(self.name, status, names_step=self.path.exists())
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        yield from wait_until(lambda: self.state.has_ended, f"{self.path.name} goes on.")
        raise_if_failed(self.name, self.status, names_step=self.path.exists())
        return self

    def pause(self, *, timeout: float = OBEY_SECONDS) -> None:
        """Save a checkpoint and hold the run at its next step. It keeps its GPU meanwhile.

        A pause that lasts longer than the trainer's `max_pause_seconds` becomes a stop.
        """
        self._steering.command("pause", timeout)

    def checkpoint(self, name: str | None = None, *, timeout: float = OBEY_SECONDS) -> None:
        """Save a checkpoint now, and keep it for good.

        Example:
            >>> live_run.checkpoint("before the change", timeout=60)
            >>> model = live_run.model("before the change")
        """
        self._steering.prepare_to("checkpoint", wait=False)
        self._steering.checkpoint(checked_name(name), timeout)

    def stop(self, force: bool = False, *, timeout: float = OBEY_SECONDS) -> None:
        """End the run with a checkpoint. This does nothing to a run that has ended.

        `force` also ends ranks that do not answer within seconds, without a checkpoint. `resume()`
        then goes on from the last one that the run has.
        """
        self._steering.stop(force, timeout)

    def set_lr(self, rate: float | None, *, timeout: float = OBEY_SECONDS) -> None:
        """Hold every group's learning rate, whatever the scheduler says. None gives it back."""
        self._steering.command("set_lr", timeout, checked_rate(rate))

    def set(self, values: Mapping[str, Any], *, timeout: float = OBEY_SECONDS) -> None:
        """Change settings on all ranks at one step. They hold through resumes and in forks.

        `settable` lists their paths, such as "dropout.p", "hparams.beta" or "encoder.frozen". A
        wrong path or value raises an error, changes none of them, and the run trains on. An ended
        run takes them when it is resumed.

        Example:
            >>> live_run.set({"trainer.gradient_clip_val": 1.0}, timeout=60)
        """
        self._steering.set(values, timeout)

    def call(self, function: Callable[[Any], Any], *, timeout: float | None = None) -> Any:
        """Call a function with the live module on all ranks, and return what it gave on rank 0.

        This happens between two steps, in eval mode, and leaves training's random numbers as they
        are. The function may come from a cell. Its exception is raised here, and the run goes on.
        After `timeout` seconds, a TimeoutError is raised.

        Example:
            >>> live_run.call(lambda model: sum(each.numel() for each in model.parameters()))
        """
        return self._steering.call(function, timeout)

    def profile(self, steps: int = 10, *, timeout: float | None = None) -> Profile:
        """Run torch's profiler on the next steps of a live run, 200 at most.

        The result has rank 0's `table` of where the time goes, and its `trace`, a file that
        Perfetto opens. After `timeout` seconds, a TimeoutError is raised.
        """
        return self._steering.profile(plain(steps), timeout)

    def rewind(self, which: Which, *, timeout: float = 60) -> None:
        """Go back in place to a checkpoint, or with 0 to the beginning.

        A running run trains on from there, a paused one stays paused, and an ended one waits for
        `resume`. Settings that were changed by hand still hold. The later steps stay on the curves
        in grey, and count for nothing else.
        """
        self._steering.prepare_to("rewind")
        self._steering.rewind(which, self.changes, timeout)

    def debug(self, model: Any = None, *, use_gpu: bool | None = None) -> None:
        """Take the step that failed again, in this process, so that its error is raised here.

        `%debug` then opens in your code, and `breakpoint()` works. The run is left as it is. If
        the fault does not come back, a warning says so.

        Args:
            model: A model with mended code, to try on that step with the run's weights.
            use_gpu: None uses a GPU if the run did and this process has one.
        """
        from livefit.run.debugging import replay_failure

        self._steering.prepare_to("debug")
        replay_failure(self._directory, self.changes, model, use_gpu)

    def resume(self, *, timeout: float = OBEY_SECONDS, **changes: Any) -> Self:
        """Continue a paused, stopped, failed or lost run in its own folder, and return it at once.

        After a loss that was not finite, it goes back to before the loss began to climb.

        An ended run takes `changes`: other trainer options, a `cluster`, a `learning_rate`, or
        values to `set`. `new_code=True` takes the classes and functions as your cells have them
        now, and `model` takes a new model as well, with the old weights. A finished run needs a
        higher limit.

        Example:
            >>> run.resume(max_epochs=2).wait()
        """
        attempts = len(self._steering.up_to_date().attempts())
        self._steering.await_asked_stop()
        status = self.status
        if not status.state.has_ended:
            if changes.keys() - {"set", "learning_rate"}:
                raise RunError(f"{self.name} is {status.state}. Stop it first, or fork it.")
            if "set" in changes:
                self.set(changes["set"], timeout=timeout)
            if "learning_rate" in changes:
                self.set_lr(changes["learning_rate"], timeout=timeout)
            self._steering.command("resume", timeout)
            return self
        self._steering.prepare_to("resume")
        if status.state == State.FINISHED and not changes:
            from livefit.run.limits import how_to_go_on

            raise RunError(f"{self.name} has finished. {how_to_go_on(status, self._directory)}")
        from livefit.run.continuing import resume_in_place

        resume_in_place(self._directory, attempts, changes)
        return self

    def fork(self, step: Which | None = None, **changes: Any) -> "Run":
        """Start a new run from a checkpoint, and return it at once. This run is left as it is.

        Args:
            step: The checkpoint, which may also be given as `which`. By default the fork starts
                from where this run is now.
            **changes: A `name`, `tags`, `notes`, or anything that `resume` takes. With a `model`
                that some weights do not fit, `strict=False` goes on with the others.

        Example:
            >>> gentler = run.fork(learning_rate=1e-4, max_epochs=2).wait()
        """
        from livefit.run.continuing import fork

        self._steering.prepare_to("fork")
        which = changes.pop("which", step)
        if which is None and not self.state.has_ended:
            self._steering.checkpoint(None, 60, is_kept=False)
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
        """Build a new model with a checkpoint's weights, on the CPU and in eval mode.

        If no checkpoint counts as the best, "best" gives the last.
        """
        from livefit.run.weights import restore_model

        return restore_model(self._steering.up_to_date(), which).model

    def checkpoint_path(self, which: Which = "best") -> Path:
        """Return Lightning's own file of a checkpoint, which `load_from_checkpoint` takes."""
        from livefit.run.weights import lightning_file

        return lightning_file(self._steering.up_to_date(), which)

    def export(self, path: PathLike, which: Which = "best") -> Path:
        """Write the model as one safetensors file for `load_model`, and return its absolute path.

        A name that ends in ".onnx" gives ONNX. An existing model file is replaced.
        """
        from livefit.run.weights import export_model

        export_model(self._steering.up_to_date(), path, which)
        return absolute(path)

    def test(
        self,
        data: Any = None,
        which: Which = "best",
        *,
        name: str | None = None,
        cluster: "Cluster | None" = None,
    ) -> list[dict[str, float]]:
        """Run Lightning's test loop on the cluster, and keep the scores for `tests`.

        It returns what `test_step` logs, in a dict for each loader. Each sample counts once, on
        any number of ranks.

        Args:
            data: A dataset, one or several loaders, or a data module. By default it is the run's
                own data module, or else the model's `test_dataloader`.
            name: What tables call this data. By default it is its size and a short digest.
            cluster: Where to run. By default it is where the run trained.

        Example:
            >>> (scores,) = run.test(val)
        """
        from livefit.run import evaluating

        if not (name is None or (isinstance(name, str) and name.strip())):
            raise OptionError(f"name must be a text, or None, but is {name!r}.")
        directory = self._steering.up_to_date()
        chosen = choose(directory, which)
        started = evaluating.start_evaluation(directory, "test", data, chosen.file, cluster)
        with evaluating.evaluated(Run(started)) as done:
            tested = evaluating.tested_data(done.folder)
            tested = evaluating.described(tested, name, directory, done.weights)
            evaluating.keep_test_scores(directory, chosen, tested, done.result, done.media)
            return done.result

    def predict(
        self, data: Any = None, which: Which = "best", *, cluster: "Cluster | None" = None
    ) -> list[Any]:
        """Run Lightning's predict loop as `test` runs its loop. For arrays, see `lf.predict`.

        It returns what `predict_step` gives for each batch, in the data's order on any number of
        ranks. For several loaders, it returns a list of such lists.

        Example:
            >>> torch.cat(run.predict(val)).shape
        """
        from livefit.run.evaluating import evaluated, start_evaluation

        run = self._steering.up_to_date()
        started = start_evaluation(run, "predict", data, choose(run, which).file, cluster)
        with evaluated(Run(started)) as done:
            return done.result

    def score_samples(
        self, data: Any = None, which: Which = "best", *, cluster: "Cluster | None" = None
    ) -> Any:
        """Return a DataFrame of what `validation_step` logs for each sample, by its number.

        A notebook shows it as the worst samples, and so does the dashboard. Its `against(other)`
        tells which got better or worse. The work is done on the cluster, also while the run trains.

        Args:
            data: What `test` takes. By default it is the run's validation data.

        Example:
            >>> worst = run.score_samples().nlargest(3, "val_loss")
        """
        from livefit.run.samples import score_samples

        return score_samples(self, choose(self._steering.up_to_date(), which), data, cluster)

    def prune(self, keep: Which | Iterable[Which] = "best") -> int:
        """Delete an ended run's checkpoints, except one or a list, and return the bytes freed.

        Those that you asked for with `checkpoint()` are always kept, and so is the history.
        """
        before = self.size
        housekeeping.prune(self._directory, keep)
        return before - self.size

    def delete(self) -> None:
        """Delete the folder of an ended run, with all that is in it. Its forks stay whole."""
        housekeeping.delete(self._directory)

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
