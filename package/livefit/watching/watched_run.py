"""The data that views show of a run, refreshed at a cost that does not grow with its length."""

import math
from bisect import bisect_left
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from livefit.errors import LivefitError
from livefit.runs.changes import RATE_SCALE, describe_values, rate_changes, value_changes
from livefit.runs.commands import Command
from livefit.runs.directory import MANIFEST, RunDirectory
from livefit.runs.foreign.history import ForeignHistory
from livefit.runs.manifest import Manifest, RateChange
from livefit.runs.recorded.layer_log import LayerLog
from livefit.runs.recorded.logs import read_end
from livefit.runs.recorded.series import Series
from livefit.runs.rewinds import Rewind, before_divergence, read_rewinds
from livefit.runs.state import State, Status
from livefit.runs.upgrade import tells_rate
from livefit.watching.handle import RunHandle

_READING_SECONDS = 1.0
_RECENT_STEPS = 50
_LOG_BYTES, _LOG_LINES = 64_000, 40
_PENDING = {"pause": "pausing", "resume": "resuming", "stop": "stopping"}
_DONE = {"pause": "paused", "resume": "resumed", "stop": "stopped"}
_DONE |= {"rewind": "rewound", "profile": "profiled"}
_MOST_KNOTS = 200
PHASES = ("time_data", "time_forward", "time_backward", "time_optimizer", "time_other")
Knot = tuple[int, float]
"""A step, and the epochs that had been trained by then."""


class WatchedRun:
    def __init__(self, run: RunHandle) -> None:
        self.run, self.directory = run, run._directory
        self.history = self.directory.new_history()
        self.logs = self.history if isinstance(self.history, ForeignHistory) else None
        """The history again, if another tool wrote it."""
        self.layers = LayerLog(self.directory.layers)
        self.series: dict[str, Series] = {}
        self.version = 0
        """A counter that rises with each change of the history."""
        self._commands: list[Command] = []
        self.rewinds: list[Rewind] = []
        self.starts: list[float] = []
        """When each attempt began to train."""
        self._resume: tuple[object, int] = None, 0
        self._inherited_rate = _inherited_rate(self.directory.manifest)

    def refresh(self, *, whole: bool = False) -> None:
        self.attempts = self.directory.attempts()
        # It is read first, so that an ended run's history is complete.
        self.status = (self.logs or self.run).status
        self.manifest, self.facts = self.directory.manifest, self.directory.facts.read()
        self.tags = self.directory.tags.tags
        if self.manifest.parent and not self.status.step:  # a fork that has yet to train
            self.status = replace(self.status, step=self.manifest.parent.step * (not self.rewinds))
        self._commands += self.directory.commands.since(len(self._commands))
        if self.history.refresh(math.inf if whole else _READING_SECONDS):
            self.version += 1
            self.series = self.history.series
            starts = [each.time for each in self.history.control_events if each.kind == "started"]
            if starts != self.starts:
                self.starts, self.rewinds = starts, read_rewinds(self.directory)
        if self.logs:
            self.status = self.logs.status
            self.manifest = self.manifest.changed(hyperparameters=self.logs.settings)
        self.best, self.tested = self.directory.checkpoints.best(), self.directory.tests.current()
        self.media = self.directory.media.by_name()

    @property
    def times(self) -> Series:
        return self.history.times

    @property
    def ending(self) -> tuple[Any, ...] | None:
        has_ended = self.status.state.has_ended and not self.history.is_behind
        ending = self.run.path, len(self.attempts), self.version, len(self._commands), self.tested
        return (*ending, self.tags) if has_ended else None

    @property
    def doing(self) -> str:
        """The run's state, or a word such as "pausing" while a command is pending."""
        state = self.status.state
        if state.has_ended or not self.attempts:
            return state
        first = max(self.status.commands_obeyed, self.attempts[-1].request.first_command)
        waiting = [each.name for each in self._commands[first:] if each.name in _PENDING]
        if "stop" in waiting:
            return _PENDING["stop"]
        return _PENDING[waiting[-1]] if waiting and state != State.QUEUED else state

    @property
    def held_rate(self) -> float | None:
        if rates := [each.rate for each in self._commands if each.name == "set_lr"]:
            return rates[-1]
        starts = [event.rate for event in self.history.control_events if tells_rate(event)]
        return starts[-1] if starts else self._inherited_rate

    @property
    def base_rate(self) -> float | None:
        """The learning rate that the model was given."""
        return self.manifest.hyperparameters.get("learning_rate")

    @property
    def rate_changes(self) -> list[RateChange]:
        changes = rate_changes(self.manifest, self.history.control_events, self._commands)
        return [change for _, change in changes]

    @property
    def batch_size(self) -> int | None:
        """The batch size. If the user's own loader makes the batches, a rank reports it."""
        loader = self.manifest.loader
        is_theirs = "batch_size" in self.facts.model_fields_set or (loader and loader.is_fixed)
        return self.facts.batch_size if is_theirs else self.manifest.settings.batch_size

    def latest(self, name: str) -> float | None:
        return self.series[name].values[-1] if name in self.series else None

    def delivered(self, name: str) -> float | None:
        """Return what was measured at the best checkpoint, or the latest if there is no best."""
        if self.best is None or name not in self.series:
            return self.latest(name)
        series = self.series[name]
        place = bisect_left(series.steps, self.best.step)
        is_measured = place < len(series) and series.steps[place] == self.best.step
        return series.values[place] if is_measured else None

    def samples_per_second(self) -> float | None:
        rates = [rate for rate in self._recent("samples_per_second") if rate > 0]
        return len(rates) / sum(1 / rate for rate in rates) if rates else None

    def share_waiting(self) -> float:
        """Return the fraction of recent time that was spent waiting for data."""
        times = [self._recent(name) for name in PHASES]
        return sum(times[0]) / (sum(map(sum, times)) or 1) if len(times[0]) >= 10 else 0

    def marks(self) -> dict[int, list[str]]:
        """Return labels for what was done to the run, such as a pause or a fork, by step."""
        found: list[tuple[int, int, str]] = []  # the event, for the order; the step; the word
        events = self.history.control_events
        if parent := self.manifest.parent:
            found.append((-1, parent.step, "forked"))
        for step, names in self.directory.checkpoints.scores().names_by_step().items():
            found += [(-1, step, name) for name in names or ["checkpoint"]]
        for number, (step, rate) in rate_changes(self.manifest, events, self._commands):
            found.append((number, step, "lr released" if rate is None else f"lr {rate:g}"))
        for number, (step, values) in value_changes(self.manifest, events):
            if values != {RATE_SCALE: 1}:
                found.append((number, step, describe_values(values)))
        code = 0
        for number, event in enumerate(events):
            name = event.name
            if not name and (event.rewound or number):  # a start other than the first
                name = "rewind" if event.rewound else "resume"
            if name in _DONE:
                found.append((number - 1 if event.rewound else number, event.step, _DONE[name]))
            elif name == "call":
                found.append((number, event.step, f"called {event.value}"))
            if event.code > (code or event.code):
                found.append((number, event.step, "new code"))
            code = event.code or code
        if self.status.state in (State.STOPPED, State.FAILED, State.LOST):
            found.append((len(events), self.status.step, self.status.state.value))
        marks: dict[int, list[str]] = {}
        for step, word in dict.fromkeys(each[1:] for each in sorted(found, key=itemgetter(0))):
            marks.setdefault(step, []).append(word)
        return marks

    @property
    def held_values(self) -> dict[str, object]:
        """What `set` holds now, by path."""
        changes = value_changes(self.manifest, self.history.control_events)
        held = {path: value for _, change in changes for path, value in change.values.items()}
        return {path: value for path, value in held.items() if (path, value) != (RATE_SCALE, 1)}

    def last_command(self, name: str) -> int | None:
        """Return the number of the last command of this name."""
        return max((n for n, each in enumerate(self._commands) if each.name == name), default=None)

    def step_of_resume(self) -> int:
        """Return the step from which a resume would go on. A fork goes on from there too."""
        ending = self.ending, self.directory.checkpoints.all()
        if self._resume[0] != ending:
            earlier = before_divergence(self.directory)
            last = self.directory.checkpoints.last() or 0
            self._resume = ending, last if earlier is None else earlier.step
        return self._resume[1]

    def log_tails(self) -> dict[str, str]:
        tails = {}
        for rank in range(len(self.attempts[-1].request.ranks) if self.attempts else 0):
            if (path := self.directory.log(rank)).exists():
                text = read_end(path, _LOG_BYTES)
                if self.status.traceback:  # it is shown anyway, and would fill the tail
                    text = text.rsplit("Traceback (most recent call last):", 1)[0]
                tails[f"Log of rank {rank}"] = "\n".join(text.splitlines()[-_LOG_LINES:])
        return tails

    def _recent(self, name: str) -> list[float]:
        return self.series.get(name, Series()).values[-_RECENT_STEPS:].tolist()


