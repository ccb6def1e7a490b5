"""Which checkpoints a run has, and which of them is the best."""

import zipfile
from pathlib import Path

from livefit.files import read_json, write_json
from livefit.runs.step_files import StepFiles

LIMIT = 6


class Checkpoints(StepFiles):
    def __init__(self, path: Path) -> None:
        super().__init__(path, ".ckpt")

    def whole_steps(self) -> list[int]:
        # A checkpoint is a zip file, whose directory comes last: a cut one has none.
        return [step for step in self.steps() if zipfile.is_zipfile(self.file(step))]

    def last(self) -> int | None:
        return max(self.whole_steps(), default=None)

    def best(self) -> int | None:
        """The one with the best validation score; the last one if none was validated."""
        scores = self.scores()
        scored = [step for step in self.whole_steps() if step in scores]
        return min(scored, key=scores.__getitem__) if scored else self.last()

    def scores(self) -> dict[int, float]:
        stored = read_json(self.path / "scores.json") or {}
        return {step: stored[str(step)] for step in self.steps() if str(step) in stored}

    def score_name(self) -> str | None:
        """The metric behind the scores, if the run has recorded it."""
        return (read_json(self.path / "scores.json") or {}).get("name")

    def register(self, step: int, score: float | None, name: str | None = None) -> None:
        """Note a checkpoint that has just been written, and drop those no longer needed."""
        scores = self.scores()
        if score is not None:
            scores[step] = score
        write_json(self.path / "scores.json", {**scores, "name": name or self.score_name()})
        self.thin(LIMIT, keep=sorted(scores, key=scores.__getitem__)[:1])
