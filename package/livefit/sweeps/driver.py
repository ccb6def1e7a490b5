"""The process that drives a sweep. It keeps nothing that the study and the runs do not tell."""

import gc
import math
import time
import traceback
from contextlib import suppress
from multiprocessing import active_children
from multiprocessing.connection import wait
from pathlib import Path

import optuna
import torch
from optuna.trial import TrialState

from livefit import imports
from livefit.errors import ClusterError
from livefit.launch.failures import conclude_failed
from livefit.runs.attempt import Attempt
from livefit.runs.commands import Name
from livefit.runs.directory import MANIFEST
from livefit.runs.state import State, Status
from livefit.runs.status import is_occupied
from livefit.runs.sweep_directory import SweepDirectory
from livefit.sweeps.choices import InOrder
from livefit.sweeps.journal import Journal
from livefit.sweeps.ledger import Pace
from livefit.sweeps.making import Made, Maker
from livefit.sweeps.placing import KeeperGoneError, Placer
from livefit.sweeps.recipe import load_recipe
from livefit.sweeps.scoring import Scorer
from livefit.sweeps.slots import Need, Slot
from livefit.sweeps.trial_run import Ending, TrialRun
from livefit.watching.wording import duration

_POLL_SECONDS, _REPORT_SECONDS = 0.025, 0.5
_PAUSE_SECONDS = 1800
_MOST_LOSSES = 2  # a trial that is lost more often may itself be the cause, as by its memory


def drive(path: str, number: int) -> None:
    directory = SweepDirectory(Path(path))
    attempt, driver = directory.attempt(number), None
    try:
        imports.mark_as_rank()
        directory.manifest.caller.adopt()
        torch.set_num_threads(1)  # a fork hangs if it inherits a pool of threads
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        (driver := Driver(directory, attempt)).run()
    except KeeperGoneError:
        pass  # an attempt without an outcome is lost, and can be resumed
    except BaseException as error:  # it runs the user's sampler and pruner
        traceback.print_exception(error)
        for trial in driver.live if driver else ():
            with suppress(OSError):
                trial.stop()
        conclude_failed(attempt, error)


