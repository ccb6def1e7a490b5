"""The commands of a run that has checkpoints, and the moments at which it takes those."""

import time
from collections.abc import Callable
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from livefit.cluster.job_end import JobEnd
from livefit.errors import DivergedError, OptionError
from livefit.files import appearing_whole
from livefit.imports import is_rank
from livefit.lightning_packages import is_a
from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.group import Group
from livefit.rank.held import Held
from livefit.rank.layer_states import has_finite_weights
from livefit.rank.recorder import Recorder
from livefit.rank.recording.best_metric import BestTracker
from livefit.rank.resuming.frozen_weights import checksums
from livefit.rank.resuming.saver import CheckpointSaver
from livefit.rank.rewinding import LOWERING, Carried, Rewound, Stopped
from livefit.rank.session import Session
from livefit.rank.steering.command_loop import CommandLoop, OwnCommand
from livefit.rank.steering.inspecting import Profiling, call_on_module
from livefit.rank.steering.wishes import list_settable
from livefit.runs.commands import Command, Reply
from livefit.runs.rewinds import last_good_checkpoint

_ANSWERED = ("set", "call", "rewind", "profile")


class RunCommands(CommandLoop):
    _group: Group
    _recorder: Recorder

    def __init__(
        self,
        session: Session,
        held: Held,
        best: BestTracker,
        saver: CheckpointSaver,
        on_call: Callable[[], None],
        on_delay: Callable[[float], None],
    ) -> None:
        super().__init__(session.group, session.recorder, session.clock, held, on_delay)
        self._session, self._directory = session, session.directory
        self._best, self._saver, self._on_call = best, saver, on_call
        self._saved = time.monotonic()
        self._begins_paused = session.carried.is_paused
        self._profiling: Profiling | None = None
        self._first_epoch = 0
        self._has_validated = False
        self._is_validation_mixed = False
        """Whether a call has changed the model since this validation began."""
        self._job_end = JobEnd()
        self._heeds_job_end = is_rank() and bool(self._directory.manifest.identity)
        if self._heeds_job_end:  # before the loaders' workers are forked
            self._job_end.listen()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._best.start(trainer)
        self._saver.start(trainer)
        self._first_epoch = trainer.current_epoch

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._heeds_job_end:  # SIGTERM was reset as training began
            self._job_end.listen()
        if trainer.current_epoch > self._first_epoch:
            self._end_epoch(trainer)
        super().on_train_epoch_start(trainer, module)

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, number: int
    ) -> None:
        if self._profiling and self._profiling.is_done:
            self._finish_profile()
        super().on_train_batch_start(trainer, module, batch, number)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_validation_start(trainer, module)
        self._is_validation_mixed = False
        if not (trainer.sanity_checking or epoch_loop(trainer).is_accumulating()):
            self._saver.hold_state_before_validation(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._best.after_validation(trainer, is_of_one_model=not self._is_validation_mixed)
            self._saver.note_validated(trainer)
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
        self._saver.drop_held_state()
        if self._has_validated and not epoch_loop(trainer).done:
            if self._has_new_record(trainer):
                start = time.monotonic()
                self._save(trainer, is_scored=True)
                self._on_delay(time.monotonic() - start)
            self._polls.start_over()

    def after_batches(self, trainer: Trainer) -> None:
        if self._saver.guard_score(trainer) and self._has_new_record(trainer):
            self._saver.hold_state(trainer)
        self._has_validated = False

    def _has_new_record(self, trainer: Trainer) -> bool:
        has_validated, self._has_validated = self._has_validated, False
        return has_validated and self._group.gather(self._best.is_record_at(trainer.global_step))[0]

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._finish_profile()
        self._end_epoch(trainer)
        self._saver.await_disk()

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        self._finish_profile()

    def _end_epoch(self, trainer: Trainer) -> None:
        if self._group.gather(self._saver.has_model_changed(trainer))[0]:
            if self._saver.holds_state:
                self._save(trainer, is_scored=True)
            self._best.forget_score()
        self._saver.drop_held_state()
        self._best.after_epoch(trainer)
        self._save(trainer, is_scored=True)
        self._best.check(trainer)

    def _steer(self, trainer: Trainer) -> None:
        if self._profiling and self._profiling.is_done:
            self._finish_profile()
        if self._begins_paused:
            self._begins_paused, self._paused_since = False, time.monotonic()
        if self._recorder.outlives_nan:
            self._rescue_if(trainer, self._recorder.diverged_at is not None)
        super()._steer(trainer)

    def _poll(self, trainer: Trainer) -> list[Command]:
        self._session.on_poll()
        commands, now, settings = super()._poll(trainer), time.monotonic(), self._session.settings
        if self._paused_since is not None:
            self._saved = now  # no time in a pause counts towards the next checkpoint
            if now > self._paused_since + settings.max_pause_seconds:
                cause = f"Paused for over {settings.max_pause_seconds:g} s, so it was stopped."
                commands.append(OwnCommand(name="stop", value=cause))
        elif now > self._saved + settings.checkpoint_seconds:
            commands.append(OwnCommand(name="checkpoint"))
        if self._job_end.number:
            commands.append(OwnCommand(name="stop", value=self._job_end.cause))
        return commands

    def _obey(self, trainer: Trainer, command: Command) -> None:
        name = command.name
        if name in _ANSWERED:
            self._answer(trainer, command)
            return
        if name in ("pause", "stop", "checkpoint"):
            self._rescue_before_saving(trainer)  # the command is then obeyed after the rewind
        self._acknowledge(command)
        if name == "pause" and self._paused_since is None:
            self._finish_profile()
            self._save(trainer)
        self._take(command)
        if name in ("checkpoint", "stop"):
            self._save(trainer, is_kept=command.is_kept)
        if name == "stop" or not isinstance(command, OwnCommand):  # someone waits for the answer
            self._saver.await_disk()
        if command.is_kept:
            self._saver.keep(command.text or None)
        if name == "stop":
            self._saver.put_held_state_back(trainer)
            raise Stopped(command.text, "pruned" if command.sender == "pruner" else None)
        self._recorder.report(now=True)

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
            raise Rewound(command.saved, trainer.global_step, self._carried())
        recorder.report(now=True)

    def _set(self, trainer: Trainer, command: Command, number: int) -> str:
        note = self._held.values.take(trainer, command.content)
        if not trainer.validating:  # or its scores would be of two settings
            self._held.values.apply(trainer)
        if self._group.rank == 0:
            list_settable(self._directory, trainer, self._held)
        return note

    def _call(self, trainer: Trainer, command: Command, number: int) -> None:
        def model() -> object:
            module = trainer.lightning_module
            return checksums(module.state_dict()), repr(self._saver.attributes(trainer))

        self._on_call()
        before = trainer.validating and model()
        outcome = call_on_module(trainer, self._group, command.content["function"])
        self._is_validation_mixed |= bool(before) and model() != before
        if self._group.rank == 0:
            with appearing_whole(self._directory.replies.file(number, ".pkl"), sync=False) as draft:
                draft.write_bytes(outcome)
            list_settable(self._directory, trainer, self._held)

    def _rewind(self, trainer: Trainer, command: Command, number: int) -> None:
        self._saver.await_disk()
        saved, step = command.saved, command.saved.step
        if step and not self._group.gather(saved in self._directory.checkpoints.whole())[0]:
            raise OptionError(
                f"The checkpoint of step {step} has just been deleted. Choose another."
            )
        if not step and self._session.why_no_beginning:
            raise OptionError(self._session.why_no_beginning)

    def _profile(self, trainer: Trainer, command: Command, number: int) -> None:
        if self._paused_since is not None:
            raise OptionError("A paused run takes no steps to profile. Resume it first.")
        if self._profiling or is_a(trainer.profiler, "profilers.PyTorchProfiler"):  # type: ignore[attr-defined]
            raise OptionError("torch's profiler is already running in this run.")
        self._profiling = Profiling(trainer, self._directory.replies, number, command.steps)

    def _finish_profile(self) -> None:
        profiling, self._profiling, start = self._profiling, None, time.monotonic()
        if profiling:
            profiling.finish()
            self._on_delay(time.monotonic() - start)

    def _rescue_if(self, trainer: Trainer, has_diverged: bool) -> None:
        """Rewind with a lower rate if any rank has diverged."""
        if any(self._group.gather(has_diverged)):
            self._recorder.flush()
            self._saver.await_disk()
            to = self._group.gather(self._group.rank or last_good_checkpoint(self._directory))[0]
            scale = float(f"{self._held.rate.scale * LOWERING:.6g}")
            reached = self._recorder.diverged_at or trainer.global_step
            if not to.step and (reason := self._session.why_no_beginning):
                raise DivergedError(f"The loss was not finite at step {reached}. {reason}")
            raise Rewound(to, reached, self._carried(), scale)

    def _carried(self) -> Carried:
        return Carried(self._recorder.commands_obeyed, self._paused_since is not None, True)

    def _rescue_before_saving(self, trainer: Trainer) -> None:
        if self._recorder.outlives_nan:
            self._recorder.flush()
            has_diverged = self._recorder.diverged_at is not None
            self._rescue_if(trainer, has_diverged or not has_finite_weights(trainer))

    def _save(self, trainer: Trainer, *, is_kept: bool = False, is_scored: bool = False) -> None:
        self._rescue_before_saving(trainer)
        self._saver.save(trainer, is_kept=is_kept, is_scored=is_scored)
        self._saved = time.monotonic()
