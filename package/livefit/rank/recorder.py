"""Writing metrics and progress to the run directory, on rank 0."""

import math
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from typing import Any, Protocol, SupportsFloat

from lightning.pytorch import Trainer

from livefit.errors import DivergedError, RunError
from livefit.rank.clock import Clock
from livefit.rank.compat.epoch_loop import batches_done
from livefit.runs.attempt import Attempt
from livefit.runs.commands import Command
from livefit.runs.directory import RunDirectory
from livefit.runs.recorded.events import EventWriter
from livefit.runs.state import State, Status

_REPORT_SECONDS, _METER_SECONDS = 0.2, 1
_MISSING_TRACES = " A PairedDataset has NaN targets at missing traces: mask them, or pass fill=0."
AFTER_DIVERGENCE = "Lower the rate with set_lr(), and resume() from before the loss began to climb."
STEP_LOSS = " loss"
"""The key of a step's loss.

It stands in for `train_loss`, which many modules log per epoch only.
"""
_SECONDS = 1

Reading = SupportsFloat | Callable[[], float]
"""A value that is read out only at the next flush."""


class Recording(Protocol):
    """What the callbacks that every fit has, a watched one too, ask of a `Recorder`."""

    def add(self, values: Mapping[str, Any], step: int | None = None) -> None: ...
    def flush(self) -> None: ...
    def report(self, *, now: bool = False) -> None: ...
    def show(self, state: State) -> None: ...
    def new_commands(self) -> list[Command]: ...
    def acknowledge(self, command: Command) -> None: ...


