"""A sweep's Optuna study, in its journal file.

A study's direction cannot change, yet only the first trial tells it. So the first trials are asked
of a provisional study, which is copied into the real one before any score is told.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from livefit.errors import FormatError, LivefitError
from livefit.files import appearing_whole
from livefit.runs.best import Criterion
from livefit.runs.directory import RunDirectory
from livefit.runs.state import State
from livefit.runs.sweep_directory import SweepDirectory

CAUSE, TRACEBACK = "cause", "traceback"
"""The user attributes of a trial that did not finish."""
_MONITOR, _ASSUMED = "monitor", "monitor is assumed"
_TAIL_BYTES = 2**20
_RESTORE = "Restore it from a copy. The trials beside it are whole runs, which list_runs() lists."


def open_storage(file: Path) -> JournalStorage:
    """Optuna's own lock would outlive a killed driver by 30 s. This one ends with its process."""
    lock: Any = FileLock(file.with_name(".study.lock"))
    try:
        return JournalStorage(JournalFileBackend(str(file), lock_obj=lock))
    except (ValueError, KeyError, TypeError) as error:
        raise FormatError(f"{file} is damaged ({error}). {_RESTORE}") from error


def read_study(directory: SweepDirectory) -> optuna.Study | None:
    """Return None before there is one. Refuse one that has lost what the trials' runs tell.

    Optuna takes a journal that was cut short for a younger study, which has another winner.
    """
    # These are read first, because a live sweep writes to its journal before it changes them.
    is_at_rest = directory.status().state in (State.FINISHED, State.STOPPED)
    numbers, file, name = directory.trials_with_runs(), directory.journal, directory.manifest.name
    try:
        storage = open_storage(file) if file.exists() else None
        study = optuna.load_study(study_name=name, storage=storage) if storage else None
    except KeyError as error:
        raise FormatError(f"{file} holds no study called {name}. {_RESTORE}") from error
    trials = study.get_trials(deepcopy=False) if study else []
    for number in numbers:
        if number >= len(trials) or _lags(trials[number], directory.trial(number), is_at_rest):
            raise FormatError(
                f"{directory.study} is cut short or missing: it lacks some or all of trial "
                f"{number}. {_RESTORE}"
            )
    return study


def _lags(stored: FrozenTrial, run: RunDirectory, is_at_rest: bool) -> bool:
    """Whether it lacks a parameter of its run, or an end that a driver has seen."""
    if stored.state.is_finished():
        return False
    with suppress(LivefitError):  # a damaged run tells nothing, and its row says so
        if (origin := run.manifest.trial) and origin.parameters.keys() - stored.params.keys():
            return True
        outcomes = [each.outcome for each in run.attempts()[-1:] if each.request.sweep]
        return is_at_rest and any(each and each.state == State.FINISHED for each in outcomes)
    return False


def criterion_of(study: optuna.Study) -> Criterion | None:
    if (name := (attributes := study.user_attrs).get(_MONITOR)) is None:
        return None
    rises = study.direction == optuna.study.StudyDirection.MAXIMIZE
    return Criterion(name, "max" if rises else "min", "monitor", attributes[_ASSUMED])


class _Study(optuna.Study):
    is_exhausted = False

    def stop(self) -> None:
        """A sampler calls this once it has tried everything."""
        self.is_exhausted = True


class Journal:
    """The driver's hold on the study. Trials go by their number."""

    def __init__(self, directory: SweepDirectory, sampler: Any, pruner: Any) -> None:
        self._directory, self._name = directory, directory.manifest.name
        self._sampler, self._pruner = sampler, pruner
        file = directory.journal
        if file.exists():
            _drop_torn_line(file)
        if read_study(directory) is None:  # with a cut one, new trials would replace earlier runs
            self._create(file, None, [])
        self._open(file)
        if self.study.get_trials(deepcopy=False):
            sampler.reseed_rng()  # or a seeded one would draw its first values again

    def adopt(self, criterion: Criterion) -> None:
        self._create(self._directory.study, criterion, self.study.trials)
        self._open(self._directory.study)

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states)

    def ask(self) -> int:
        trial = self.study.ask()
        self._held[trial.number] = trial
        return trial.number

    def trial(self, number: int) -> optuna.Trial:
        """Values that the trial chose before an interruption are chosen again."""
        if number not in self._held:
            study = self._storage.get_study_id_from_name(self._name)
            found = self._storage.get_trial_id_from_study_id_trial_number(study, number)
            self._held[number] = optuna.Trial(self.study, found)
        return self._held[number]

    def tell(
        self, number: int, state: TrialState, value: float | None, cause: str, traceback: str
    ) -> None:
        for name, text in ((CAUSE, cause), (TRACEBACK, traceback[-5000:])):
            if text:
                self.trial(number).set_user_attr(name, text)
        self.study.tell(number, value, state)
        self._held.pop(number, None)

    def _create(self, file: Path, criterion: Criterion | None, trials: list[FrozenTrial]) -> None:
        direction: Any = "maximize" if criterion and criterion.mode == "max" else "minimize"
        with appearing_whole(file) as draft:
            storage = open_storage(draft)
            study = optuna.create_study(storage=storage, study_name=self._name, direction=direction)
            study.add_trials(trials)
            if criterion:
                study.set_user_attr(_MONITOR, criterion.name)
                study.set_user_attr(_ASSUMED, criterion.assumed)

    def _open(self, file: Path) -> None:
        self._storage = open_storage(file)
        self.study = _Study(self._name, self._storage, self._sampler, self._pruner)
        self.criterion = criterion_of(self.study)
        self._held: dict[int, optuna.Trial] = {}


def _drop_torn_line(file: Path) -> None:
    """Optuna ignores half a line only while it is the last."""
    with FileLock(file.with_name(".study.lock")), file.open("r+b") as journal:
        start = journal.seek(max(0, journal.seek(0, os.SEEK_END) - _TAIL_BYTES))
        journal.truncate(start + journal.read().rfind(b"\n") + 1)
