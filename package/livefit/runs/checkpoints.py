"""Which checkpoints a run has, which of them are whole, and which is the best."""

import json
import threading
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from livefit.errors import FormatError
from livefit.files import read_json, write_json
from livefit.runs.best import Best, Scores
from livefit.runs.step_files import StepFiles

LIMIT = 6
"""How many checkpoints are kept by default, besides those that the user asked for."""
BEST_AND_LAST = 2
UNSYNCED = "unsynced.json"
_changing = threading.Lock()
_CHECKED_AT_A_GLANCE_BYTES = 2**23
_checked: dict[Path, tuple[tuple[int, int], bool]] = {}


class Checkpoints(StepFiles):
    """A run's checkpoint files. Once the run has started, rank 0 is their only writer.

    For a large file, methods check only that it is a complete zip archive. With `thorough`, they
    verify every byte.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, ".ckpt")

    def whole_steps(self) -> list[int]:
        return [step for step in self.steps() if is_whole(self.file(step))]

    def last(self, *, thorough: bool = False) -> int | None:
        whole = (n for n in reversed(self.steps()) if is_whole(self.file(n), thorough=thorough))
        return next(whole, None)

    def best(self) -> Best | None:
        return next((each for each in self.ranking() if is_whole(self.file(each.step))), None)

    def ranking(self) -> list[Best]:
        """Return the checkpoints from best to worst.

        It is empty if a callback left final weights and the user named no metric.
        """
        scores = self.scores()
        is_told = scores.criterion is not None and scores.criterion.is_told
        return scores.ranked() if is_told or not self.final() else []

    def final_file(self, step: int) -> Path:
        """Return the file for weights that a callback left at the end. A resume uses `file`."""
        return self.path / f"step-{step:09d}_final.ckpt"

    def final(self) -> Path | None:
        files = (self.final_file(step) for step in self.steps()[-1:])
        return next(filter(is_whole, files), None)

    def remark(self) -> str:
        if not self.final():
            return self.scores().remark()
        which = 'model("last")' if self.best() else "model()"
        return f"Training ended with averaged or altered weights, and {which} gives those."

    def scores(self) -> Scores:
        unsynced = read_json(self.path / UNSYNCED)  # read first, as it may soon be deleted
        scores = self._stored_scores()
        if isinstance(unsynced, dict):
            scores.values[unsynced["step"]] = unsynced["value"]
        return scores

    def _stored_scores(self) -> Scores:
        file = self.path / "scores.json"
        try:
            # A power cut could leave one of format 1 empty.
            return Scores.from_json(json.loads(file.read_bytes() or "{}"))
        except FileNotFoundError:
            return Scores.from_json({})
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise FormatError(
                f"{file} is damaged. Restore it from a copy, or delete it, which loses which "
                "checkpoint is the best."
            ) from error

    @contextmanager
    def changing_scores(self) -> Iterator[Scores]:
        with _changing:
            yield (scores := self.scores())
            steps = set(self.steps())
            scores.values = {step: value for step, value in scores.values.items() if step in steps}
            scores.asked = {step: names for step, names in scores.asked.items() if step in steps}
            write_json(self.path / "scores.json", scores.to_json(), sync=True)
            (self.path / UNSYNCED).unlink(missing_ok=True)

    def note_value(self, step: int, value: float) -> None:
        """Store a score without waiting for the disk.

        It has a file of its own, so that a power cut cannot take the other scores with it.
        """
        write_json(self.path / UNSYNCED, {"step": step, "value": value})

    def register(self, step: int, limit: int | None = None) -> None:
        """Store the score of a checkpoint that is now on the disk, and delete unneeded ones."""
        with self.changing_scores() as scores:
            pass
        best = [each.step for each in scores.ranked()[:1]]
        if limit == BEST_AND_LAST:  # which may be one file
            self.remove_all_but([*best, step])
        else:
            self.thin(limit or LIMIT, keep=best, ignore=scores.asked)
        for file in set(self.path.glob("step-*_final.ckpt")) - {self.final_file(step)}:
            file.unlink()

    def remove_all_but(self, kept: Collection[int]) -> None:
        """Those that the user asked for stay too."""
        for step in set(self.steps()) - {*kept, *self.scores().asked}:
            self.file(step).unlink(missing_ok=True)
            self.final_file(step).unlink(missing_ok=True)

    def keep(self, step: int, name: str | None) -> None:
        """Protect this checkpoint from deletion. A name that was used before moves to it."""
        with self.changing_scores() as scores:
            scores.asked = {n: [e for e in each if e != name] for n, each in scores.asked.items()}
            scores.asked.setdefault(step, []).extend([name] if name else [])

    def forget_after(self, step: int) -> None:
        super().forget_after(step)
        with self.changing_scores():
            pass  # which drops the entries of the files that are gone


def is_whole(file: Path, *, thorough: bool = False) -> bool:
    """A checkpoint is a zip file: its directory comes last, and holds a checksum for each part."""
    try:
        stat = file.stat()
        stamp = stat.st_size, stat.st_mtime_ns
        if not thorough and file in _checked and _checked[file][0] == stamp:
            return _checked[file][1]
        if not thorough and stat.st_size > _CHECKED_AT_A_GLANCE_BYTES:
            return zipfile.is_zipfile(file)
        _checked[file] = stamp, (whole := _sums_match(file))
    except FileNotFoundError:
        return False
    return whole


def _sums_match(file: Path) -> bool:
    with file.open("rb") as content:
        try:
            with zipfile.ZipFile(content) as archive:
                return archive.testzip() is None
        except Exception:  # damaged headers raise errors of many kinds
            return False
