"""`Watch`: a callback that records a plain Lightning fit as a run, and can never fail it."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, Self

import torch
from lightning.pytorch import Callback

from livefit.caller import Caller
from livefit.errors import LivefitError
from livefit.files import PathLike, absolute
from livefit.lightning_packages import PYTORCH_LIGHTNING
from livefit.rank.attaching import attached
from livefit.rank.clock import Clock
from livefit.rank.compat.epoch_loop import Hooks, resuming
from livefit.rank.held import Held
from livefit.rank.recorder import Recorder
from livefit.rank.recording.logbook import Logbook
from livefit.rank.recording.step_metrics import StepMetrics
from livefit.rank.resume_state import Position, ResumeState
from livefit.rank.setup.stop_reason import RunTrainer
from livefit.rank.steering.command_loop import CommandLoop, OwnCommand
from livefit.run.hyperparameters import describe_hyperparameters
from livefit.run.own_attempt import alive, conclude_with, open_own_attempt, this_process
from livefit.run.run import Run
from livefit.run.starting import new_directory, run_name
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import Placement
from livefit.runs.commands import Command
from livefit.runs.directory import RunDirectory
from livefit.runs.manifest import WATCHED_ONLY, ClusterChoice, ModelSummary, UsersLoader
from livefit.runs.settings import Settings
from livefit.runs.state import State


class Watch(Callback):
    """Make the fit of a plain `lightning.Trainer` a run to list, watch, compare and steer.

    From a notebook or a terminal, the run can be paused, given a learning rate and stopped. It
    cannot be resumed or forked, since livefit does not have its job. The callback changes no
    weight, and never fails the fit: if it cannot write, it warns once and stops recording.

    Args:
        root: The folder that holds the runs.
        name: The name of the run. By default it is the model's class and the time.

    Attributes:
        run: The run of the latest fit, in the process of rank 0. Before that it is None.

    Example:
        >>> import lightning as L
        >>> watch = lf.Watch(name="baseline")
        >>> trainer = L.Trainer(max_epochs=2, callbacks=[watch])
    """

    def __init__(self, root: PathLike = "runs", name: str | None = None) -> None:
        self._root, self._name = absolute(root), name
        self.run: Run | None = None
        self._fit: _WatchedFit | None = None

    @wraps(__init__, assigned=())  # type: ignore[misc]  # for its signature
    def __new__(cls, *args: Any, **options: Any) -> Self:
        # A trainer of pytorch_lightning takes only callbacks of that package.
        other = getattr(sys.modules.get(PYTORCH_LIGHTNING), "Callback", Callback)
        kind: Any = cls
        return super().__new__(kind if issubclass(kind, other) else _with_base(kind, other))

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, (self._root, self._name)

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if not isinstance(trainer, RunTrainer):  # whose fit is a run already
            self._fit = fit = _WatchedFit(trainer)
            ranks = fit.peers.gather(this_process(trainer.strategy.root_device))
            if trainer.is_global_zero:
                self.run = fit.open(self._root, self._name, ranks)

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        self.on_exception(trainer, module, None)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException | None) -> None:
        fit, self._fit = self._fit, None
        if fit:
            fit.end(exception)


class _WatchedFit:
    """The callbacks that every run has, without those that need its job or its checkpoints."""

    def __init__(self, trainer: Any) -> None:
        clock, held = Clock(None), Held(ResumeState())
        self.peers, self.recording = _TrainersPeers(trainer), WatchedRecording(trainer, clock)
        metrics = StepMetrics(self.recording, None, gpu=trainer.strategy.root_device.type == "cuda")
        self._commands = _WatchCommands(self.peers, self.recording, clock, held, metrics.discount)
        hooks = Hooks(metrics.on_batch_done, metrics.before_fetch, metrics.after_fetch)
        ours = [self.recording, self._commands, held, metrics, clock]
        self._metrics = metrics
        self._trainer, self._undo = trainer, ExitStack()
        self._undo.enter_context(attached(trainer, ours, self.recording))
        self._undo.enter_context(resuming(trainer, Position(), hooks, replays=False))

    def open(self, root: Path, name: str | None, ranks: list[Placement]) -> Run | None:
        trainer = self._trainer
        if run := self.recording.open(root, name, ranks):
            logbook = Logbook(RunDirectory(run.path), 0, self.recording, self._metrics)
            self._undo.enter_context(logbook.kept(trainer))
            logbook.setup(trainer, trainer.lightning_module, "fit")
        return run

    def end(self, error: BaseException | None) -> None:
        loop, minimums = self._trainer.fit_loop, self._commands.minimums
        with self._undo:
            self.recording.end(State.STOPPED if minimums else State.FINISHED, error)
        if minimums:
            loop.min_epochs, loop.epoch_loop.min_steps = minimums


class _WatchCommands(CommandLoop):
    """A stop ends the fit as Lightning's `should_stop` does, so that the program goes on."""

    minimums: tuple[Any, Any] | None = None
    """After a stop, the `min_epochs` and `min_steps` that would have delayed it."""

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, number: int) -> None:
        super().on_train_batch_start(trainer, module, batch, number)
        if self.minimums:  # not before a batch, or the epoch would end with no validation
            loop = trainer.fit_loop
            trainer.should_stop, loop.min_epochs, loop.epoch_loop.min_steps = True, None, None

    def _obey(self, trainer: Any, command: Command) -> None:
        if command.name == "stop":
            self.minimums = self.minimums or (trainer.min_epochs, trainer.min_steps)
        super()._obey(trainer, command)


