"""Obeying commands and taking checkpoints, on all ranks at the same optimizer step."""

import time
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.profilers import PyTorchProfiler

from livefit.errors import OptionError
from livefit.files import appearing_whole
from livefit.rank.best_metric import BestTracker
from livefit.rank.calls import call_on_module
from livefit.rank.clock import Clock
from livefit.rank.compat.epoch_loop import ResumingEpochLoop
from livefit.rank.group import Group
from livefit.rank.held import Held, list_settable
from livefit.rank.poll_schedule import PollSchedule
from livefit.rank.profiling import Profiling
from livefit.rank.recorder import Recorder
from livefit.rank.rewinding import LOWERING, Carried, Rewound, Stopped, last_good_step
from livefit.rank.saver import CheckpointSaver, has_finite_weights
from livefit.runs.commands import IN_PASSING, Command
from livefit.runs.directory import RunDirectory
from livefit.runs.replies import Reply
from livefit.runs.settings import Settings
from livefit.runs.state import State

_POLL_SECONDS = 0.05
_ANSWERED = ("set", "call", "rewind", "profile")


class _OwnCommand(Command):
    """A command that rank 0 gives itself after a timeout."""


class CommandHandler(Callback):
    """Obey commands just before a batch, when the last step and its validation are complete.

    This callback must come before the user's, so that none of them has seen that batch yet.
    """

    loop: ResumingEpochLoop

    def __init__(
        self,
        directory: RunDirectory,
        settings: Settings,
        group: Group,
        recorder: Recorder,
        clock: Clock,
        held: Held,
        is_paused: bool,
    ) -> None:
        self._directory, self._settings = directory, settings
        self._group, self._recorder, self._clock, self._held = group, recorder, clock, held
        self._best = BestTracker(directory, settings)
        self.saver = CheckpointSaver(directory, group, recorder, clock, held, self._best)
        self._polls = PollSchedule()
        self._saved = time.monotonic()
        self._paused_since: float | None = None
        self._begins_paused = is_paused
        self._profiling: Profiling | None = None
        self._first_epoch = self._validation_polls = 0
        self._has_validated = False
        self.on_delay: Callable[[float], None] = lambda seconds: None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._best.start(trainer)
        self._first_epoch = trainer.current_epoch

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.current_epoch > self._first_epoch:
            self._end_epoch(trainer)
        if not self.loop.batches_done():
            self._polls.start_over()
            self._steer(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, number: int
    ) -> None:
        if self._profiling and self._profiling.is_done:
            self._finish_profile()
        if number and number % trainer.accumulate_grad_batches == 0 and self._polls.is_due():
            self._steer(trainer)
        self._held.before_batch(trainer)

    def on_before_optimizer_step(self, trainer: Trainer, *args: Any) -> None:
        self._held.before_optimizer_step(trainer)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self._held.rate.apply(trainer)  # schedulers have just stepped, and others may look

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Ranks may have unequal numbers of batches, and each poll needs them all.
        can_steer = not trainer.sanity_checking and not self.loop.is_accumulating()
        batches = sum(trainer.num_val_batches) if can_steer else 0
        self._validation_polls = min(self._group.gather(batches))
        if self._validation_polls:
            self.saver.hold_state_before_validation(trainer)

    def on_validation_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._validation_polls > 0:
            self._validation_polls -= 1
            self._steer(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.saver.drop_held_state()
        if not trainer.sanity_checking:
            self._best.after_validation(trainer)
            self._has_validated = True
            if self._group.size > 1:
                self._remark_on_uncombined(trainer)

    def _remark_on_uncombined(self, trainer: Trainer) -> None:
        first, *others = self._group.gather(self._best.validated_values(trainer))
        for name, value in first.items():
            if any(abs(each.get(name, value) - value) > 1e-6 * abs(value) for each in others):
                self._recorder.remark(
                    "ranks",
                    f"{name} differs between the ranks, and what is shown is of rank 0's share of "
                    "the data alone. Log it with sync_dist=True, or use a torchmetrics object.",
                )
                return

    def after_batch(self, trainer: Trainer) -> None:
        """Save a new best score after its validation, before the next step changes the weights."""
        has_validated, self._has_validated = self._has_validated, False
        if has_validated and not self.loop.done:
            if self._group.gather(self._best.is_record_at(trainer.global_step))[0]:
                start = time.monotonic()
                self._save(trainer)
                self.on_delay(time.monotonic() - start)
            self._polls.start_over()

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._finish_profile()
        self._end_epoch(trainer)
        self.saver.await_disk()

    def on_exception(self, trainer: Trainer, *args: Any) -> None:
        self._finish_profile()

    def _end_epoch(self, trainer: Trainer) -> None:
        self._best.after_epoch(trainer)
        self._save(trainer)
        self._best.check(trainer)

    def _steer(self, trainer: Trainer) -> None:
        if self._profiling and self._profiling.is_done:
            self._finish_profile()
        start = time.monotonic()
        if self._begins_paused:
            self._begins_paused, self._paused_since = False, start
        if self._recorder.outlives_nan:
            self._rescue_if(trainer, self._recorder.diverged_at is not None)
        while True:
            for command in self._agree_on(self._poll()):
                self._obey(trainer, command)
            if self._paused_since is None:
                break
            # All ranks keep polling. If one slept alone, the others would time out waiting for it.
            time.sleep(_POLL_SECONDS)
        self.on_delay(time.monotonic() - start)

    def _agree_on(self, commands: list[Command]) -> list[Command]:
        """Broadcast rank 0's commands, with its clock and the number of steps to the next poll."""
        if self._group.size > 1:
            paused = 0 if self._paused_since is None else time.monotonic() - self._paused_since
            numbers = self._clock.time_elapsed() - paused, self._polls.propose_gap()
            commands, (self._clock.agreed, gap) = self._group.from_leader(commands, *numbers)
            self._polls.agree(int(gap))
        return commands

    def _poll(self) -> list[Command]:
        now, settings = time.monotonic(), self._settings
        if self._group.rank:
            return []
        commands = self._directory.commands.since(self._recorder.commands_obeyed)
        if self._paused_since is not None:
            if now > self._paused_since + settings.max_pause_seconds:
                cause = f"Paused for over {settings.max_pause_seconds:g} s, so it was stopped."
                commands.append(_OwnCommand(name="stop", value=cause, time=0))
        elif now > self._saved + settings.checkpoint_seconds:
            commands.append(_OwnCommand(name="checkpoint", value=IN_PASSING, time=0))
        return commands

    def _obey(self, trainer: Trainer, command: Command) -> None:
        name, recorder, is_own = command.name, self._recorder, isinstance(command, _OwnCommand)
        if name in _ANSWERED:
            self._answer(trainer, command)
            return
        if name in ("pause", "stop", "checkpoint"):
            self._rescue_before_saving(trainer)  # the command is then obeyed after the rewind
        if not is_own:
            recorder.commands_obeyed += 1
            recorder.event("command", name=name, value=command.value)
        if name == "set_lr":
            self._held.rate.hold(command.rate)
        elif name == "pause" and self._paused_since is None:
            self._finish_profile()
            self._save(trainer)
            self._paused_since, recorder.state = time.monotonic(), State.PAUSED
        elif name in ("resume", "stop") and self._paused_since is not None:
            self._clock.discount(time.monotonic() - self._paused_since)
            self._paused_since, self._saved = None, time.monotonic()
            recorder.state = State.RUNNING if name == "resume" else State.PAUSED
        if name in ("checkpoint", "stop"):
            self._save(trainer)
        if name == "stop" or not is_own:  # someone waits for the answer
            self.saver.await_disk()
        if name == "checkpoint" and command.value != IN_PASSING:
            self.saver.keep(trainer, None if command.value is None else str(command.value))
        if name == "stop":
            raise Stopped(command.value if isinstance(command.value, str) else "")
        recorder.report(now=True)

    def _answer(self, trainer: Trainer, command: Command) -> None:
        """Obey a command that may be refused. Only one that is carried out becomes an event."""
        recorder, name = self._recorder, command.name
        number, reply = recorder.commands_obeyed, Reply(step=trainer.global_step)
        recorder.commands_obeyed += 1
        try:
            reply = reply.changed(note=getattr(self, f"_{name}")(trainer, command, number) or "")
        except OptionError as error:
            reply = reply.changed(refusal=str(error))
        else:
            shown = command.content["name"] if name == "call" else command.value
            recorder.event("command", name=name, value=shown)
        if self._group.rank == 0 and (reply.refusal or name != "profile"):
            self._directory.replies.write(number, reply)
        if name == "rewind" and not reply.refusal:
            raise Rewound(int(command.value or 0), trainer.global_step, self._carried())
        recorder.report(now=True)

    def _set(self, trainer: Trainer, command: Command, number: int) -> str:
        note = self._held.values.take(trainer, command.content)
        if not trainer.validating:  # or its scores would be of two settings
            self._held.values.apply(trainer)
        if self._group.rank == 0:
            list_settable(self._directory, trainer, self._held)
        return note

    def _call(self, trainer: Trainer, command: Command, number: int) -> None:
        outcome = call_on_module(trainer, self._group, command.content["function"])
        if self._group.rank == 0:
            with appearing_whole(self._directory.replies.file(number, ".pkl"), sync=False) as draft:
                draft.write_bytes(outcome)
            list_settable(self._directory, trainer, self._held)

    def _rewind(self, trainer: Trainer, command: Command, number: int) -> None:
        self.saver.await_disk()
        step, checkpoints = int(command.value or 0), self._directory.checkpoints
        if step and not self._group.gather(step in checkpoints.whole_steps())[0]:
            raise OptionError(
                f"The checkpoint of step {step} has just been deleted. Choose another."
            )

    def _profile(self, trainer: Trainer, command: Command, number: int) -> None:
        if self._paused_since is not None:
            raise OptionError("A paused run takes no steps to profile. Resume it first.")
        if self._profiling or isinstance(trainer.profiler, PyTorchProfiler):  # type: ignore[attr-defined]
            raise OptionError("torch's profiler is already running in this run.")
        steps = int(command.value or 1)
        self._profiling = Profiling(trainer, self._directory.replies, number, steps)

    def _finish_profile(self) -> None:
        profiling, self._profiling, start = self._profiling, None, time.monotonic()
        if profiling:
            profiling.finish()
            self.on_delay(time.monotonic() - start)

    def _rescue_if(self, trainer: Trainer, has_diverged: bool) -> None:
        """Rewind with a lower rate if any rank has diverged."""
        if any(self._group.gather(has_diverged)):
            self._recorder.flush()
            self.saver.await_disk()
            step = self._group.gather(self._group.rank or last_good_step(self._directory))[0]
            scale = float(f"{self._held.rate.scale * LOWERING:.6g}")
            reached = self._recorder.diverged_at or trainer.global_step
            raise Rewound(step, reached, self._carried(), scale)

    def _carried(self) -> Carried:
        return Carried(self._recorder.commands_obeyed, self._paused_since is not None, True)

    def _rescue_before_saving(self, trainer: Trainer) -> None:
        if self._recorder.outlives_nan:
            self._recorder.flush()
            has_diverged = self._recorder.diverged_at is not None
            self._rescue_if(trainer, has_diverged or not has_finite_weights(trainer))

    def _save(self, trainer: Trainer) -> None:
        self._rescue_before_saving(trainer)
        self.saver.save(trainer)
        self._saved = time.monotonic()
