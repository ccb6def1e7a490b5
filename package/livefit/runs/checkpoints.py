"""Which checkpoints a run has, which of them are whole, and which is the best."""

import json
import re
import threading
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from livefit.errors import FormatError
from livefit.files import read_json, write_json
from livefit.runs.best import Best, Scores
from livefit.runs.saved import Saved, thinned

LIMIT = 6
"""How many checkpoints are kept by default, besides those that the user asked for."""
BEST_AND_LAST = 2
UNSYNCED = "unsynced.json"
_NAME = re.compile(r"step-(\d{9,}(?:_v\d+)?)\.ckpt")
_changing = threading.Lock()
_CHECKED_AT_A_GLANCE_BYTES = 2**23
_checked: dict[Path, tuple[tuple[int, int], bool]] = {}


class Checkpoints:
    """A run's checkpoint files. Once the run has started, rank 0 is their only writer.

    For a large file, methods check only that it is a complete zip archive. With `thorough`, they
    verify every byte.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, saved: Saved) -> Path:
        return self.path / f"step-{saved.step:09d}{saved.mark}.ckpt"

    def all(self) -> list[Saved]:
        """Return them from the oldest to the newest."""
        names = (_NAME.fullmatch(file.name) for file in self.path.glob("step-*.ckpt"))
        return sorted(Saved.parse(name[1]) for name in names if name)

    def whole(self) -> list[Saved]:
        return [each for each in self.all() if is_whole(self.file(each))]

    def steps(self) -> list[int]:
        return sorted({each.step for each in self.all()})

    def whole_steps(self) -> list[int]:
        return sorted({each.step for each in self.whole()})

    def newest(self, *, thorough: bool = False) -> Saved | None:
        whole = (e for e in reversed(self.all()) if is_whole(self.file(e), thorough=thorough))
        return next(whole, None)

    def last(self) -> int | None:
        """Return the step of the newest whole one."""
        return newest.step if (newest := self.newest()) else None

    def best(self) -> Best | None:
        return next((each for each in self.ranking() if is_whole(self.file(each._saved))), None)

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
            scores.values[Saved(unsynced["step"], unsynced.get("version", 0))] = unsynced["value"]
        return scores

    def _stored_scores(self) -> Scores:
        file = self.path / "scores.json"
        try:
            # A power cut may have left it empty.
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
            there = set(self.all())
            scores.values = {each: value for each, value in scores.values.items() if each in there}
            scores.asked = {each: names for each, names in scores.asked.items() if each in there}
            write_json(self.path / "scores.json", scores.to_json(), sync=True)
            (self.path / UNSYNCED).unlink(missing_ok=True)

    def note_value(self, saved: Saved, value: float) -> None:
        """Store a score without waiting for the disk.

        It has a file of its own, so that a power cut cannot take the other scores with it.
        """
        write_json(self.path / UNSYNCED, saved._asdict() | {"value": value})

    def register(self, saved: Saved, limit: int | None = None) -> None:
        """Store the score of a checkpoint that is now on the disk, and delete unneeded ones."""
        with self.changing_scores() as scores:
            pass
        kept = [saved, *(each._saved for each in scores.ranked()[:1])]
        if limit != BEST_AND_LAST:  # which may be one file
            newest = {each.step: each for each in self.all() if each not in scores.asked}
            steps = thinned(list(newest), limit or LIMIT, keep=[each.step for each in kept])
            kept += [newest[step] for step in steps if step not in {each.step for each in kept}]
        self.remove_all_but(kept)
        for file in set(self.path.glob("step-*_final.ckpt")) - {self.final_file(saved.step)}:
            file.unlink()

    def remove_all_but(self, kept: Collection[Saved]) -> None:
        """Those that the user asked for stay too."""
        kept = {*kept, *self.scores().asked}
        for saved in set(self.all()) - kept:
            self.file(saved).unlink(missing_ok=True)
            if saved.step not in {each.step for each in kept}:
                self.final_file(saved.step).unlink(missing_ok=True)

    def keep(self, saved: Saved, name: str | None) -> None:
        """Protect this checkpoint from deletion. A name that was used before moves to it."""
        with self.changing_scores() as scores:
            scores.asked = {n: [e for e in each if e != name] for n, each in scores.asked.items()}
            scores.asked.setdefault(saved, []).extend([name] if name else [])

    def after(self, saved: Saved | None) -> list[Saved]:
        """None stands for the beginning."""
        return [each for each in self.all() if saved is None or each > saved]

    def forget_after(self, saved: Saved | None) -> None:
        """Remove the later ones, and the drafts that a killed writer left."""
        for file in [*self.path.glob(".*.draft"), *map(self.file, self.after(saved))]:
            file.unlink(missing_ok=True)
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
