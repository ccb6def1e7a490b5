"""The scores of a run's tests, one record for each checkpoint and each set of data."""

import math
from itertools import count
from pathlib import Path

from livefit.records import Record, read_record
from livefit.runs.checkpoints import Checkpoints
from livefit.runs.saved import Saved


class TestedData(Record):
    digest: str = ""
    """It tells sets of data apart. Up to run format 2, a test did not note its data."""
    name: str = ""
    is_with_edits: bool = False
    """Whether the user's files had been edited since the tested checkpoint."""


class TestResult(Record):
    step: int
    version: int = 0
    is_final: bool = False
    """Whether it is of the weights that a callback left when training ended."""
    data: TestedData = TestedData()
    scores: dict[str, float]
    time: float = 0
    newest: tuple[int, int] | None = None
    """The step and version of the run's newest checkpoint at that time."""

    @property
    def saved(self) -> Saved:
        return Saved(self.step, self.version)


class TestResults:
    def __init__(self, run: Path, checkpoints: Checkpoints) -> None:
        self._run, self._checkpoints = run, checkpoints

    def files(self) -> list[Path]:
        return [*self._run.glob("test.json"), *self._run.glob("tests/step-*.json")]

    def all(self) -> list[TestResult]:
        """Return them from the oldest to the newest."""
        results = filter(None, (read_record(file, TestResult) for file in self.files()))
        return sorted(results, key=lambda each: each.time)

    def current(self) -> list[TestResult]:
        """Once the run has trained on, a test is shown only while its checkpoint is the best."""
        return [
            each
            for each in self.all()
            if each.newest is None
            or not self._checkpoints.after(Saved(*each.newest))
            or self.is_of_best(each)
        ]

    def is_of_best(self, result: TestResult) -> bool:
        """Whether it is of the model that the run gives by default."""
        if best := self._checkpoints.best():
            return best._saved == result.saved and not result.is_final
        is_last = not self._checkpoints.after(result.saved)
        return is_last and result.is_final == bool(self._checkpoints.final())

    def add(self, result: TestResult) -> None:
        """Data that looks the same, but scores otherwise, is other data. No score is replaced."""
        (self._run / "tests").mkdir(exist_ok=True)
        first, weights = result.data, f"step-{result.saved}{'_final' * result.is_final}"
        for number in count(2):
            file = self._run / "tests" / f"{weights}-{result.data.digest}.json"
            earlier = read_record(file, TestResult)
            if earlier is None or _agree(earlier.scores, result.scores):
                result.write(file, sync=True)
                return
            data = first.changed(digest=f"{first.digest}-{number}", name=f"{first.name} ({number})")
            result = result.changed(data=data)

    def forget_after(self, saved: Saved) -> None:
        """The later steps are about to be taken again, which gives other weights."""
        for file in self.files():
            if (result := read_record(file, TestResult)) and result.saved > saved:
                file.unlink()


def _agree(one: dict[str, float], other: dict[str, float]) -> bool:
    """Other batches or ranks round in another way."""
    pairs = ((one[name], other[name]) for name in one.keys() & other.keys())
    return all(
        math.isclose(a, b, rel_tol=1e-5) or (math.isnan(a) and math.isnan(b)) for a, b in pairs
    )
