"""Recording a plain Lightning fit in a way that can never fail it."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from livefit.caller import Caller
from livefit.rank.clock import Clock
from livefit.rank.command_loop import OwnCommand
from livefit.rank.recorder import Recorder
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import Placement
from livefit.runs.commands import Command
from livefit.runs.directory import RunDirectory
from livefit.runs.manifest import WATCHED_ONLY, ClusterChoice, ModelSummary, UsersLoader
from livefit.runs.settings import Settings
from livefit.runs.state import State
from livefit.training.hyperparameters import describe_hyperparameters
from livefit.training.options import LEFT_TO_LIGHTNING
from livefit.training.own_attempt import alive, conclude_with, open_own_attempt
from livefit.training.run import Run
from livefit.training.starting import new_directory, run_name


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
        try:
            with new_directory(root, name) as self._directory:
                self._attempt = open_own_attempt(self._directory, ranks)
                _publish(self._directory, name, self._trainer)
                self._recorder = Recorder(self._directory, self._attempt, 0, self._clock)
            self._recorder.trainer = self._trainer
            self._alive.enter_context(alive(self._attempt))
            self._recorder.remark("watch", f"It cannot be resumed or forked. {WATCHED_ONLY}")
            return Run(self._directory)
        except Exception as error:
            self._give_up(error)
            return None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        batches = getattr(trainer.train_dataloader, "batch_sampler", None)
        facts = {"precision": trainer.precision, "batch_size": getattr(batches, "batch_size", None)}
        self._pass(lambda _: self._directory.facts.update(**facts))
        self._pass(lambda recorder: recorder.event("started", notice=""))
        self.report(now=True)

    def add(self, values: Mapping[str, Any]) -> None:
        self._pass(lambda recorder: recorder.add(values))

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
        try:
            return self._recorder and action(self._recorder)
        except Exception as error:
            self._give_up(error)
            return None

    def _give_up(self, error: Exception) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            cause = f"Recording ended here, while training went on: {error}"
            with suppress(Exception), self._alive:
                with suppress(OSError):
                    recorder.close()
                self._attempt.conclude(State.LOST, cause)
        with suppress(Warning):  # not even if warnings are errors may it fail the fit
            said = f"livefit.Watch has stopped recording, and training goes on: {error}"
            warnings.warn(said, stacklevel=2)


def _publish(directory: RunDirectory, name: str, trainer: Any) -> None:
    module = trainer.lightning_module
    own: dict[str, Any] = {
        "max_epochs": trainer.max_epochs,
        "devices": trainer.num_devices,
        "seed": 0,
    }
    unused: dict[str, Any] = {"tensorboard": False, "max_restarts": 0}
    unused |= dict.fromkeys(("checkpoint_seconds", "max_pause_seconds"), 0)
    settings: dict[str, Any] = (
        LEFT_TO_LIGHTNING | own | unused | {"use_gpu": None, "num_nodes": trainer.num_nodes}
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
        settings=Settings(**settings),
        options=options,
        cluster=ClusterChoice(),
        caller=Caller.here(),
        loader=UsersLoader(is_fixed=True, val_batch_size=1),
        front="Watch",
    )
