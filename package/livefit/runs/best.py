"""What "best" means in a run, and which checkpoint it is."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from livefit.records import validated
from livefit.runs.recorded import metric_names as metrics
from livefit.runs.saved import Saved
from livefit.runs.upgrade import upgraded_scores

Mode = Literal["min", "max"]
Basis = Literal[
    "monitor", "ModelCheckpoint", "EarlyStopping", "model", "loss", "torchmetrics", "name"
]
_TOLD = ("monitor", "ModelCheckpoint", "EarlyStopping")


@dataclass(frozen=True)
class Criterion:
    """The metric that ranks a run's checkpoints, and where that choice came from."""

    name: str
    mode: Mode
    basis: Basis
    assumed: bool = False
    """Whether the metric or its direction was read from a name."""

    @property
    def is_told(self) -> bool:
        return self.basis in _TOLD

    def signed(self, value: float) -> float:
        """Turn a value into a score of which the lowest is the best, or a score back."""
        return -value if self.mode == "max" else value

    @classmethod
    def from_names(cls, names: list[str]) -> Self | None:
        """Choose a loss, or else the first metric whose name plainly gives its direction."""
        if losses := metrics.losses(names):
            plain = [name for name in losses if metrics.is_plain_loss(name)]
            is_one_of_several = not plain and len(set(map(metrics.without_loader, losses))) > 1
            return cls((plain or losses)[0], "min", "loss", is_one_of_several)
        for mode in ("max", "min"):
            for name in names:
                if metrics.plain_mode(name) == mode:
                    return cls(name, mode, "name", assumed=True)
        return None


@dataclass(frozen=True)
class Best:
    """The checkpoint that `run.model("best")` gives: its metric, `value` and `step`."""

    name: str
    mode: Mode
    value: float
    step: int
    assumed: bool = False
    """Whether livefit read the metric or its direction from a name, since nobody told it."""
    version: int = field(default=0, repr=False)
    """It tells apart the checkpoints of one step, if the model was changed without training."""

    @property
    def _saved(self) -> Saved:
        return Saved(self.step, self.version)


@dataclass
class Scores:
    """The content of `scores.json`."""

    criterion: Criterion | None
    values: dict[Saved, float]
    """The criterion's metric, for each checkpoint that has one."""
    unranked: list[str]
    """The metrics that validation logs, if none of them can rank the checkpoints."""
    asked: dict[Saved, list[str]]
    """The checkpoints that the user asked for, with their names."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        stored = upgraded_scores(stored)
        scores = {Saved.parse(key): float(e) for key, e in stored.items() if key[:1].isdecimal()}
        asked = {Saved.parse(key): names for key, names in stored["asked"].items()}
        if stored["mode"] is None:
            return cls(None, {}, stored["unranked"], asked)
        criterion = validated(stored, Criterion)
        return cls(criterion, {n: criterion.signed(s) for n, s in scores.items()}, [], asked)

    def to_json(self) -> dict[str, Any]:
        asked = {str(saved): names for saved, names in self.asked.items()}
        rest = {"unranked": self.unranked, "asked": asked}
        if (criterion := self.criterion) is None:
            return {"mode": None, **rest}
        scores = {str(saved): criterion.signed(value) for saved, value in self.values.items()}
        return {**scores, **vars(criterion), **rest}

    def ranked(self) -> list[Best]:
        """Return the checkpoints from best to worst. Of two equals, the earlier comes first."""
        if (by := self.criterion) is None:
            return []
        order = sorted(self.values, key=lambda saved: (by.signed(self.values[saved]), saved))
        return [
            Best(by.name, by.mode, self.values[each], each.step, by.assumed, each.version)
            for each in order
        ]

    def names_by_step(self) -> dict[int, list[str]]:
        names: dict[int, list[str]] = {}
        for saved, own in self.asked.items():
            names.setdefault(saved.step, []).extend(own)
        return names

    def remark(self) -> str:
        """Tell the user what was assumed, or why no checkpoint is the best."""
        if self.criterion and self.criterion.assumed:
            name, end = self.criterion.name, "highest" if self.criterion.mode == "max" else "lowest"
            return (
                f"The best checkpoint is assumed to be the one with the {end} {name}. "
                "To choose for yourself, give the trainer monitor= and mode=."
            )
        if self.criterion or not self.unranked:
            return ""
        return (
            f"No checkpoint counts as the best, so model() gives the last. To name a best, give "
            f"the trainer monitor={self.unranked[0]!r} and mode='max' or 'min'."
        )
