"""Run directories written by hand, through the classes that a rank uses, with no training."""

import json
import time
from pathlib import Path
from zipfile import ZipFile

import livefit as lf
from livefit.runs.attempt_records import Placement, RankClaim, Request
from livefit.runs.best import Criterion
from livefit.runs.directory import RunDirectory
from livefit.runs.processes import identify
from livefit.runs.recorded.events import EventWriter
from livefit.runs.recorded.metric_names import is_validation
from livefit.runs.saved import Saved
from livefit.runs.state import Status

_SAMPLE = json.loads((Path(__file__).parents[1] / "stored/39e916b/fork/run.json").read_text())
MANIFEST = {
    "settings": _SAMPLE["settings"] | {"batch_size": 4, "max_epochs": 3},
    **dict.fromkeys(("parent", "axes", "samples")),
    **{name: {} for name in ("hyperparameters", "options", "cluster")},
    "model": {"class": "Logged", "arguments": None},
    "caller": _SAMPLE["caller"],
}


class Logged:
    def __init__(self, name="logged", root="runs", **manifest):
        self.directory = RunDirectory.reserve(Path(root).absolute(), name)
        settings = MANIFEST["settings"] | manifest.pop("settings", {})
        self.directory.publish(**MANIFEST | manifest | {"name": name, "settings": settings})
        self.run, self.step = lf.open_run(self.directory.path), 0
        self.start()

    def start(self):
        rank = Placement(host="here", worker=identify(), cluster=identify())
        self.obeyed = len(self.directory.commands.since(0))
        self.attempt = self.directory.attempt(len(self.directory.attempts()) + 1)
        self.attempt.open(
            Request(ranks=[rank], gpu=False, first_command=self.obeyed, time=time.time())
        )
        self.attempt.claim(0, RankClaim(worker=identify(), phase="training", pid=1))
        self.events = EventWriter(self.directory.events)
        self.events.write("started", self.step)
        self.report()

    def log(self, **columns):
        """One step for each value in the columns. None is not logged."""
        for row in zip(*columns.values(), strict=True):
            self.step += 1
            values = {k: float(v) for k, v in zip(columns, row, strict=True) if v is not None}
            self.events.write("metrics", self.step, values=values)
            self._judge(values)
        return self.report()

    def _judge(self, values):
        if criterion := Criterion.from_names(list(filter(is_validation, values))):
            checkpoints = self.directory.checkpoints
            ZipFile(checkpoints.file(saved := Saved(self.step)), "w").close()
            with checkpoints.changing_scores() as scores:
                scores.criterion = criterion
            checkpoints.note_value(saved, values[criterion.name])
            checkpoints.register(saved)

    def obey(self, state="running"):
        for command in self.directory.commands.since(self.obeyed):
            self.events.write("command", self.step, name=command.name, value=command.value)
            self.obeyed += 1
        return self.report(state)

    def report(self, state="running"):
        self.attempt.report(Status(state, self.step, epochs=3, commands_obeyed=self.obeyed))
        return self

    def end(self, state="finished", cause="", traceback=""):
        self.events.close()
        self.attempt.conclude(state, cause, traceback)
        self.attempt.sign_off("rank-0")
        return self.run
