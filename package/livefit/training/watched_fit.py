"""Writing a plain Lightning fit into a run directory, on its rank 0."""

import socket
import time
import traceback
from contextlib import ExitStack, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import torch

from livefit.caller import Caller
from livefit.errors import RunError
from livefit.launch.failures import explain_error
from livefit.rank.clock import Clock
from livefit.rank.compat.lightning_internals import batches_trained, logged_in_step
from livefit.rank.recorder import Recorder
from livefit.rank.step_metrics import StepMetrics
from livefit.runs.attempt_records import Placement, RankClaim, Request
from livefit.runs.commands import Command
from livefit.runs.directory import RunDirectory
from livefit.runs.manifest import WATCHED_ONLY, ClusterChoice, ModelSummary, UsersLoader
from livefit.runs.processes import ProcessId, identify
from livefit.runs.settings import Settings
from livefit.runs.state import State
from livefit.training.hyperparameters import describe_hyperparameters
from livefit.training.options import LEFT_TO_LIGHTNING
from livefit.training.starting import new_directory, run_name

_REPORT_SECONDS = 0.5  # less often than under our own trainers, to cost a fit under 2%
_POLLS = 10  # between checks that the folder is still there, which cost more than a poll


class Process(NamedTuple):
    host: str
    identity: ProcessId
    gpu: str
    gpu_name: str


def describe_process(trainer: Any) -> Process:
    device = trainer.strategy.root_device
    gpu = (str(device.index), torch.cuda.get_device_name(device)) if device.type == "cuda" else None
    return Process(socket.gethostname(), identify(), *gpu or ("", ""))


def gather(trainer: Any, item: Any) -> list[Any]:
    items = [item] * trainer.world_size
    if trainer.world_size > 1 and torch.distributed.is_initialized():
        torch.distributed.all_gather_object(items, item)
    return items


class WatchedFit:
    def __init__(self, root: Path, name: str | None, trainer: Any, ranks: list[Process]) -> None:
        self._trainer, self._module = trainer, trainer.lightning_module
        name = run_name(name, self._module)
        self._cleanup, self._clock = ExitStack(), Clock(None)
        with new_directory(root, name) as self.directory:
            self._open_attempt(ranks)
            _publish(self.directory, name, trainer)
            self._recorder = recorder = Recorder(self.directory, self._attempt, 0, self._clock)
        recorder.report_seconds = _REPORT_SECONDS
        self._metrics = StepMetrics(recorder, None, gpu=self._attempt.request.gpu)
        self._has_step, self._polls = False, count()
        with ExitStack() as cleanup:
            cleanup.callback(recorder.close)
            cleanup.enter_context(self._attempt.beating(*self._heartbeats))
            recorder.batches_done = lambda: batches_trained(trainer)
            recorder.listen(trainer)
            cleanup.callback(recorder.stop_listening)
            recorder.remark("watch", f"It cannot be resumed or forked. {WATCHED_ONLY}")
            batches = getattr(trainer.train_dataloader, "batch_sampler", None)
            size = getattr(batches, "batch_size", None)
            self.directory.facts.update(precision=trainer.precision, batch_size=size)
            self._clock.on_train_start(trainer, self._module)
            self._clock.agreed = None
            recorder.event("started", notice="")
            recorder.report(now=True)
            self._cleanup = cleanup.pop_all()

    def start_epoch(self) -> None:
        self._metrics.on_train_epoch_start(self._trainer, self._module)

    def start_batch(self, batch: Any, number: int) -> None:
        self._metrics.on_train_batch_start(self._trainer, self._module, batch, number)

    def start_backward(self, loss: Any) -> None:
        self._metrics.on_before_backward(self._trainer, self._module, loss)

    def end_backward(self) -> None:
        self._metrics.on_after_backward(self._trainer, self._module)

    def end_batch(self, outputs: Any, batch: Any, number: int) -> None:
        self._metrics.on_train_batch_end(self._trainer, self._module, outputs, batch, number)
        self._has_step = True

    def finish_step(self) -> None:
        """Record the last step, once every other callback and the module have logged for it."""
        if self._has_step:
            self._has_step = False
            self._metrics.on_batch_done(self._trainer, logged_in_step(self._trainer))

    def end_validation(self) -> None:
        self._metrics.on_validation_end(self._trainer, self._module)
        self._recorder.flush()

    def poll(self) -> list[Command]:
        commands = self.directory.commands.since(self._recorder.commands_obeyed)
        if commands or self._recorder.state == State.PAUSED or next(self._polls) % _POLLS == 0:
            self._check_folder()
        return commands

    def acknowledge(self, command: Command, is_paused: bool) -> None:
        self._recorder.commands_obeyed += 1
        self._recorder.event("command", name=command.name, value=command.value)
        self._recorder.state = State.PAUSED if is_paused else State.RUNNING
        self._recorder.report(now=True)

    def discount(self, seconds: float) -> None:
        self._metrics.discount(seconds)
        self._clock.discount(seconds)

    def end(self, state: State, error: BaseException | None) -> None:
        self._check_folder()
        self._recorder.report(now=True, finished=state == State.FINISHED)
        if error and state == State.FAILED:
            details = "".join(traceback.format_exception(error))
            self._conclude(state, explain_error(error), details)
        else:
            self._conclude(state, "Its process was interrupted or told to end." if error else "")

    def abandon(self, error: Exception) -> None:
        self._conclude(State.LOST, f"Recording ended here, while training went on: {error}")

    def _conclude(self, state: State, cause: str, details: str = "") -> None:
        with suppress(OSError) if state == State.LOST else nullcontext():
            self._cleanup.close()
        self._attempt.conclude(state, cause, details)
        for name in self._heartbeats:
            self._attempt.sign_off(name)

    def _check_folder(self) -> None:
        if self._attempt.is_gone:
            raise RunError(f"The folder {self.directory.path} was renamed or deleted.")

    def _open_attempt(self, ranks: list[Process]) -> None:
        self._attempt, own = self.directory.attempt(1), ranks[0].identity
        self._heartbeats = [f"rank-{number}" for number in range(len(ranks))]
        places = [
            Placement(
                host=each.host, worker=own, cluster=None, gpu=each.gpu, gpu_name=each.gpu_name
            )
            for each in ranks
        ]
        gpu, now = bool(ranks[0].gpu), time.time()
        self._attempt.open(
            Request(ranks=places, gpu=gpu, first_command=0, time=now, is_watched=True)
        )
        for number, each in enumerate(ranks):
            claim = RankClaim(worker=own, phase="training", pid=each.identity.pid, began=now)
            self._attempt.claim(number, claim)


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
    directory.publish(
        name=name,
        parent=None,
        model=ModelSummary(**{"class": type(module).__name__}, arguments=None),
        hyperparameters=describe_hyperparameters(module),
        axes=None,
        samples=None,
        settings=Settings(**settings),
        options={"max_steps": trainer.max_steps} if trainer.max_steps > 0 else {},
        cluster=ClusterChoice(),
        caller=Caller.here(),
        loader=UsersLoader(is_fixed=True, val_batch_size=1),
        front="Watch",
    )