class Driver:
    """A trial is first made, then ready, then live, and it is told to the study when it ends."""

    def __init__(self, directory: SweepDirectory, attempt: Attempt) -> None:
        self._directory, self._attempt, self._manifest = directory, attempt, directory.manifest
        self._placer, self._recipe = Placer(self._manifest), load_recipe(directory)
        grid = self._manifest.grid
        sampler = self._recipe.sampler if grid is None else InOrder(grid)
        self._journal = Journal(directory, sampler, self._recipe.pruner)
        self._scorer = Scorer(self._journal, self._recipe.prunes_until)
        self._pace = Pace(directory.status().seconds)
        self._budget, self._obeyed = directory.budget(), attempt.request.first_command
        self._read = self._obeyed
        self._unmade: list[int] = []
        self._makers: dict[int, Maker] = {}
        self._ready: list[TrialRun] = []
        self.live: list[TrialRun] = []
        self._leaving: list[tuple[Attempt, Slot]] = []
        self._need, self._has_room = Need(), True
        self._paused_since: float | None = None
        self._end: tuple[State, str, str] | None = None
        self._seconds, self._reported_at = 0.0, -math.inf
        self._take_up_earlier_trials()
        gc.freeze()  # collections in a fork would copy every page

    def run(self) -> None:
        while True:
            is_working = bool(self.live or self._makers) and self._paused_since is None
            self._seconds = self._pace.tick(counts=is_working)
            self._obey()
            self._follow_trials()
            self._end_if_due()
            if self._end and not (self.live or self._leaving):
                break
            if not self._end and self._paused_since is None:
                self._fill_workers()
            if time.monotonic() > self._reported_at + _REPORT_SECONDS:
                self._report()
            self._answer_makers()
        self._report()
        self._attempt.conclude(*self._end)

    def _take_up_earlier_trials(self) -> None:
        self._ended = len(
            self._journal.trials(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
        )
        for stored in self._journal.trials(TrialState.RUNNING):
            run = self._directory.trial(stored.number)
            if not (run.path / MANIFEST).exists():
                self._unmade.append(stored.number)
                continue
            trial = TrialRun(stored.number, run, stored.last_step or 0)
            (self.live if trial.attempt else self._ready).append(trial)
            if trial.is_paused_by_sweep and not trial.ending():
                run.commands.add("resume")

    @property
    def _begun(self) -> int:
        return self._ended + sum(map(len, (self._unmade, self._makers, self._ready, self.live)))

    @property
    def _may_begin(self) -> bool:
        return (
            self._begun < (self._budget.trials or math.inf) and not self._journal.study.is_exhausted
        )

    def _obey(self) -> None:
        for command in self._directory.commands.since(self._read):
            self._read, self._reported_at = self._read + 1, -math.inf
            self._obeyed = self._obeyed if self._end else self._read
            is_paused = self._paused_since is not None
            if command.name == "extend":
                self._budget = self._directory.budget()
            elif command.name == "stop":
                self._wind_down(State.STOPPED, "")
                for trial in self.live if command.is_forced else ():
                    trial.directory.commands.stop(force=True)
            elif command.name == "pause" and not (is_paused or self._end):
                self._paused_since = time.monotonic()
                self._tell_all("pause")
            elif command.name == "resume" and is_paused:
                self._paused_since = None
                self._tell_all("resume")

    def _tell_all(self, name: Name) -> None:
        for trial in self.live:
            trial.directory.commands.add(name, sender="sweep")

    def _follow_trials(self) -> None:
        for trial in list(self.live):
            is_pausing = self._paused_since is not None and trial.status.state != State.PAUSED
            ending = trial.ending(at_once=is_pausing)  # first, so that no score comes after it
            self._scorer.follow(trial)
            if ending:
                self.live.remove(trial)
                self._after(trial, ending)
            elif trial.status.state == State.QUEUED and trial.status.cause:
                trial.stop()  # another run took the worker first, so it is placed anew
        if self._leaving:
            before, self._leaving = self._leaving, [e for e in self._leaving if is_occupied(e[0])]
            self._has_room |= bool(self._ready) and len(before) > len(self._leaving)

    def _after(self, trial: TrialRun, ending: Ending) -> None:
        assert trial.attempt
        self._has_room = True
        self._leaving.append((trial.attempt, trial.slot))
        trial.losses += ending.is_lost
        if trial.losses > _MOST_LOSSES:
            ending = Ending(TrialState.FAIL, f"It was lost {trial.losses} times. {ending.cause}")
        if ending.state is None:
            self._ready.insert(0, trial)
        else:
            self._scorer.settle(trial, ending)
            self._ended += 1

    def _end_if_due(self) -> None:
        if self._end:
            return
        is_done = self._begun == self._ended and not self._may_begin
        if self._scorer.is_hopeless or (is_done and self._scorer.has_only_failed):
            count, (number, first) = len(self._scorer.failures), self._scorer.failures[0]
            failed = f"{count} trial{'s' * (count > 1)} failed, and none has a score."
            cause = f"{failed} Trial {number}: {first.cause}"
            self._wind_down(State.FAILED, cause, first.traceback)
        elif is_done:
            is_exhausted = self._journal.study.is_exhausted
            self._wind_down(State.FINISHED, "The sampler has tried everything." * is_exhausted)
        elif self._seconds >= (self._budget.seconds or math.inf):
            self._wind_down(State.FINISHED, "Its time is up. extend(max_time=...) gives it more.")
        elif time.monotonic() > (self._paused_since or math.inf) + _PAUSE_SECONDS:
            self._wind_down(
                State.STOPPED, f"Paused for over {duration(_PAUSE_SECONDS)}, so it was stopped."
            )

    def _wind_down(self, state: State, cause: str, details: str = "") -> None:
        self._end = self._end or (state, cause, details)
        for trial in self.live:
            trial.stop()
        while self._makers:
            number, maker = self._makers.popitem()
            maker.end()
            self._unmade.append(number)

    def _fill_workers(self) -> None:
        has_work = self._ready or self._unmade or self._may_begin
        if not (has_work and (self._has_room or self._placer.is_due)):
            return
        self._has_room = False
        self._placer.look(self._budget.trials and self._budget.trials - self._ended)
        # A GPU's memory is free only once the process has gone.
        taken = [e.slot for e in self.live] + [slot for _, slot in self._leaving if slot.gpu]
        while self._ready and self._start_next(taken):
            pass
        if not self._ready:
            with suppress(ClusterError):  # the next trial may need less
                self._make_more(taken)
                return
            if not self._makers and (self._unmade or self._may_begin):
                self._make_one()

    def _start_next(self, taken: list[Slot]) -> bool:
        trial = self._ready[0]
        if trial.attempt and is_occupied(trial.attempt):
            return False
        try:
            slot = self._placer.find(trial.need, taken)
        except ClusterError as error:
            self._scorer.tell(self._ready.pop(0).number, Ending(TrialState.FAIL, str(error)))
            self._ended, self._has_room = self._ended + 1, True
            return False
        if not (slot and self._placer.start(trial, slot)):
            return False
        self.live.append(self._ready.pop(0))
        taken.append(slot)
        return True

    def _make_more(self, taken: list[Slot]) -> None:
        """Ask for a trial only when there is room for it, since the sampler then knows most."""
        promised = 0
        while self._unmade or self._may_begin:
            if (slot := self._placer.find(self._need, taken)) is None:
                break
            taken, promised = [*taken, slot], promised + 1
            if promised > len(self._makers):
                self._make_one()
        # A GPU would idle while make runs, so one trial is made ahead.
        is_ahead = any(slot.gpu for slot in taken) and self._manifest.parallel != 1
        if is_ahead and not self._makers and (self._unmade or self._may_begin):
            self._make_one()

    def _make_one(self) -> None:
        number = self._unmade.pop(0) if self._unmade else self._journal.ask()
        self._makers[number] = Maker(self._directory, self._recipe, number)

    def _answer_makers(self) -> None:
        numbers = {maker.connection: number for number, maker in self._makers.items()}
        for connection in wait(list(numbers), _POLL_SECONDS):
            number = numbers[connection]  # type: ignore[index]
            if made := self._makers[number].answer(self._journal.trial(number)):
                del self._makers[number]
                self._take(number, made)

    def _take(self, number: int, made: Made) -> None:
        self._has_room = True
        if made.cause:
            state = TrialState.PRUNED if made.is_pruned else TrialState.FAIL
            self._scorer.tell(number, Ending(state, made.cause, made.traceback))
            self._ended += 1
        else:
            self._ready.append(trial := TrialRun(number, self._directory.trial(number)))
            self._need = trial.need
            self._scorer.note_settings(trial)

    def _report(self) -> None:
        active_children()  # this reaps the makers that have ended
        under_way = sum(trial.status.fraction or 0 for trial in self.live)
        fraction, left = self._pace.progress(self._budget, self._ended, under_way)
        state, notes = State.RUNNING, list(self._placer.problems)
        if self._paused_since is not None:
            is_held = all(e.status.state in (State.PAUSED, State.QUEUED) for e in self.live)
            state = State.PAUSED if is_held else state
        elif not (self.live or self._makers or self._end or self._has_room):
            state = State.QUEUED
            notes.insert(0, self._placer.hindrance or "Other runs hold all the workers.")
        is_pausing = self._paused_since is not None and state != State.PAUSED
        self._reported_at = time.monotonic() - is_pausing * (_REPORT_SECONDS - 0.1)
        self._attempt.report(
            Status(
                state,
                fraction=fraction,
                seconds=self._seconds,
                seconds_left=left,
                commands_obeyed=self._obeyed,
                cause=" ".join(notes),
            )
        )
