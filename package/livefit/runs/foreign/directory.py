"""Finding the folders of other tools' logs, and showing one as a run's."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from livefit.errors import FormatError
from livefit.runs.directory import MANIFEST, SWEEP_MANIFEST, RunDirectory
from livefit.runs.foreign.history import ForeignHistory
from livefit.runs.manifest import Manifest, ModelSummary
from livefit.runs.settings import Settings

_CSV, _EVENTS = "metrics.csv", ".tfevents."
_DEPTH = 5


class ForeignDirectory(RunDirectory):
    def __init__(self, path: Path) -> None:
        # The parts of a run lie where nothing is, so that none reads the other tool's files.
        super().__init__(path / ".no-livefit-run")
        self.path = path
        self._has_events = any(_EVENTS in name for name in os.listdir(path))  # noqa: PTH208
        if self._has_events and not find_spec("tensorboard"):
            self._has_events = False
            if not (path / _CSV).exists():
                raise FormatError(f"{path} holds TensorBoard's logs: pip install tensorboard")

    @cached_property
    def manifest(self) -> Manifest:
        named = (re.search(r"tfevents\.(\d{9,10})\.", each.name) for each in self._files())
        times = [float(each[1]) for each in named if each]
        unknown: dict[str, Any] = dict.fromkeys(vars(Settings()))
        return Manifest.model_construct(
            name=self.path.name,
            front="TensorBoard" if self._has_events else "CSVLogger",
            created=min(times or [each.lstat().st_mtime for each in self.path.iterdir()]),
            model=ModelSummary.model_construct(name="", arguments=None),
            settings=Settings(**unknown),
            hyperparameters={},
            options={},
            parent=None,
            samples=None,
        )

    def attempts(self) -> list[Any]:
        return []

    def new_history(self) -> ForeignHistory:
        if self._has_events:
            from livefit.runs.foreign.event_file import EventFile

            return ForeignHistory(self.path, self._files, EventFile)
        from livefit.runs.foreign.csv_file import CsvFile

        return ForeignHistory(self.path, self._files, CsvFile)

    def _files(self) -> list[Path]:
        """An event file's name begins with its time, and ends with a count."""
        names = os.listdir(self.path)  # noqa: PTH208
        names = [n for n in names if (_EVENTS in n if self._has_events else n == _CSV)]
        names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
        return [self.path / name for name in names]


def foreign_folders(root: Path, depth: int = _DEPTH) -> Iterator[Path]:
    """Yield the folders with logs, from `root` on. What lies in a run or a sweep is left out."""
    with suppress(OSError):
        if (root / MANIFEST).exists() or (root / SWEEP_MANIFEST).exists():
            return
        entries = {each.name: each.is_dir() for each in os.scandir(root) if each.name[0] != "."}
        if any(name == _CSV or _EVENTS in name for name in entries):
            yield root
        if depth and not entries.keys() >= {"job", "attempts"}:  # a run that lacks its manifest
            for name in sorted(filter(entries.get, entries)):
                yield from foreign_folders(root / name, depth - 1)
