"""What the painting widget shows, and what its messages do."""

import time
from collections import deque
from collections.abc import Callable, Hashable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from livefit.annotation.follower import Follower
from livefit.annotation.label_map import held_range, hold_out
from livefit.annotation.learner import Learner
from livefit.annotation.overlay import DOUBT_LEVELS, Guess, Place
from livefit.annotation.pictures import Shading, slice_still
from livefit.annotation.scores import Foresight
from livefit.annotation.slices import Slice, Slices
from livefit.annotation.strokes import Stroke, Strokes, as_runs
from livefit.annotation.wording import facts, run_notices
from livefit.arrays.writing.segy import segy_behind
from livefit.errors import LivefitError, warnings_wanted_in
from livefit.labels.placing import label_axes
from livefit.plots.axes import axes_of
from livefit.widgets import kernel
from livefit.widgets.browsing import described_axes
from livefit.widgets.card import Message, Part
from livefit.widgets.still import Still

_RECEIPTS, _MOST_MARKS = 200, 400
_QUIET_SECONDS = 3


class _Cancelled(LivefitError):
    pass


class PaintingView:
    def __init__(self, owner: Any, slices: Slices, learner: Learner, follower: Follower) -> None:
        self._owner, self._labels = owner, owner.labels
        self._slices, self._learner, self._follower = slices, learner, follower
        self._strokes, self._foresight = Strokes(slices, self._labels), Foresight()
        axes = axes_of([slices.array])
        self._axes = [None, *(axes[n] for n in label_axes(slices.array))][-3:]
        self._shading: Shading | None = None
        self._where: Slice | None = None
        self._unsaved: deque[tuple[str, Stroke]] = deque()
        self._receipts: deque[str] = deque(maxlen=_RECEIPTS)
        self._heard: set[str | None] = {None}
        self._place: Place | None = None
        self._busy: set[str] = set()
        self._said, self._save_error = ("", ""), ""
        self._progress, self._is_cancelled, self._shows_doubt = 0.0, False, False
        self._touched = 0.0
        self._phase: Hashable = None
        self._out = self._free_name()

    @property
    def where(self) -> Slice:
        """At first it is the section with the most labelled traces."""
        if self._where is None:
            with self._follower.lock:
                self._learner.map.refresh()
            self._shading, counts = Shading(self._slices), self._learner.map.labelled.sum(1)
            self._where = Slice(0, int(counts.argmax()) if counts.any() else self._shading.position)
        return self._where

    def attach(self, part: Part) -> None:
        self._part, self._sent = part, dict[str, Any]()
        slices = self._slices
        axes = [each and described_axes([each])[0] for each in self._axes]
        sides = {axis: slices.sides(axis) for axis in slices.directions}
        content = {"axes": axes, "directions": slices.directions, "areImages": slices.are_images}
        part.send("survey", content | {"sides": [sides.get(axis) for axis in range(3)]})

    def hear(self, message: Message) -> None:
        kind, self._touched = message["kind"], time.monotonic()
        if kind == "slice":
            self._where = Slice(*message["where"])
            self._sent.pop("slice", None)  # the browser waits for an answer
        elif kind == "stroke":
            self._take_stroke(message)
        elif kind == "doubt":
            self._shows_doubt = message["isOn"]
        elif kind in ("start", "stop", "suggest", "predict"):
            self._in_background(kind, lambda: getattr(self, f"_{kind}")(message))
        else:
            self._said = "", ""
            try:
                self._change(kind, message)
            except LivefitError as error:
                self._said = "failure", str(error)
            self._sent.pop("labels", None)
        self._follower.wanted = self.where
        self._follower.wake()

    def draw(self) -> tuple[bool, Hashable]:
        """Return whether more is expected soon, and a value that changes when a still is due."""
        self._save()
        where, follower, folder = self.where, self._follower, self._labels._folder
        if follower.wanted != where:
            follower.wanted = where
            follower.wake()
        self._send_slice(where)
        run, described = self._learner.run, folder.description
        status = run.status if run and run.path.exists() else None
        is_training = bool(status and not status.state.has_ended)
        held, label_map = held_range(self._slices, where), self._learner.map
        marks = [np.flatnonzero(label_map.labelled.any(1 - n)) for n in range(2)]
        failures = [self._save_error, follower.trouble]
        notices = [("failure", text) for text in failures if text] + [self._said]
        overlay = follower.overlay if follower.overlay and follower.overlay.where == where else None
        place = self._place if self._place and self._place.section == where else None
        self._part.show(
            {
                "name": self._labels.path.name,
                "image": "".join(self._labels.of_images[where.position : where.position + 1]),
                "state": str(status.state) if status else "not started",
                "isTraining": is_training and not (status and status.state == "paused"),
                "facts": facts(status, follower.score, self._foresight),
                "notices": [
                    e for e in notices + run_notices(self._learner, status, self._labels) if e[1]
                ],
                "classes": list(zip(described.classes, described.colours, strict=True)),
                "busy": sorted(self._busy),
                "hasModel": self._learner.network is not None,
                "canUndo": bool(self._strokes.done or self._unsaved),
                "canRedo": bool(self._strokes.undone),
                "held": held and [held in described.held_out, held[1]],
                "marks": [e[:: 1 + len(e) // _MOST_MARKS].tolist() for e in marks],
                "place": place and [(e.start, e.stop) for e in (place.columns, place.rows)],
                "progress": round(self._progress, 3),
                "out": self._out,
                "predicted": round(overlay.share, 2) if overlay else 0,
                "isFailing": bool(self._save_error),
            }
        )
        is_active = self._busy or self._unsaved or time.monotonic() < self._touched + _QUIET_SECONDS
        if not is_active:
            self._phase = where, folder.revision, status and status.state, bool(self._guess(where))
        return bool(is_training or is_active), self._phase

    def still(self) -> Still:
        where, state = self.where, self._part.state
        place = axis.place(where.position) if (axis := self._axes[where.axis]) else ""
        scores = (f"{label}: {value}" for label, value, _ in state["facts"][1:] if value != "–")
        summary = " · ".join(filter(None, [state["name"], place, state["state"], *scores]))
        down, across = (self._axes[n] for n in self._slices.sides(where.axis))
        layers = {"Labels": self._slices.labels(self._labels.merged, where)}
        layers |= {"Prediction": guess.classes} if (guess := self._guess(where)) else {}
        amplitudes = self._slices.amplitudes(where)
        return Still(summary, slice_still(amplitudes, layers, across, down, state["classes"]))

    def _send_slice(self, where: Slice) -> None:
        slices, labels, send = self._slices, self._labels, self._part.send
        if self._is_news("slice", where) and self._shading:
            shades = self._shading.shades(slices.amplitudes(where))
            send("slice", {"where": where, "shape": shades.shape}, [shades.tobytes()])
            self._sent = {"slice": where}
        if self._is_news("labels", (labels._folder.revision, *self._receipts)):
            with labels._folder.settled():
                layers = [as_runs(slices.labels(e, where)) for e in (labels, labels.accepted)]
            send("labels", {"where": where, "saved": list(self._receipts)}, layers)
        guess = self._guess(where)
        if guess and self._is_news("overlay", (guess, self._shows_doubt)):
            doubt = [np.rint(guess.doubt * DOUBT_LEVELS).astype(np.uint8)] * self._shows_doubt
            send("overlay", {"where": where}, list(map(as_runs, [guess.classes, *doubt])))

    def _is_news(self, kind: str, stamp: object) -> bool:
        is_new, self._sent[kind] = self._sent.get(kind) != stamp, stamp
        return is_new

    def _guess(self, where: Slice) -> Guess | None:
        overlay = self._follower.overlay
        return overlay.shown if overlay and overlay.where == where else None

    def _take_stroke(self, message: Message) -> None:
        """The browser sends strokes until they are saved. Each counts once, and in its turn."""
        if message["id"] in self._heard:
            self._sent.pop("labels", None)  # the receipt may have been lost
        elif message.get("after") in self._heard:
            stroke = Stroke.from_runs(Slice(*message["where"]), message["tool"], message["runs"])
            self._heard.add(message["id"])
            self._unsaved.append((message["id"], stroke))
            self._note_foresight(stroke)
            self._save()

    def _note_foresight(self, stroke: Stroke) -> None:
        if stroke.kind == "paint" and (guess := self._guess(stroke.where)):
            new = self._strokes.new_samples(stroke)
            self._foresight.note(stroke.values[new], guess.classes.ravel()[stroke.places[new]])

    def _save(self) -> None:
        """A stroke that cannot be saved waits, with all later ones, and is tried again."""
        self._save_error = ""
        while self._unsaved:
            try:
                self._strokes.save(self._unsaved[0][1])
            except LivefitError as error:
                self._save_error = f"Your last strokes are not saved yet. {error}"
                return
            self._receipts.append(self._unsaved.popleft()[0])

    def _change(self, kind: str, message: Message) -> None:
        labels, strokes = self._labels, self._strokes
        if kind == "undo" and self._unsaved:
            self._receipts.append(self._unsaved.pop()[0])
        elif kind == "undo" and strokes.done:
            self._where = strokes.undo()
        elif kind == "redo" and strokes.undone:
            self._where = strokes.redo()
        elif kind == "add":
            labels.add_class(message["name"])
        elif kind == "class":
            labels.change_class(message["number"], message.get("name"), message.get("colour"))
        elif kind == "hold" and (held := held_range(self._slices, Slice(*message["where"]))):
            hold_out(labels, held, message["isOn"])
        elif kind == "cancel":
            self._is_cancelled = True

    def _in_background(self, name: str, action: Callable[[], str | None]) -> None:
        def act() -> None:
            warnings_wanted_in.set(warned := list[str]())
            try:
                self._said = "info", " ".join(filter(None, [action(), *warned]))
            except _Cancelled:
                self._said = "info", "The prediction was cancelled, and no file was written."
            except Exception as error:
                self._said = "failure", str(error) or type(error).__name__
            self._busy = self._busy - {name}
            self._owner._wake()

        if name not in self._busy:
            self._busy, self._said = self._busy | {name}, ("", "")
            kernel.in_background(f"livefit-{name}", act)

    def _start(self, message: Message) -> None:
        self._owner.start()

    def _stop(self, message: Message) -> None:
        if run := self._learner.run:
            run.stop()

    def _suggest(self, message: Message) -> str:
        self._place = place = next(iter(self._owner._suggest(1)), None)
        if place is None:
            return "The model is sure of every place without labels that it has looked at."
        self._where = place.section
        return ""

    def _predict(self, message: Message) -> str:
        def report(share: float) -> None:
            self._progress = share
            if self._is_cancelled:
                raise _Cancelled

        self._progress, self._is_cancelled = 0, False
        if (out := Path(message["out"].strip()).expanduser()).exists() and out.name:
            raise LivefitError(f"{out} exists, and is not replaced. Type another name.")
        written = self._owner._predict(out, False, report)
        self._out = self._free_name()
        return f"The prediction is in {written.path}."

    def _free_name(self) -> str:
        suffix = ".sgy" if segy_behind(self._slices.array) else ".zarr"
        suffix = "" if self._slices.are_images else suffix
        stem = f"{self._labels.path.stem}-predicted"
        names = (f"{stem}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
        return next(name for name in names if not Path(name).exists())
