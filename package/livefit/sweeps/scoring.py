"""Telling the study what the trials score, and asking it which of them to stop."""

import math

from optuna.trial import TrialState

from livefit.plots.numbers import score
from livefit.runs.best import Criterion
from livefit.sweeps.journal import Journal
from livefit.sweeps.trial_run import Ending, TrialRun

_FIRST_FEW = 5  # fewer would too often be a few unlucky learning rates
_NO_SCORE = (
    "It finished without a score. Give it validation data, log a metric in validation_step, and "
    "name that with the trainer's monitor= and mode=."
)


class Scorer:
    def __init__(self, journal: Journal, prunes_until: float) -> None:
        self._journal, self._prunes_until = journal, prunes_until
        self._has_scored = any(
            each.state == TrialState.COMPLETE
            or any(map(math.isfinite, each.intermediate_values.values()))
            for each in journal.study.get_trials(deepcopy=False)
        )
        self.failures: list[tuple[int, Ending]] = []

    @property
    def is_hopeless(self) -> bool:
        return not self._has_scored and len(self.failures) >= _FIRST_FEW

    @property
    def has_only_failed(self) -> bool:
        return not self._has_scored and bool(self.failures)

    def note_settings(self, trial: TrialRun) -> None:
        """A trainer that names its metric gives the study its direction before any training."""
        if not self._journal.criterion and trial.settings.monitor and trial.settings.mode:
            self._journal.adopt(Criterion(trial.settings.monitor, trial.settings.mode, "monitor"))

    def follow(self, trial: TrialRun) -> None:
        """Report each new validation as the next step, counted from 1."""
        values = trial.validations.read()
        if len(values) <= trial.reported:
            return
        if other := self._other_metric(trial):
            trial.stop(other, "scorer")
            return
        held = self._journal.trial(trial.number)
        for step, value in enumerate(values[trial.reported :], trial.reported + 1):
            held.report(value, step)
            trial.reported, self._has_scored = step, self._has_scored or math.isfinite(value)
            is_poor = not trial.is_stopping and held.should_prune()
            if is_poor and trial.fraction <= self._prunes_until:
                assert self._journal.criterion
                trial.stop(
                    f"Pruned after validation {step}, with {self._journal.criterion.name} "
                    f"{score(value)}. resume() trains it further.",
                    "pruner",
                )

    def settle(self, trial: TrialRun, ending: Ending) -> None:
        best = trial.directory.checkpoints.ranking()[:1]
        if ending.state != TrialState.FAIL and (other := self._other_metric(trial)):
            ending = Ending(TrialState.FAIL, other)
        elif ending.state == TrialState.COMPLETE and not best:
            ending = Ending(TrialState.FAIL, self._why_unscored(trial))
        self.tell(trial.number, ending, best[0].value if best else None)

    def tell(self, number: int, ending: Ending, value: float | None = None) -> None:
        assert ending.state is not None
        value = value if ending.state == TrialState.COMPLETE else None
        self._journal.tell(number, ending.state, value, ending.cause, ending.traceback)
        self._has_scored |= value is not None
        if ending.state == TrialState.FAIL:
            self.failures.append((number, ending))

    def _why_unscored(self, trial: TrialRun) -> str:
        values, criterion = trial.validations.read(), self._journal.criterion
        if not values or any(map(math.isfinite, values)):
            return _NO_SCORE
        return (
            f"Its {criterion.name if criterion else 'score'} was NaN or infinite at every "
            "validation. Its training may have diverged, or its validation data may hold NaN."
        )

    def _other_metric(self, trial: TrialRun) -> str:
        """Return why this trial's scores cannot be compared with the others', or ""."""
        if (own := trial.directory.checkpoints.scores().criterion) is None:
            return ""
        if (ours := self._journal.criterion) is None:
            self._journal.adopt(own)
        elif (own.name, own.mode) != (ours.name, ours.mode):
            return (
                f"It is scored by the {own.mode} of {own.name}, and the other trials by the "
                f"{ours.mode} of {ours.name}. Give every trainer the same monitor= and mode=."
            )
        return ""
