"""Obeying commands and taking checkpoints, on all ranks at the same optimizer step."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, final

from lightning.pytorch import Callback, LightningModule, Trainer

from livefit.errors import RunError
from livefit.rank.clock import Clock
from livefit.rank.group import Group
from livefit.rank.polls import Polls
from livefit.rank.recorder import Recorder
from livefit.rank.resuming import ResumingEpochLoop
from livefit.rank.settings import Settings
from livefit.runs.directory import RunDirectory
from livefit.runs.status import State

_POLL_SECONDS = 0.05


class Stopped(BaseException):
    """Unwinds Lightning's loops. Its `should_stop` would validate, and lose the epoch's rest."""


@final
class Steering(Callback):
    """Acts just before a batch, when all that the last step set off has been done.

    It must be the first callback, so that no other has seen that batch yet.
    """

    loop: ResumingEpochLoop

    def __init__(
        self,
        directory: RunDirectory,
        settings: Settings,
        group: Group,
        recorder: Recorder,
        clock: Clock,
        hand_rate: float | None,
    ) -> None:
        self._directory, self._settings = directory, settings
        self._group, self._recorder, self._clock = group, recorder, clock
        self._polls = Polls()
        self._hand_rate = hand_rate
        self._saved = time.monotonic()
        self._paused_since: float | None = None
        self._validation_polls = 0
        self._best = min(directory.checkpoints.scores().values(), default=math.inf)
        self.on_delay: Callable[[float], None] = lambda seconds: None

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.current_epoch > self.loop.start.epoch:
            self._save(trainer)
        if not self.loop.batches_done():
            self._polls.start_over()
            self._steer(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, number: int
    ) -> None:
        if number and number % trainer.accumulate_grad_batches == 0 and self._polls.is_due():
            self._steer(trainer)
        self._hold_rate(trainer)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self._hold_rate(trainer)  # schedulers have just stepped, and other callbacks may look

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Ranks may have unequal numbers of batches, and each poll needs them all.
        can_steer = not trainer.sanity_checking and not self.loop._should_accumulate()
        batches = sum(trainer.num_val_batches) if can_steer else 0
        self._validation_polls = min(self._group.gather(batches))

    def on_validation_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._validation_polls > 0:
            self._validation_polls -= 1
            self._steer(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._polls.start_over()  # a best score is saved before the weights move on

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._save(trainer)

    def _hold_rate(self, trainer: Trainer) -> None:
        if self._hand_rate is not None:
            for optimizer in trainer.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = self._hand_rate

    def _steer(self, trainer: Trainer) -> None:
        start = time.monotonic()
        while True:
            for command in self._agree_on(self._poll()):
                self._obey(trainer, command)
            if self._paused_since is None:
                break
            # Every rank keeps asking: one that slept alone would time the others out.
            time.sleep(_POLL_SECONDS)
        self.on_delay(time.monotonic() - start)

    def _agree_on(self, commands: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Rank 0's commands. With them come its time, and when to ask again."""
        if self._group.size > 1:
            paused = 0 if self._paused_since is None else time.monotonic() - self._paused_since
            numbers = self._clock.time_elapsed() - paused, self._polls.propose_gap()
            commands, (self._clock.agreed, gap) = self._group.from_leader(commands, *numbers)
            self._polls.agree(int(gap))
        return commands

    def _poll(self) -> list[dict[str, Any]]:
        now, settings = time.monotonic(), self._settings
        if self._group.rank:
            return []
        commands = self._directory.commands.since(self._recorder.commands_obeyed)
        score = self._current_score()
        if self._paused_since is not None:
            if now > self._paused_since + settings.max_pause_seconds:
                cause = f"Paused for over {settings.max_pause_seconds:g} s, so it was stopped."
                commands.append({"name": "stop", "own": True, "cause": cause})
        elif now > self._saved + settings.checkpoint_seconds or (
            score is not None and score < self._best
        ):
            commands.append({"name": "checkpoint", "own": True})
        return commands

    def _obey(self, trainer: Trainer, command: dict[str, Any]) -> None:
        name, recorder = command["name"], self._recorder
        if not command.get("own"):
            recorder.commands_obeyed += 1
            recorder.event("command", name=name, value=command["value"])
        if name == "set_lr":
            self._hand_rate = command["value"]
        elif name == "pause" and self._paused_since is None:
            self._save(trainer)
            self._paused_since, recorder.state = time.monotonic(), State.PAUSED
        elif name in ("resume", "stop") and self._paused_since is not None:
            self._clock.discount(time.monotonic() - self._paused_since)
            self._paused_since, self._saved = None, time.monotonic()
            recorder.state = State.RUNNING if name == "resume" else State.PAUSED
        if name in ("checkpoint", "stop"):
            self._save(trainer)
        if name == "stop":
            raise Stopped(command.get("cause", ""))
        recorder.report(now=True)

    def _current_score(self) -> float | None:
        step, score = self._recorder.score or (None, None)
        return score if step == self._recorder.trainer.global_step else None

    def _save(self, trainer: Trainer) -> None:
        step, checkpoints = trainer.global_step, self._directory.checkpoints
        self._recorder.flush()  # raises if a loss was not finite
        if not all(weight.isfinite().all() for weight in trainer.lightning_module.parameters()):
            raise RunError(
                f"The weights became NaN or infinite by step {step}. Lower the rate with "
                "set_lr(), and resume() from the last good checkpoint."
            )
        position = self.loop.position(self._group.gather)
        ours = {"livefit": {"position": asdict(position), "hand_rate": self._hand_rate}}
        trainer.save_checkpoint(checkpoints.file(step), weights_only=False, storage_options=ours)
        self._saved, score = time.monotonic(), self._current_score()
        self._best = self._best if score is None else min(self._best, score)
        if self._group.rank == 0:
            checkpoints.register(step, score, self._recorder.score_name)
            self._recorder.event("checkpoint", score=score)
