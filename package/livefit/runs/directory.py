"""The folder that holds everything about one run."""

import json
import os
import re
import time
from contextlib import suppress
from itertools import count, filterfalse
from pathlib import Path
from typing import Any, Self

from livefit import __version__
from livefit.errors import FormatError, MissingFileError
from livefit.records import read_record, validated
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import MirrorLink
from livefit.runs.checkpoints import Checkpoints
from livefit.runs.commands import Commands, Replies
from livefit.runs.facts import FactsFile, Tags
from livefit.runs.manifest import Manifest
from livefit.runs.recorded.history import History
from livefit.runs.recorded.media import Media
from livefit.runs.recorded.previews import Previews
from livefit.runs.test_results import TestResults

FORMAT_VERSION = 3
MANIFEST, SWEEP_MANIFEST, INBOX = "run.json", "sweep.json", "inbox"
NOTIFY = "notify.pkl"
_FOLDERS = ("job", "commands", "replies", "checkpoints", "previews", "rewinds", "logs", "attempts")


class RunDirectory:
    last_attempt: int | None = None
    """If it is set, the run reads as it was when that attempt ended."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.job = path / "job"
        self.inbox = path / INBOX
        """Files that the caller may go on writing for the training data, while it trains."""
        self.events = path / "events.jsonl"
        self.mirror = path / ".mirror.json"
        """This file exists while the run trains in a replica, on workers that cannot see the run.
        """
        self.commands = Commands(path / "commands")
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.facts = FactsFile(path / "facts.json")
        self.media = Media(path / "media")
        self.previews = Previews(path / "previews")
        self.tests = TestResults(path, self.checkpoints)
        self.replies = Replies(path / "replies")
        self.rewinds = path / "rewinds"
        self.layers = path / "layers.jsonl"
        self.settable = path / "settable.json"
        self.tags_file = path / "tags.json"
        self.validations = path / "validations.jsonl"
        self._manifest_file = path / MANIFEST
        self._last_read: tuple[bytes, Manifest] | None = None

    @classmethod
    def reserve(cls, root: Path, name: str) -> Self:
        """A new, empty folder under `root`. It is a run once `publish` has been called."""
        directory = cls(reserve_folder(root, name))
        directory.make_folders()
        return directory

    @classmethod
    def open(cls, path: Path) -> Self:
        directory = cls(path)
        _ = directory.manifest  # raises if this is no run that can be read
        return directory

    def make_folders(self) -> None:
        """Make the subfolders. A copied run may lack them, since git drops empty folders."""
        for folder in _FOLDERS:
            (self.path / folder).mkdir(exist_ok=True)

    def publish(self, **fields: Any) -> None:
        """Write the manifest, with these fields and a new stamp."""
        stamp = {"format": FORMAT_VERSION, "livefit": __version__, "created": time.time()}
        validated(fields | stamp, Manifest).write(self.path / MANIFEST, sync=True)

    def amend(self, **changes: Any) -> None:
        self.manifest.changed(**changes).write(self.path / MANIFEST, sync=True)

    @property
    def root(self) -> Path:
        """The folder that holds the runs, which for a trial is the one that holds its sweep."""
        parent = self.path.parent
        return parent.parent if (parent / SWEEP_MANIFEST).exists() else parent

    @property
    def is_fetched(self) -> bool:
        """Whether its files arrive from workers that cannot see it, and so may lag."""
        return self.mirror.exists()

    @property
    def mirror_link(self) -> MirrorLink | None:
        return read_record(self.mirror, MirrorLink)

    def is_altered_trial(self) -> bool:
        """Whether it is a trial that no longer trains as its sweep made it."""
        if (trial := (manifest := self.manifest).trial) is None:
            return False
        is_steered = any(each.name in ("set", "set_lr") for each in self.commands.since(0))
        return is_steered or manifest.settings != trial.settings or any(self.job.glob("changes-*"))

    @property
    def tags(self) -> Tags:
        return read_record(self.tags_file, Tags) or Tags()

    def write_tags(self, tags: Tags) -> None:
        if tags.tags or tags.notes or self.tags_file.exists():
            tags.write(self.tags_file, sync=True)

    @property
    def manifest(self) -> Manifest:
        """It is read each time, and validated whenever it has changed."""
        try:
            content = self._manifest_file.read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise self._no_run() from None
        if not (self._last_read and self._last_read[0] == content):
            self._last_read = content, self._validated(content)
        return self._last_read[1]

    def _no_run(self) -> MissingFileError:
        if (self.path / SWEEP_MANIFEST).is_file():
            return MissingFileError(
                f"{self.path} is a sweep, and no run. Name one of its trials, as in "
                f"{self.path.name}/trial-0, or use open_sweep()."
            )
        return MissingFileError(
            f"{self.path} is no run: it has no {MANIFEST}. list_runs() and `livefit runs` "
            "list the runs."
        )

    def _validated(self, content: bytes) -> Manifest:
        manifest = None
        with suppress(ValueError):
            manifest = json.loads(content)
        if isinstance(manifest, dict) and isinstance(version := manifest.get("format"), int):
            if version > FORMAT_VERSION:
                raise FormatError(
                    f"{self.path} has run format {version}, and this livefit reads up to "
                    f"{FORMAT_VERSION}. Upgrade livefit."
                )
            with suppress(ValueError):
                return validated(manifest, Manifest)
        raise FormatError(f"{self.path / MANIFEST} is damaged. Restore it from a copy.")

    def log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank-{rank}.log"

    def attempt(self, number: int) -> Attempt:
        return Attempt(self.path / "attempts" / f"{number:04d}")

    def attempts(self) -> list[Attempt]:
        return attempts_in(self.path)[: self.last_attempt]

    def new_history(self) -> History:
        """Return a history that has read nothing yet."""
        return History(self.events)


def reserve_folder(root: Path, name: str) -> Path:
    """Make a folder that nobody else has made, with a number after its name if need be."""
    stem = re.sub(r"[^\w.=+-]+", "-", name).strip(".-")[:60] or "run"
    root.mkdir(parents=True, exist_ok=True)
    taken = set(os.listdir(root))  # noqa: PTH208  a Path for each would cost more
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    for free in filterfalse(taken.__contains__, names):
        with suppress(FileExistsError):
            (path := root / free).mkdir()
            break
    return path


def attempts_in(path: Path) -> list[Attempt]:
    try:
        names = sorted(filter(str.isdecimal, os.listdir(folder := f"{path}/attempts")), key=int)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []
    opened = (name for name in names if os.access(f"{folder}/{name}/request.json", os.F_OK))
    return [Attempt(path / "attempts" / name) for name in opened]
