"""Reading a sweep's trials from its study and its runs at little cost, and its pace from them."""

import math
import threading
import time
from collections import deque
from contextlib import suppress

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from livefit.errors import LivefitError
from livefit.runs.best import Criterion
from livefit.runs.directory import MANIFEST, RunDirectory
from livefit.runs.recorded.validations import Validations
from livefit.runs.state import State, Status
from livefit.runs.status import read_status
from livefit.runs.sweep_directory import Budget, SweepDirectory
from livefit.sweeps.journal import CAUSE, criterion_of, read_study
from livefit.watching.trials import ENDED, Standing, Trial

_STATES = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
_PENDING = {"pause": "pausing", "resume": "resuming", "stop": "stopping"}
_RECENT_TRIALS = 20  # a pruner lets the first trials run longer than the later ones


class Ledger:
    def __init__(self, directory: SweepDirectory) -> None:
        self._directory, self._manifest = directory, directory.manifest
        self._lock = threading.Lock()
        self._file = directory.journal
        self._study: optuna.Study | None = None
        self._runs: dict[int, RunDirectory] = {}
        self._known: dict[int, tuple[object, Trial]] = {}

    def open_study(self) -> optuna.Study | None:
        file = self._directory.journal
        if self._study is None or file != self._file:
            self._file, self._study = file, read_study(self._directory)
        return self._study

    def read(self) -> Standing:
        with self._lock:
            status = self._directory.status()  # read first, so that an ended sweep is complete
            study = self.open_study()
            criterion = criterion_of(study) if study else None
            stored = study.get_trials(deepcopy=False) if study else []
            stored = [each for each in stored if each.state != TrialState.WAITING]
            trials = [self._trial(each, criterion, status) for each in stored]
        distributions: dict[str, BaseDistribution] = {}
        for each in stored:
            distributions |= each.distributions
        is_grid, budget = self._manifest.grid is not None, self._directory.budget()
        return Standing(
            status, self._doing(status), budget, is_grid, criterion, trials, distributions
        )

    def _doing(self, status: Status) -> str:
        if status.state.has_ended:
            return str(status.state)
        commands = self._directory.commands.since(
            self._directory.attempts()[-1].request.first_command
        )
        asked = [each.name for each in commands if each.name in _PENDING]
        last = "stop" if "stop" in asked else next(reversed(asked), None)
        is_pending = last == "stop" or (
            last and (last == "pause") != (status.state == State.PAUSED)
        )
        return _PENDING[last] if last and is_pending else str(status.state)

    def _trial(self, stored: FrozenTrial, criterion: Criterion | None, sweep: Status) -> Trial:
        if stored.number not in self._runs:
            self._runs[stored.number] = self._directory.trial(stored.number)
        run, stamp = self._runs[stored.number], None
        with suppress(OSError):  # these change with any resume, rewind or prune
            stamp = [
                each.stat().st_mtime_ns for each in (run.path / "attempts", run.checkpoints.path)
            ]
        known = self._known.get(stored.number)
        if known and known[0] == (stamp, criterion):
            return known[1]
        trial = _from_study(stored, criterion, sweep)
        if (run.path / MANIFEST).exists():
            try:
                trial = _from_run(trial, run, criterion)
            except (LivefitError, OSError) as error:  # one run must not hide the others
                trial = trial._replace(cause=str(error))
        elif trial.is_settled and trial.curve:
            trial = trial._replace(state="deleted")
        if stored.state.is_finished() and trial.state in ENDED:
            self._known[stored.number] = (stamp, criterion), trial
        return trial


def _from_study(stored: FrozenTrial, criterion: Criterion | None, sweep: Status) -> Trial:
    curve = [value for _, value in sorted(stored.intermediate_values.items())]
    finite = [stored.value] if stored.state == TrialState.COMPLETE else filter(math.isfinite, curve)
    value = min(finite, key=criterion.signed, default=None) if criterion else None  # type: ignore[arg-type]
    state = _STATES.get(stored.state, "stopped" if sweep.state.has_ended else "making")
    cause = stored.user_attrs.get(CAUSE, "")
    is_over = stored.state.is_finished()
    return Trial(stored.number, state, stored.params, value, curve, None, cause, None, is_over)


def _from_run(told: Trial, run: RunDirectory, criterion: Criterion | None) -> Trial:
    if not run.attempts():
        return told._replace(state="queued" if told.state == "making" else told.state)
    status, ranking = read_status(run), run.checkpoints.ranking()
    best = ranking[0] if ranking else None
    is_alike = best and criterion and (best.name, best.mode) == (criterion.name, criterion.mode)
    value = best.value if best and is_alike else None
    state, cause = str(status.state), status.cause
    is_lost = status.state == State.LOST
    has_failed = told.state == "failed" and status.state.has_ended and (value is None or is_lost)
    if status.reason == "pruned":
        state = "pruned"
    elif has_failed or (told.state == "pruned" and is_lost):
        state, cause = told.state, told.cause
    if is_altered := run.is_altered_trial():
        cause = f"Its settings were changed after the sweep had made it. {cause}".strip()
    told = told._replace(score=value, curve=Validations(run.validations).read(), folder=run.path)
    return told._replace(state=state, cause=cause, seconds=status.seconds, is_altered=is_altered)


class Pace:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._read_at = seconds, time.monotonic()
        self._marks: deque[tuple[float, float]] = deque(maxlen=_RECENT_TRIALS)
        self._ended = 0

    def tick(self, *, counts: bool) -> float:
        """Return the sweep's seconds so far, without those in which it was paused or queued."""
        now = time.monotonic()
        self._seconds, self._read_at = self._seconds + counts * (now - self._read_at), now
        return self._seconds

    def progress(self, budget: Budget, ended: int, under_way: float) -> tuple[float, float | None]:
        """Return the fraction that is done and the seconds left, by whichever budget ends first."""
        done, fraction, left = ended + under_way, 0.0, []
        if not self._marks or ended > self._ended:
            self._marks.append((self._seconds, done))
        self._ended = ended
        if budget.trials:
            fraction, (since, before) = done / budget.trials, self._marks[0]
            if done > before + 0.1:
                left.append((budget.trials - done) * (self._seconds - since) / (done - before))
        if budget.seconds:
            fraction = max(fraction, self._seconds / budget.seconds)
            left.append(budget.seconds - self._seconds)
        return min(fraction, 1), max(0, min(left)) if left else None
