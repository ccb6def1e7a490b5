"""The folder of a sweep. Its trials are run directories inside it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from livefit.caller import Caller
from livefit.errors import FormatError, MissingFileError
from livefit.files import read_json
from livefit.records import Record, read_record
from livefit.runs.attempt import Attempt
from livefit.runs.commands import Commands
from livefit.runs.directory import MANIFEST, SWEEP_MANIFEST, RunDirectory, attempts_in
from livefit.runs.manifest import ClusterChoice
from livefit.runs.state import State, Status
from livefit.runs.status import find_loss, is_occupied

SWEEP_FORMAT = 1
GOES_ON = "resume() goes on with the trials that had not ended."
_LOST = f"Its driver's Dask worker died, or its folder was moved. {GOES_ON}"


class SweepManifest(Record):
    format: int
    livefit: str
    created: float
    name: str
    grid: dict[str, list[Any]] | None
    """For a grid, the label of each value, by the parameter's name."""
    trials: int | None
    max_time: float | None
    parallel: int | None
    per_gpu: int
    cluster: ClusterChoice
    caller: Caller


class Budget(NamedTuple):
    trials: int | None
    seconds: float | None


class SweepDirectory:
    last_attempt: int | None = None
    """If it is set, the sweep has the status with which that attempt ended."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe = path / "recipe"
        self.study, self.first_study = path / "study.log", path / "first-study.log"
        self.log = path / "driver.log"
        self.commands = Commands(path / "commands")

    @property
    def journal(self) -> Path:
        """The file of the study that counts now. It may be yet to come."""
        return self.study if self.study.exists() else self.first_study

    def make_folders(self) -> None:
        for folder in (self.recipe, self.commands.path, self.path / "attempts"):
            folder.mkdir(exist_ok=True)

    @property
    def manifest(self) -> SweepManifest:
        if not (file := self.path / SWEEP_MANIFEST).is_file():
            others = sorted(each.parent.name for each in self.path.parent.glob(f"*/{file.name}"))
            advice = (
                f"The sweeps beside it are {', '.join(others[-10:])}."
                if others
                else "Check the path."
            )
            if (self.path / MANIFEST).exists():
                advice = "It is a run, which open_run() opens."
            raise MissingFileError(f"{self.path} is no sweep: it has no {file.name}. {advice}")
        version = stored.get("format") if isinstance(stored := read_json(file), dict) else None
        if isinstance(version, int) and version > SWEEP_FORMAT:
            raise FormatError(
                f"{self.path} has sweep format {version}, and this livefit reads up to "
                f"{SWEEP_FORMAT}. Upgrade livefit."
            )
        if (manifest := read_record(file, SweepManifest)) is None:
            raise FormatError(f"{file} is damaged. Restore it from a copy.")
        return manifest

    def publish(self, manifest: SweepManifest) -> None:
        manifest.write(self.path / SWEEP_MANIFEST, sync=True)

    def budget(self) -> Budget:
        """What the sweep began with, and what `extend` has added."""
        manifest = self.manifest
        trials, seconds = manifest.trials, manifest.max_time
        for command in self.commands.since(0):
            if command.name == "extend":
                trials = trials and trials + command.content["trials"]
                seconds = seconds and seconds + command.content["seconds"]
        return Budget(trials, seconds)

    def extend(self, trials: int, seconds: float) -> int:
        return self.commands.add("extend", json.dumps({"trials": trials, "seconds": seconds}))

    def trial(self, number: int) -> RunDirectory:
        return RunDirectory(self.path / f"trial-{number}")

    def trials_with_runs(self) -> list[int]:
        files = self.path.glob(f"trial-*/{MANIFEST}")
        numbers = (file.parent.name.removeprefix("trial-") for file in files)
        return sorted(int(each) for each in numbers if each.isdecimal())

    def attempt(self, number: int) -> Attempt:
        return Attempt(self.path / "attempts" / f"{number:04d}")

    def attempts(self) -> list[Attempt]:
        return attempts_in(self.path)[: self.last_attempt]

    def status(self) -> Status:
        """An attempt at a sweep is the life of one driver, which stands in the place of rank 0."""
        if not (attempts := self.attempts()):
            gone = "Its folder was deleted or moved."
            return Status(State.LOST, cause="It was never started." if self.path.exists() else gone)
        attempt = attempts[-1]
        is_alive = is_occupied(attempt)
        is_lost = not is_alive and find_loss(attempt)
        outcome = attempt.outcome
        if (status := attempt.progress) is None:
            earlier = next(filter(None, (e.progress for e in reversed(attempts))), None)
            status = replace(earlier or Status(State.STARTING), state=State.STARTING, cause="")
        if is_alive or not (outcome or is_lost):
            return status
        status = replace(status, state=State.LOST, cause=_LOST, seconds_left=None)
        if outcome is None:
            return status
        return replace(
            status, state=outcome.state, cause=outcome.cause, traceback=outcome.traceback
        )
