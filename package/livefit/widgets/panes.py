"""The kernel's side of the panes below a run's curves. Only the one that is open is sent."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from livefit.files import read_json
from livefit.runs.changes import pending_values
from livefit.runs.recorded.layer_log import LayerLog, Sample
from livefit.runs.recorded.logs import last_lines
from livefit.watching.watched_run import WatchedRun
from livefit.widgets.card import Part
from livefit.widgets.samples import SamplesPane

_LINES, _CHARACTERS = 200, 20_000
_SAMPLES, _PROFILE_ROWS = 48, 15
_BYTES_PER_SECOND = 20_000


class _Pane(NamedTuple):
    content: Mapping[str, object]
    buffers: Sequence[bytes] = ()


class Panes:
    def __init__(self, part: Part) -> None:
        self._part, self._samples = part, SamplesPane(part)
        self._choose(None)
        part.handlers["pane"] = self._choose

    def _choose(self, name: str | None, rank: int | str = 0) -> None:
        self._name, self._rank, self._due = name, int(rank), 0.0
        self._sent: object = None

    def send(self, run: WatchedRun) -> None:
        if not self._name or time.monotonic() < self._due:
            return
        pane = self._read(run)
        if pane != self._sent:
            self._part.send("pane", {"name": self._name, **pane.content}, pane.buffers)
            size = len(str(pane.content)) + sum(map(len, pane.buffers))
            self._sent, self._due = pane, time.monotonic() + size / _BYTES_PER_SECOND

    def _read(self, run: WatchedRun) -> _Pane:
        if self._name == "layers":
            return _layers(run.layers)
        if self._name == "samples":
            return _Pane(self._samples.describe(run))
        if self._name == "output":
            log = run.directory.log(self._rank)
            return _Pane({"file": str(log), "text": last_lines(log, _LINES)[-_CHARACTERS:]})
        return _settings(run) if self._name == "settings" else _profile(run)


def last_printed(run: WatchedRun) -> str:
    """Return rank 0's last line, unless it has printed nothing since Lightning set itself up."""
    log = run.directory.log(0)
    if not (run.starts and log.exists() and log.stat().st_mtime > run.starts[-1]):
        return ""
    return last_lines(log, 3).rstrip().rpartition("\n")[2][:200]


def _telling(samples: list[Sample]) -> list[Sample]:
    """Take half evenly, and half where the gradient jumps most, as it does in a blow-up."""
    if len(samples) <= _SAMPLES:
        return samples
    sizes = [sum(norms[0] or 0 for norms in each.layers.values()) for each in samples]
    logs = np.nan_to_num(np.log(sizes), nan=100, posinf=100, neginf=-100)
    jumps = np.abs(np.diff(logs)).argsort()[-_SAMPLES // 4 :]
    even = np.linspace(0, len(samples) - 1, _SAMPLES // 2).round().astype(int)
    return [samples[place] for place in sorted({*even, *jumps, *(jumps + 1)})]


def _layers(log: LayerLog) -> _Pane:
    samples = _telling(log.samples)
    names = list(dict.fromkeys(name for each in samples for name in each.layers))
    norms = [[each.layers.get(name, [None] * 3) for each in samples] for name in names]
    # No norm is negative, so -1 is one that was not measured, and NaN stays a result.
    flat = [-1 if norm is None else norm for layer in norms for each in layer for norm in each]
    values = np.array(flat, np.float64).astype("<f4")
    last = {name: norms[0] for each in samples for name, norms in each.layers.items()}
    frozen = [name for name in names if last[name] is None]
    steps = [each.step for each in samples]
    return _Pane({"steps": steps, "names": names, "frozen": frozen}, [values.tobytes()])


def _settings(run: WatchedRun) -> _Pane:
    known = read_json(run.directory.settable) or {}
    pending = pending_values(run.directory) if run.status.state.has_ended else {}
    held = run.held_values | pending
    rows = [(path, repr(pending.get(path, value)), path in held) for path, value in known.items()]
    return _Pane({"known": rows})


def _profile(run: WatchedRun) -> _Pane:
    if (number := run.last_command("profile")) is None:
        return _Pane({"rows": [], "note": ""})
    if (reply := run.directory.replies.read(number)) is None:
        return _Pane({"rows": [], "note": "" if run.status.state.has_ended else "Profiling…"})
    note = f"Rank 0, {reply.note}. Perfetto opens {run.directory.replies.trace(number)}"
    return _Pane({"rows": reply.rows[:_PROFILE_ROWS], "note": reply.refusal or note})