class _TrainersPeers:
    """The processes that the user's own launcher has started, reached through their strategy."""

    def __init__(self, trainer: Any) -> None:
        self._strategy = trainer.strategy
        self.rank: int = trainer.global_rank
        self.size: int = trainer.world_size

    def from_leader(self, items: list[Any], *numbers: float) -> tuple[list[Any], list[float]]:
        return self._strategy.broadcast((items, list(numbers)))

    def gather(self, item: Any) -> list[Any]:
        items = [item] * self.size
        if self.size > 1 and torch.distributed.is_initialized():
            torch.distributed.all_gather_object(items, item)
        return items


@cache
def _with_base(kind: Any, base: Any) -> Any:
    return type(kind.__name__, (kind, base), {"__module__": kind.__module__})


class WatchedRecording(Callback):
    """It passes all to a `Recorder`. The other ranks have none, nor has rank 0 after an error."""

    _directory: RunDirectory
    _attempt: Attempt

    def __init__(self, trainer: Any, clock: Clock) -> None:
        self._trainer, self._clock = trainer, clock
        self._recorder: Recorder | None = None
        self._alive, self._is_paused = ExitStack(), False

    def open(self, root: Path, name: str | None, ranks: list[Placement]) -> Run | None:
        name = run_name(name, self._trainer.lightning_module)
        with self._giving_up_on_errors():
            with new_directory(root, name) as self._directory:
                self._attempt = open_own_attempt(self._directory, ranks)
                _publish(self._directory, name, self._trainer)
                self._recorder = Recorder(self._directory, self._attempt, 0, self._clock)
            self._recorder.trainer = self._trainer
            self._alive.enter_context(alive(self._attempt))
            self._recorder.remark("watch", f"It cannot be resumed or forked. {WATCHED_ONLY}")
            return Run(self._directory)
        return None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        batches = getattr(trainer.train_dataloader, "batch_sampler", None)
        facts = {"precision": trainer.precision, "batch_size": getattr(batches, "batch_size", None)}
        self._pass(lambda _: self._directory.facts.update(**facts))
        self._pass(lambda recorder: recorder.event("started", notice=""))
        self.report(now=True)

    def add(self, values: Mapping[str, Any], step: int | None = None) -> None:
        self._pass(lambda recorder: recorder.add(values, step))

    def flush(self) -> None:
        self._pass(Recorder.flush)

    def report(self, *, now: bool = False) -> None:
        self._pass(lambda recorder: recorder.report(now=now))

    def show(self, state: State) -> None:
        self._is_paused = state == State.PAUSED
        self._pass(lambda recorder: recorder.show(state))

    def acknowledge(self, command: Command) -> None:
        self._pass(lambda recorder: recorder.acknowledge(command))

    def new_commands(self) -> list[Command]:
        if self._is_paused and not self._recorder:  # nobody else could resume it any more
            return [OwnCommand(name="resume", value=None, time=0)]
        return self._pass(Recorder.new_commands) or []

    def end(self, state: State, error: BaseException | None) -> None:
        is_finished = state == State.FINISHED and not error
        self._pass(lambda recorder: recorder.report(now=True, finished=is_finished))
        self._pass(Recorder.close)
        if error:
            self._pass(lambda _: conclude_with(self._attempt, error))
        self._pass(lambda _: self._attempt.conclude(state))
        self._pass(lambda _: self._alive.close())

    def _pass(self, action: Callable[[Recorder], Any]) -> Any:
        with self._giving_up_on_errors():
            return self._recorder and action(self._recorder)

    @contextmanager
    def _giving_up_on_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # nothing of livefit's may fail the user's fit
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            cause = f"Recording ended here, while training went on: {error}"
            with suppress(OSError, LivefitError), self._alive:
                with suppress(OSError, TypeError, ValueError):
                    recorder.close()
                self._attempt.conclude(State.LOST, cause)
        with suppress(Warning):  # not even if warnings are errors may it fail the fit
            said = f"livefit.Watch has stopped recording, and training goes on: {error}"
            warnings.warn(said, stacklevel=2)


def _publish(directory: RunDirectory, name: str, trainer: Any) -> None:
    module = trainer.lightning_module
    settings = Settings(
        max_epochs=trainer.max_epochs,
        devices=trainer.num_devices,
        num_nodes=trainer.num_nodes,
        shuffle=False,
        checkpoint_seconds=0,
        max_pause_seconds=0,
    )
    options = {"max_steps": trainer.max_steps} if trainer.max_steps > 0 else {}
    if seed := os.environ.get("PL_GLOBAL_SEED"):  # without `seed_everything`, it is unknown
        options["seed"] = int(seed)
    directory.publish(
        name=name,
        parent=None,
        model=ModelSummary(**{"class": type(module).__name__}, arguments=None),
        hyperparameters=describe_hyperparameters(module),
        axes=None,
        samples=None,
        settings=settings,
        options=options,
        cluster=ClusterChoice(),
        caller=Caller.here(),
        loader=UsersLoader(is_fixed=True, val_batch_size=1),
        front="Watch",
    )