def folder_ahead(run: RunHandle, status: Status) -> Path | None:
    """Return the folder of the run that this one is queued behind."""
    attempts = RunDirectory(run.path).attempts() if status.state == State.QUEUED else []
    claims = attempts[-1].ranks() if attempts else []
    waiting = (each.behind_folder for each in claims if each and each.phase == "waiting")
    return next((Path(each) for each in waiting if each and Path(each, MANIFEST).exists()), None)


def _inherited_rate(manifest: Manifest) -> float | None:
    """Return the learning rate that a fork's parent held when the fork was made."""
    if not manifest.parent:
        return None
    parent = RunDirectory(Path(manifest.parent.path))
    try:
        earlier = parent.manifest
    except LivefitError:  # gone, or damaged
        return None
    if earlier.created >= manifest.created:  # another run has taken the parent's folder
        return None
    commands = (each for each in parent.commands.since(0) if each.time < manifest.created)
    rates = [each.rate for each in commands if each.name == "set_lr"]
    return rates[-1] if rates else _inherited_rate(earlier)


class EpochScale:
    """Knots between which the epochs grow in a straight line, as they do beyond the last."""

    def __init__(self) -> None:
        self._knots: list[Knot] = []
        self._read, self._revision = 0, -1

    def knots(self, epochs: Series, status: Status) -> list[Knot]:
        """Return fewer than two if the length of an epoch is not known yet."""
        if not epochs:
            return []
        if self._revision != epochs.revision or self._read >= len(epochs):
            self._knots, self._read = [(epochs.steps[0] - 1, epochs.values[0])], 0
            self._revision = epochs.revision
        values = np.frombuffer(epochs.values[self._read :])
        for last in (self._read + np.flatnonzero(np.diff(values) > 0)).tolist():
            self._add((epochs.steps[last], epochs.values[last + 1]))
        self._read = len(epochs) - 1
        knots, (step, done) = self._knots, self._knots[-1]
        if len(knots) == 1 and status.step > step and status.epochs_done > done:
            return [*knots, (status.step, status.epochs_done)]
        return [*knots[: -1 : 1 + len(knots) // _MOST_KNOTS], knots[-1]]

    def _add(self, knot: Knot) -> None:
        if len(self._knots) > 1:
            (step, done), (middle, then) = self._knots[-2:]
            if (then - done) * (knot[0] - middle) == (knot[1] - then) * (middle - step):
                self._knots.pop()
        self._knots.append(knot)
