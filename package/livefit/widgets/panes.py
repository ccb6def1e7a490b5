"""The kernel's side of the panes below a run's curves. Only the one that is open is sent."""

import time
from typing import Any

import numpy as np

from livefit.files import read_json
from livefit.runs.changes import pending_values
from livefit.runs.recorded.layer_log import LayerLog
from livefit.runs.recorded.logs import last_lines
from livefit.watching.watched_run import WatchedRun
from livefit.widgets.card import Message, Part

_LINES, _CHARACTERS = 200, 20_000
_SAMPLES, _PROFILE_ROWS = 48, 15
_BYTES_PER_SECOND = 20_000


class Panes:
    def __init__(self, part: Part) -> None:
        self._part = part
        self._open: Message = {"name": None}
        self._sent: object = None
        self._due = 0.0

    def choose(self, message: Message) -> None:
        self._open, self._sent, self._due = message, None, 0

    def send(self, run: WatchedRun, layers: LayerLog) -> None:
        if not (name := self._open["name"]) or time.monotonic() < self._due:
            return
        buffers: list[bytes] = []
        if name == "layers":
            content, buffers = _layers(layers)
        elif name == "output":
            text = last_lines(run.directory.log(int(self._open["rank"])), _LINES)
            content = {"text": text[-_CHARACTERS:]}
        else:
            content = _settings(run) if name == "settings" else _profile(run)
        if (content, buffers) != self._sent:
            self._part.send("pane", content | {"name": name}, buffers)
            size = len(str(content)) + sum(map(len, buffers))
            self._sent, self._due = (content, buffers), time.monotonic() + size / _BYTES_PER_SECOND


def last_printed(run: WatchedRun) -> str:
    """Return rank 0's last line, unless it has printed nothing since Lightning set itself up."""
    log = run.directory.log(0)
    starts = [each.time for each in run.history.control_events if each.kind == "started"]
    if not (starts and log.exists() and log.stat().st_mtime > starts[-1]):
        return ""
    return last_lines(log, 3).rstrip().rpartition("\n")[2][:200]


def _layers(log: LayerLog) -> tuple[dict[str, Any], list[bytes]]:
    count = len(log.samples)
    places = np.linspace(0, count - 1, min(count, _SAMPLES)).round().astype(int)
    samples = [log.samples[place] for place in places]
    names = list(dict.fromkeys(name for each in samples for name in each.layers))
    norms = [[each.layers.get(name, [None] * 3) for each in samples] for name in names]
    values = np.array(norms, np.float64).astype("<f4")
    last = {name: norms[0] for each in samples for name, norms in each.layers.items()}
    frozen = [name for name in names if last[name] is None]
    return {"steps": [each.step for each in samples], "names": names, "frozen": frozen}, [
        values.tobytes()
    ]


def _settings(run: WatchedRun) -> dict[str, Any]:
    known, pending = read_json(run.directory.settable) or {}, pending_values(run.directory)
    pending, held = pending if run.status.state.has_ended else {}, run.held_values
    rows = ((path, pending.get(path, value)) for path, value in known.items())
    return {"known": [(path, repr(value), path in held | pending) for path, value in rows]}


def _profile(run: WatchedRun) -> dict[str, Any]:
    if (number := run.last_command("profile")) is None:
        return {"rows": [], "note": ""}
    if (reply := run.directory.replies.read(number)) is None:
        return {"rows": [], "note": "" if run.status.state.has_ended else "Profiling…"}
    note = f"Rank 0, {reply.note}. Perfetto opens {run.directory.replies.trace(number)}"
    return {"rows": reply.rows[:_PROFILE_ROWS], "note": reply.refusal or note}