class Recorder:
    """Write what Lightning logs to the run's events, without being one of the trainer's loggers."""

    trainer: Trainer

    def __init__(self, directory: RunDirectory, attempt: Attempt, rank: int, clock: Clock) -> None:
        self._directory, self._attempt, self._clock = directory, attempt, clock
        self._events = EventWriter(directory.events) if rank == 0 else None
        self._rows: dict[int, dict[str, Reading]] = {}
        self._times: dict[int, float] = {}
        self._reported = self._metered = -math.inf
        self._meters_gpus: bool = attempt.request.gpu and rank == 0
        self._first_report: tuple[float, float] | None = None
        self._reported_step: int | None = None
        self._state = State.RUNNING
        self.commands_obeyed: int = attempt.request.first_command
        self.notice = ""
        self.also_to: Callable[[dict[str, float], int], None] | None = None
        self._progress = ProgressWriter(attempt, lambda: self.trainer.global_step)
        self.at_start: dict[str, object] = {"rate": None}
        """The fields of the event that begins training."""
        self.fails_on_nan = directory.manifest.fails_on_nan
        self.outlives_nan = False
        """Whether the ranks will rewind at their next poll, instead of failing."""
        self.diverged_at: int | None = None

    def show(self, state: State) -> None:
        self._state = state

    def new_commands(self) -> list[Command]:
        if self._state == State.PAUSED:
            self.check_folder()
        return self._directory.commands.since(self.commands_obeyed)

    def acknowledge(self, command: Command) -> None:
        self.commands_obeyed += 1
        self.event("command", name=command.name, value=command.value)

    def check_folder(self) -> None:
        """On the cluster, the rank's worker ends it instead."""
        if self._attempt.request.in_caller and self._attempt.is_gone:
            raise RunError(f"The folder {self._directory.path} was renamed or deleted.")

    def add(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Keep values for the next flush, since reading a tensor now would wait for the GPU."""
        step = self.trainer.global_step if step is None else step
        self._rows.setdefault(step, {}).update(values)
        self._times[step] = time.time()

    def flush(self) -> None:
        rows, times, self._rows, self._times = self._rows, self._times, {}, {}
        events = []
        try:
            for step, row in rows.items():
                values, when = self._read_out(row, step), round(times[step], 3)
                events.append({"kind": "metrics", "step": step, "time": when, "values": values})
                if self._events and self.also_to:
                    self.also_to(values, step)
        finally:  # the steps before a divergence are kept
            if self._events and events:
                self._events.write_all(events)

    def _read_out(self, row: dict[str, Reading], step: int) -> dict[str, float]:
        values = {name: float(each() if callable(each) else each) for name, each in row.items()}
        if not math.isfinite(loss := values.pop(STEP_LOSS, 0)):
            self._note_divergence(loss, step)
        if STEP_LOSS in row:
            values.setdefault("train_loss", loss)
        return values

    def _note_divergence(self, loss: float, step: int) -> None:
        if self.fails_on_nan:
            self.diverged_at = self.diverged_at or step
            if self.outlives_nan:
                return
            raise self.divergence(loss, step)
        if "loss" not in self._directory.facts.read().remarks:
            said = f"The loss became {loss} at step {step}."
            self.remark("loss", f"{said} Training went on, as it does in Lightning.", step)

    def divergence(self, loss: float, step: int) -> DivergedError:
        self.diverged_at = step
        traces = _MISSING_TRACES * (self._directory.manifest.axes is not None)
        return DivergedError(
            f"The loss became {loss} at step {step}. {AFTER_DIVERGENCE} Or check the data for "
            f"NaN.{traces} run.debug() finds where it arises."
        )

    def close(self) -> None:
        if self._reported_step is not None and self._reported_step != self.trainer.global_step:
            self._write_progress()  # an error came between two reports
        self._progress.close()
        with closing(self._events) if self._events else nullcontext():
            self.flush()

    def event(self, kind: str, **fields: Any) -> None:
        self.flush()
        if self._events:
            if kind == "started":
                fields |= self.at_start
                self._directory.facts.forget_after(self.trainer.global_step)
            self._events.write(kind, self.trainer.global_step, **fields)

    def remark(self, topic: str, text: str, step: int | None = None) -> None:
        """Tell the user what was assumed, in the dashboard and in `run.remarks`."""
        if self._events:
            self._directory.facts.remark(topic, text, step)

    def report(self, *, now: bool = False, finished: bool = False) -> None:
        if not now and time.monotonic() < self._reported + _REPORT_SECONDS:
            return
        self._reported = time.monotonic()
        self.check_folder()
        if self._meters_gpus and not now and self._reported > self._metered + _METER_SECONDS:
            self._metered = self._reported
            self.add(self._gpu_usage())
        self.flush()
        if self._events:
            self._write_progress(now=now, finished=finished)

    def _write_progress(self, *, now: bool = False, finished: bool = False) -> None:
        trainer, seconds = self.trainer, self._clock.time_elapsed()
        self._reported_step = trainer.global_step
        fraction, seconds_left = self._estimate(seconds)
        epochs = trainer.max_epochs if (trainer.max_epochs or -1) > 0 else None
        progress = Status(
            state=self._state,
            step=trainer.global_step,
            epoch=max(0, min(trainer.current_epoch - finished, (epochs or sys.maxsize) - 1)),
            epochs=epochs,
            fraction=1.0 if finished else fraction,
            seconds=seconds,
            seconds_left=seconds_left,
            commands_obeyed=self.commands_obeyed,
            cause=self.notice,
            epochs_done=self._epochs_done(is_over=finished),
        )
        self._progress.write(progress, wait=now)

    def _gpu_usage(self) -> dict[str, float]:
        """Return each GPU's load and memory, as its rank's worker last measured them."""
        return {
            f"gpu{rank}_{name}": value
            for rank, claim in enumerate(self._attempt.ranks())
            for name, value in (claim and claim.usage) or ()
            if name != "memory_total" and value is not None
        }

    def _epochs_done(self, *, is_over: bool = False) -> float:
        """Once the fit is over, Lightning has counted its last epoch, even one cut short."""
        within = batches_done(self.trainer) / (self.trainer.num_training_batches or 1)
        return self.trainer.current_epoch + (within - 1 if is_over and within else within)

    def _estimate(self, seconds: float) -> tuple[float | None, float | None]:
        """Estimate the fraction done and the seconds left, by whichever limit comes first."""
        trainer = self.trainer
        shares, waits = [], []
        if trainer.max_steps > 0:
            shares.append(trainer.global_step / trainer.max_steps)
        if (trainer.max_epochs or -1) > 0:
            shares.append(self._epochs_done() / (trainer.max_epochs or 1))
        if shares:
            self._first_report = self._first_report or (max(shares), seconds)
            gained, spent = max(shares) - self._first_report[0], seconds - self._first_report[1]
            if gained > 0:
                waits.append((1 - max(shares)) * spent / gained)
        if (left := self._clock.time_remaining()) is not None:
            shares.append(seconds / max(seconds + left, 1e-9))
            waits.append(left)
        return min(1.0, max(shares)) if shares else None, max(0.0, min(waits)) if waits else None


class ProgressWriter:
    """The thread also keeps the step up to date during a hang, when no new report comes."""

    def __init__(self, attempt: Attempt, current_step: Callable[[], int]) -> None:
        self._attempt, self._current_step = attempt, current_step
        self._lock, self._is_due = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._follow, name="livefit-progress", daemon=True)
        self._is_closed = False
        self._latest = self._written = Status(State.STARTING)

    def write(self, progress: Status, *, wait: bool) -> None:
        self._latest = progress
        if wait or self._is_closed:
            self._store()
        self._is_due.set()
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        self._is_due.set()
        if self._thread.ident is not None:
            self._thread.join()

    def _follow(self) -> None:
        is_last = False
        while not is_last:
            is_stale = not self._is_due.wait(_SECONDS)
            self._is_due.clear()
            is_last = self._is_closed
            with suppress(OSError):  # the rank's own writes report a full disk
                self._store(catch_up=is_stale or is_last)

    def _store(self, *, catch_up: bool = False) -> None:
        with self._lock:
            progress = (
                replace(self._latest, step=self._current_step()) if catch_up else self._latest
            )
            if progress != self._written:
                self._attempt.report(progress)
                self._written = progress
