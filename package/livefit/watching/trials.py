"""What a view needs to know of a sweep. `Sweep` imports the views, so they cannot import it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from livefit.plots.numbers import score, short
from livefit.runs.best import Criterion
from livefit.runs.state import Status
from livefit.runs.sweep_directory import Budget
from livefit.watching.handle import RunHandle
from livefit.watching.wording import duration

ENDED = ("finished", "pruned", "stopped", "failed", "deleted")


class Trial(NamedTuple):
    number: int
    state: str
    """A run's state, or "making", "pruned" or "deleted"."""
    parameters: dict[str, Any]
    score: float | None
    """The best value of the monitored metric so far."""
    curve: list[float]
    """Its value at each validation."""
    seconds: float | None
    cause: str
    folder: Path | None
    """Its run, if it has one."""
    is_settled: bool = False
    """Whether the sweep is done with it. An interrupted trial is not."""
    is_altered: bool = False


class Standing(NamedTuple):
    """A sweep at one moment."""

    status: Status
    doing: str
    """The state, or a word such as "pausing" while a command is pending."""
    budget: Budget
    is_grid: bool
    criterion: Criterion | None
    trials: list[Trial]
    distributions: dict[str, Any]
    """Optuna's distribution of each parameter, in the order in which they were first chosen."""

    @property
    def ranked(self) -> list[Trial]:
        """The trials whose scored weights can be had, however they ended, from best to worst."""
        by = self.criterion
        scored = [each for each in self.trials if each.score is not None and each.folder]
        return sorted(scored, key=lambda each: by.signed(each.score or 0)) if by else []

    @property
    def best(self) -> Trial | None:
        return next(iter(self.ranked), None)

    @property
    def progress(self) -> str:
        """Such as "12 of 30 trials"."""
        ended, planned = sum(each.is_settled for each in self.trials), self.budget.trials
        return f"{ended:,}" + (f" of {planned:,}" if planned else "") + " trials"

    @property
    def counts(self) -> str:
        states = Counter(trial.state for trial in self.trials)
        return ", ".join(f"{count:,} {state}" for state, count in states.most_common())

    @property
    def time(self) -> str:
        status = self.status
        if status.seconds_left is None:
            return f"ran for {duration(status.seconds)}"
        return f"{duration(status.seconds_left)} left"

    @property
    def best_text(self) -> str:
        best = self.best
        if not (best and self.criterion and best.score is not None):
            return ""
        return f"best {self.criterion.name} {score(best.score)} in trial {best.number}"

    @property
    def remark(self) -> str:
        if not (self.criterion and self.criterion.assumed):
            return ""
        end = "highest" if self.criterion.mode == "max" else "lowest"
        return (
            f"The best trial is assumed to be the one with the {end} {self.criterion.name}. To "
            "choose for yourself, give the trainer monitor= and mode=."
        )


class SweepHandle(Protocol):
    path: Path
    name: str

    @property
    def status(self) -> Status: ...
    def _standing(self) -> Standing: ...
    def _siblings(self) -> Sequence["SweepHandle"]: ...
    def _importances(self, standing: Standing) -> dict[str, float]: ...
    def _run_of(self, trial: Trial) -> RunHandle: ...
    def pause(self, *, timeout: float = ...) -> None: ...
    def stop(self, force: bool = False, *, timeout: float = ...) -> None: ...
    def resume(self) -> Any: ...
    def extend(self, trials: int = 0, max_time: Any = None) -> Any: ...


def value_text(value: Any) -> str:
    return short(value) if isinstance(value, float) else str(value)


def parameters_text(parameters: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value_text(value)}" for name, value in parameters.items())
