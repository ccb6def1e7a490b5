"""Writing metrics and progress to the run directory, on rank 0."""

import math
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from typing import Any

from lightning.pytorch import Trainer

from livefit.errors import RunError
from livefit.rank.clock import Clock
from livefit.rank.compat.lightning_internals import metrics_receiver
from livefit.rank.progress import ProgressWriter
from livefit.runs.attempt import Attempt
from livefit.runs.directory import RunDirectory
from livefit.runs.events import EventWriter
from livefit.runs.state import State, Status

_METER_SECONDS = 1
_MISSING_TRACES = " A PairedDataset has NaN targets at missing traces: mask them, or pass fill=0."
STEP_LOSS = " loss"
"""The key of a step's loss.

It stands in for `train_loss`, which many modules log per epoch only.
"""


class Recorder:
    """Write what Lightning logs to the run's events, without being one of the trainer's loggers."""

    trainer: Trainer

    def __init__(self, directory: RunDirectory, attempt: Attempt, rank: int, clock: Clock) -> None:
        self._directory, self._attempt, self._clock = directory, attempt, clock
        self._events = EventWriter(directory.events) if rank == 0 else None
        self._rows: dict[int, dict[str, Any]] = {}
        self._times: dict[int, float] = {}
        self._reported = self._metered = -math.inf
        self._meters_gpus: bool = attempt.request.gpu and rank == 0
        self._first_report: tuple[float, float] | None = None
        self.state = State.RUNNING
        self.commands_obeyed: int = attempt.request.first_command
        self.notice, self.report_seconds = "", 0.2
        self.batches_done: Callable[[], int] = lambda: 0
        """How many batches of this epoch have been trained."""
        self.stop_listening: Callable[[], object] = lambda: None
        self.also_to: Callable[[dict[str, float], int], None] | None = None
        self._progress = ProgressWriter(attempt, lambda: self.trainer.global_step)
        self.at_start: dict[str, Any] = {"rate": None}
        """The fields of the event that begins training."""
        manifest = directory.manifest
        self.fails_on_nan = (
            manifest.front == "LightningTrainer" or manifest.settings.max_rewinds > 0
        )
        self.outlives_nan = False
        """Whether the ranks will rewind at their next poll, instead of failing."""
        self.diverged_at: int | None = None

    def listen(self, trainer: Trainer) -> None:
        """Tap the first logger, since callbacks and modules may call loggers directly.

        Under a plain Lightning trainer, which lacks the clock, no error may come out of a logger.
        """
        self.trainer = trainer
        source = metrics_receiver(trainer)
        forward, has_clock = source.log_metrics, self._clock in trainer.callbacks  # type: ignore[attr-defined]

        def log_metrics(metrics: Mapping[str, Any], *args: Any, **options: Any) -> None:
            forward(metrics, *args, **options)
            # Lightning's searches for a rate or a batch size take the callbacks away.
            is_searching = has_clock and self._clock not in trainer.callbacks  # type: ignore[attr-defined]
            if not is_searching and (values := _numbers(metrics)):
                self.add({"epoch": trainer.current_epoch} | values)
                if has_clock and not trainer.training:
                    self.flush()

        source.log_metrics = log_metrics
        self.stop_listening = lambda: vars(source).pop("log_metrics", None)

    def add(self, values: Mapping[str, Any]) -> None:
        """Keep values for the next flush, since reading a tensor now would wait for the GPU."""
        step = self.trainer.global_step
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

    def _read_out(self, row: dict[str, Any], step: int) -> dict[str, float]:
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
            self.remark("loss", f"{said} Training went on, as it does in Lightning.")

    def divergence(self, loss: float, step: int) -> RunError:
        self.diverged_at = step
        traces = _MISSING_TRACES * (self._directory.manifest.axes is not None)
        return RunError(
            f"The loss became {loss} at step {step}. Lower the rate with set_lr() and resume() "
            f"from the last good checkpoint, or check the data for NaN.{traces} "
            "run.debug() finds where it arises."
        )

    def close(self) -> None:
        self._progress.close()
        with closing(self._events) if self._events else nullcontext():
            self.flush()

    def event(self, kind: str, **fields: Any) -> None:
        self.flush()
        if self._events:
            if kind == "started":
                fields |= self.at_start
            self._events.write(kind, self.trainer.global_step, **fields)

    def remark(self, topic: str, text: str) -> None:
        """Tell the user what was assumed, in the dashboard and in `run.remarks`."""
        if self._events:
            self._directory.facts.remark(topic, text)

    def report(self, *, now: bool = False, finished: bool = False) -> None:
        if not now and time.monotonic() < self._reported + self.report_seconds:
            return
        self._reported = time.monotonic()
        if self._meters_gpus and not now and self._reported > self._metered + _METER_SECONDS:
            self._metered = self._reported
            self.add(self._gpu_usage())
        self.flush()
        if not self._events:
            return
        trainer, seconds = self.trainer, self._clock.time_elapsed()
        fraction, seconds_left = self._estimate(seconds)
        epochs = trainer.max_epochs if (trainer.max_epochs or -1) > 0 else None
        progress = Status(
            state=self.state,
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
        within = self.batches_done() / (self.trainer.num_training_batches or 1)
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


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in metrics.items()
        if hasattr(value, "__float__") and math.prod(getattr(value, "shape", ())) == 1
        if not (name == "hp_metric" and value == -1)  # TensorBoard's placeholder
    }
