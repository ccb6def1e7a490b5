"""The scores of single samples, kept for each checkpoint and set of data that was scored."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livefit.files import appearing_whole
from livefit.records import Record, read_record
from livefit.runs.directory import RunDirectory
from livefit.runs.recorded.previews import Preview
from livefit.runs.rewinds import read_rewinds

FOLDER, _KEPT = "samples", 10
Arrays = Mapping[str, NDArray[Any]]


class Scoring(Record):
    data: str
    """A digest. Scorings that share it are of the same samples, and can be compared."""
    count: int
    modes: dict[str, Literal["min", "max"] | None]
    """The scores in the order to show them, each with the way that is better, if that is plain."""
    classes: list[str]
    weights: str = ""
    """The checkpoint, in words."""
    step: int = 0
    rewinds: int = 0
    """How often the run had been rewound before."""
    time: float = 0


class Scored(NamedTuple):
    about: Scoring
    file: Path
    """It holds "table/<column>", and "<sample>/<part>" for each sample that has a preview."""

    def table(self) -> Arrays:
        with np.load(self.file) as content:
            return {name[6:]: content[name] for name in content if name.startswith("table/")}

    def previews(self, samples: Iterable[int]) -> dict[int, Preview]:
        """Only the worst samples of a large set have one, and none once the file is deleted."""
        found: dict[int, Preview] = {}
        wanted = {str(each) for each in samples}
        names = {"names": np.array(self.about.classes)} if self.about.classes else {}
        with suppress(FileNotFoundError), np.load(self.file) as content:
            for sample, _, part in (name.partition("/") for name in content):
                if sample in wanted:
                    found.setdefault(int(sample), dict(names))[part] = content[f"{sample}/{part}"]
        return found


def keep_scoring(run: Path, name: str, about: Scoring, arrays: Arrays) -> Scored:
    (run / FOLDER).mkdir(exist_ok=True)
    file = run / FOLDER / f"{name}.npz"
    with appearing_whole(file) as draft, draft.open("wb") as content:
        np.savez_compressed(content, **arrays)  # type: ignore[arg-type]
    about.write(file.with_suffix(".json"))
    for old in _stored(run)[_KEPT:]:
        old.file.with_suffix(".json").unlink(missing_ok=True)
        old.file.unlink(missing_ok=True)
    return Scored(about, file)


def scorings(run: Path) -> list[Scored]:
    """Return the newest first, and none of steps that a rewind has abandoned since."""
    targets = [each.to for each in read_rewinds(RunDirectory(run))]
    return [e for e in _stored(run) if all(to >= e.about.step for to in targets[e.about.rewinds :])]


def _stored(run: Path) -> list[Scored]:
    records = ((read_record(file, Scoring), file) for file in run.glob(f"{FOLDER}/step-*.json"))
    found = (Scored(about, file.with_suffix(".npz")) for about, file in records if about)
    return sorted(found, key=lambda each: -each.about.time)
