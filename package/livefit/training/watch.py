"""`Watch`: a callback that makes a plain Lightning fit a run."""

import sys
from contextlib import ExitStack
from functools import cache, wraps
from typing import Any, Self

import torch
from lightning.pytorch import Callback

from livefit.files import PathLike, absolute
from livefit.lightning_packages import PYTORCH_LIGHTNING
from livefit.rank.attaching import attached
from livefit.rank.clock import Clock
from livefit.rank.command_loop import CommandLoop
from livefit.rank.compat.epoch_loop import Hooks, resuming
from livefit.rank.held import Held
from livefit.rank.resume_state import Position, ResumeState
from livefit.rank.step_metrics import StepMetrics
from livefit.rank.stop_reason import RunTrainer
from livefit.runs.commands import Command
from livefit.runs.state import State
from livefit.training.own_attempt import this_process
from livefit.training.run import Run
from livefit.training.watched_recording import WatchedRecording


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
                self.run = fit.recording.open(self._root, self._name, ranks)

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
        self._trainer, self._undo = trainer, ExitStack()
        self._undo.enter_context(attached(trainer, ours, self.recording))
        self._undo.enter_context(resuming(trainer, Position(), hooks, replays=False))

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
