"""The driver's view of one trial's run. All that it knows is in the run's files."""

import time
from typing import NamedTuple

from optuna.trial import TrialState

from livefit.runs.attempt import Attempt
from livefit.runs.commands import Command, Name, Sender
from livefit.runs.directory import MANIFEST, RunDirectory
from livefit.runs.recorded.validations import Validations
from livefit.runs.state import State, Status
from livefit.runs.status import read_status
from livefit.sweeps.slots import Need, Slot

INTERRUPTED = "Its sweep ended first. If that goes on, so does this trial."
_STATUS_SECONDS = 1.0


class Ending(NamedTuple):
    """Without a `state`, the trial was only interrupted, and goes on."""

    state: TrialState | None
    cause: str = ""
    traceback: str = ""
    is_lost: bool = False


class TrialRun:
    def __init__(self, number: int, directory: RunDirectory, reported: int = 0) -> None:
        self.number, self.directory, self.reported = number, directory, reported
        self.validations = Validations(directory.validations)
        settings = self.settings = directory.manifest.settings
        self.need = Need(settings.use_gpu, settings.devices, settings.num_nodes, settings.threads)
        self.losses = 0
        self.look_again()

    def look_again(self) -> None:
        """Find its newest attempt. Anyone may have made that."""
        self.attempt: Attempt | None = next(reversed(self.directory.attempts()), None)
        self.status, self._read_at = Status(State.QUEUED), -_STATUS_SECONDS
        self.is_stopping = bool(self._commands("stop"))

    @property
    def slot(self) -> Slot:
        assert self.attempt
        return Slot(self.attempt.request.gpu, self.attempt.request.ranks)

    @property
    def fraction(self) -> float:
        progress = self.attempt and self.attempt.progress
        return (progress and progress.fraction) or 0

    @property
    def is_paused_by_sweep(self) -> bool:
        return any(each.sender == "sweep" for each in self._commands("pause")[-1:])

    def stop(self, cause: str = INTERRUPTED, sender: Sender = "sweep") -> None:
        if not self.is_stopping:
            self.is_stopping = True
            self.directory.commands.stop(cause, sender=sender)

    def ending(self, *, at_once: bool = False) -> Ending | None:
        """An outcome is cheap to look for. Only a loss takes the whole status to notice."""
        assert self.attempt
        if at_once or time.monotonic() > self._read_at + _STATUS_SECONDS:
            self.status, self._read_at = read_status(self.directory), time.monotonic()
            if not (self.directory.path / MANIFEST).exists():
                return Ending(TrialState.FAIL, "Its folder was deleted or moved.")
            if (newest := self.directory.attempts()[-1]).number != self.attempt.number:
                self.look_again()
                return None
            self.attempt = newest  # an ordinary resume may have moved to another worker
        if outcome := self.attempt.outcome:
            return self._explain(outcome.state, outcome.cause, outcome.traceback)
        if self.status.state.has_ended:
            return self._explain(self.status.state, self.status.cause, self.status.traceback)
        return None

    def _explain(self, state: State, cause: str, traceback: str) -> Ending:
        if state == State.FINISHED:
            return Ending(TrialState.COMPLETE)
        if state == State.FAILED and self.attempt and self.attempt.rank(0) is None:
            return Ending(None, cause, is_lost=True)  # no worker took it, which is not its fault
        if state == State.FAILED:
            return Ending(TrialState.FAIL, cause, traceback)
        stops = self._commands("stop")
        if stops and stops[0].sender != "sweep":
            return Ending(TrialState.PRUNED, stops[0].text or "Stopped by hand.")
        if state == State.LOST:
            return Ending(None, cause, is_lost=True)
        if stops or self.is_paused_by_sweep:
            return Ending(None)
        is_by_pause = bool(self._commands("pause"))
        return Ending(TrialState.PRUNED if is_by_pause else TrialState.FAIL, cause)

    def _commands(self, name: Name) -> list[Command]:
        if not self.attempt:
            return []
        commands = self.directory.commands.since(self.attempt.request.first_command)
        return [command for command in commands if command.name == name]
