"""Polling for commands and obeying them, on all ranks at the same optimizer step."""

import time
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from livefit.rank.clock import Clock
from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.group import Peers
from livefit.rank.held import Held
from livefit.rank.recorder import Recording
from livefit.runs.commands import Command
from livefit.runs.state import State

_POLL_SECONDS = 0.05
_SECONDS = 0.2
_MOST_STEPS = 16  # in case the steps suddenly slow down


class OwnCommand(Command):
    """A command that rank 0 gives itself, and that has no file."""

    @property
    def is_kept(self) -> bool:
        return False


class CommandLoop(Callback):
    """Pause, resume and set the rate. A subclass says what a stop does, and may take more.

    Commands are obeyed just before a batch, when the last step and its validation are complete.
    This callback must come before the user's, so that none of them has seen that batch yet.
    """

    def __init__(
        self,
        group: Peers,
        recorder: Recording,
        clock: Clock,
        held: Held,
        on_delay: Callable[[float], None],
    ) -> None:
        self._group, self._recorder, self._clock, self._held = group, recorder, clock, held
        self._on_delay = on_delay
        self._polls = PollSchedule()
        self._paused_since: float | None = None
        self._validation_polls: list[int] = []
        """For each loader, the number of batches that all ranks have."""

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not epoch_loop(trainer).batches_done():
            self._polls.start_over()
            self._steer(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, number: int
    ) -> None:
        if number and number % trainer.accumulate_grad_batches == 0 and self._polls.is_due():
            self._steer(trainer)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        can_steer = not trainer.sanity_checking and not epoch_loop(trainer).is_accumulating()
        shares = self._group.gather(trainer.num_val_batches if can_steer else [])
        self._validation_polls = [min(each) for each in zip(*shares, strict=True)]

    def on_validation_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, number: int, dataloader_idx: int = 0
    ) -> None:
        if self._validation_polls and number < self._validation_polls[dataloader_idx]:
            self._steer(trainer)

    def _steer(self, trainer: Trainer) -> None:
        start = time.monotonic()
        while True:
            for command in self._agree_on([] if self._group.rank else self._poll(trainer)):
                self._obey(trainer, command)
            if self._paused_since is None:
                break
            # All ranks keep polling. If one slept alone, the others would time out waiting for it.
            time.sleep(_POLL_SECONDS)
        self._on_delay(time.monotonic() - start)

    def _agree_on(self, commands: list[Command]) -> list[Command]:
        """Broadcast rank 0's commands, with its clock and the number of steps to the next poll."""
        if self._group.size > 1:
            paused = 0 if self._paused_since is None else time.monotonic() - self._paused_since
            numbers = self._clock.time_elapsed() - paused, self._polls.propose_gap()
            commands, (self._clock.agreed, gap) = self._group.from_leader(commands, *numbers)
            self._polls.agree(int(gap))
        return commands

    def _poll(self, trainer: Trainer) -> list[Command]:
        commands = self._recorder.new_commands()
        if self._paused_since is not None and trainer.received_sigterm:  # Lightning then ends it
            commands.append(OwnCommand(name="resume"))
        return commands

    def _acknowledge(self, command: Command) -> None:
        if not isinstance(command, OwnCommand):
            self._recorder.acknowledge(command)

    def _obey(self, trainer: Trainer, command: Command) -> None:
        self._acknowledge(command)
        self._take(command)
        self._recorder.report(now=True)

    def _take(self, command: Command) -> None:
        if command.name == "set_lr":
            self._held.rate.hold(command.rate)
        elif command.name == "pause" and self._paused_since is None:
            self._paused_since = time.monotonic()
            self._recorder.show(State.PAUSED)
        elif command.name in ("resume", "stop") and self._paused_since is not None:
            self._clock.discount(time.monotonic() - self._paused_since)
            self._paused_since = None
            if command.name == "resume":
                self._recorder.show(State.RUNNING)


class PollSchedule:
    """Ranks count steps, since their clocks would not agree on when a poll is due."""

    def __init__(self) -> None:
        self.start_over()

    def start_over(self) -> None:
        """Poll at the next step, and measure the pace anew."""
        self._gap, self._steps = 1, 0
        self._since: float | None = None

    def is_due(self) -> bool:
        """Count a step, and return whether to poll. Every rank calls this once before each step."""
        self._steps += 1
        return self._steps >= self._gap

    def propose_gap(self) -> int:
        """Choose, on rank 0, the number of steps until the next poll. It at most doubles."""
        if self._since is None:
            return 1
        fitting = int(self._steps * _SECONDS / max(time.monotonic() - self._since, 1e-9))
        return max(1, min(fitting, 2 * self._gap, _MOST_STEPS))

    def agree(self, gap: int) -> None:
        self._gap, self._steps, self._since = gap, 0, time.monotonic()
