"""What the painting widget shows, and what its messages do."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from livefit.annotation.follower import Follower
from livefit.annotation.label_map import held_range, hold_out
from livefit.annotation.learner import Learner
from livefit.annotation.overlay import DOUBT_LEVELS, Guess, Place
from livefit.annotation.slices import Shading, Slice, Slices
from livefit.annotation.strokes import Stroke, Strokes, as_runs
from livefit.arrays.classes import UNLABELLED
from livefit.arrays.writing.segy import segy_behind
from livefit.errors import LivefitError
from livefit.labels.layers import label_axes
from livefit.plots.axes import axes_of
from livefit.plots.classes import overlaid
from livefit.plots.panels import Panel
from livefit.plots.slices import thinned
from livefit.run.finding import open_run
from livefit.runs.state import State, Status
from livefit.watching.watched_run import folder_ahead
from livefit.watching.wording import Fact
from livefit.widgets import kernel
from livefit.widgets.card import Button, Notice, Part
from livefit.widgets.still import Still, without_buttons

_RECEIPTS, _MOST_MARKS = 200, 400
_FEWEST_STROKES, _MOST_STROKES = 5, 20
_QUIET_SECONDS = 3


class _Cancelled(LivefitError):
    pass


class PaintingView:
    def __init__(self, owner: Any, slices: Slices, learner: Learner, follower: Follower) -> None:
        self._owner, self._labels = owner, owner.labels
        self._slices, self._learner, self._follower = slices, learner, follower
        self._strokes = Strokes(slices, self._labels)
        self._foreseen: deque[float] = deque(maxlen=_MOST_STROKES)
        """How much of each new stroke the overlay had right before it was painted."""
        axes = axes_of([slices.array])
        self._axes: list[Any] = [None, *(axes[n] for n in label_axes(slices.array))][-3:]
        self._shading: Shading | None = None
        self._where: Slice | None = None
        self._unsaved: deque[tuple[str, Stroke]] = deque()
        self._receipts: deque[str] = deque(maxlen=_RECEIPTS)
        self._heard: set[str | None] = {None}
        self._place: Place | None = None
        self._busy: set[str] = set()
        self._said: Notice | None = None
        self._save_error = ""
        self._progress, self._cancelled, self._shows_doubt = 0.0, threading.Event(), False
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
        self._part, self._sent = part, dict[str, object]()
        slices = self._slices
        axes = [each and each.described() for each in self._axes]
        sides = [slices.sides(axis) if axis in slices.directions else None for axis in range(3)]
        content = {"axes": axes, "directions": slices.directions, "areImages": slices.are_images}
        part.send("survey", content | {"sides": sides})
        handlers: dict[str, Callable[..., object]] = {
            "slice": self._go_to,
            "stroke": self._take_stroke,
            "doubt": self._show_doubt,
            "undo": partial(self._change, self._undo),
            "redo": partial(self._change, self._redo),
            "add": partial(self._change, self._labels.add_class),
            "class": partial(self._change, self._labels.change_class),
            "hold": partial(self._change, self._hold),
            "cancel": self._cancelled.set,
            "start": partial(self._in_background, "start", self._start),
            "stop": partial(self._in_background, "stop", self._stop),
            "stop_ahead": partial(self._in_background, "stop_ahead", _stop_ahead),
            "suggest": partial(self._in_background, "suggest", self._suggest),
            "predict": partial(self._in_background, "predict", self._predict),
        }
        part.handlers = {kind: partial(self._hear, each) for kind, each in handlers.items()}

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
        overlay = follower.overlay if follower.overlay and follower.overlay.where == where else None
        place = self._place if self._place and self._place.section == where else None
        self._part.show(
            {
                "name": self._labels.path.name,
                "image": "".join(self._labels.of_images[where.position : where.position + 1]),
                "state": str(status.state) if status else "not started",
                "isTraining": is_training and not (status and status.state == "paused"),
                "facts": self._facts(status),
                "notices": [each for each in self._notices(status) if each["text"]],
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
        from livefit.plots.stills import plot_slices

        where, state, slices = self.where, self._part.state, self._slices
        axis = self._axes[where.axis]
        place = axis.place(where.position) if axis else ""
        scores = (f"{label}: {value}" for label, value, _ in state["facts"][1:] if value != "–")
        summary = " · ".join(filter(None, [state["name"], place, state["state"], *scores]))
        if self._learner.run is None:
            summary += f"\n{without_buttons('call start() on what annotate() returned')}"
        layers = {"Labels": slices.labels(self._labels.merged, where)}
        if guess := self._guess(where):
            layers["Prediction"] = guess.classes
        rows, columns = (thinned(range(size)) for size in slices.size(where.axis))
        part, colours = np.ix_(rows, columns), [colour for _, colour in state["classes"]]
        grey = slices.amplitudes(where)[0][part]
        panels = {name: Panel(overlaid(grey, each[part], colours)) for name, each in layers.items()}
        down, across = (self._axes[n] for n in slices.sides(where.axis))
        figure = plot_slices(panels, across.at(columns), down.at(rows), state["classes"])
        return Still(summary, figure)

    def _facts(self, status: Status | None) -> list[Fact]:
        held = "–", "too few held-out labels"
        if score := self._follower.score:
            held = f"{score.mean_iou:.3f}", f"on {score.samples:,} samples"
        new = "–", f"fewer than {_FEWEST_STROKES} strokes so far"
        if len(self._foreseen) >= _FEWEST_STROKES:
            new = f"{np.mean(self._foreseen):.0%}", f"of the last {len(self._foreseen)}"
        step = Fact("step", f"{status.step:,}" if status else "–")
        return [step, Fact("held-out mean IoU", *held), Fact("new strokes foreseen", *new)]

    def _notices(self, status: Status | None) -> Iterator[Notice]:
        yield Notice(kind="failure", text=self._save_error)
        yield Notice(kind="failure", text=self._follower.trouble)
        if self._said:
            yield self._said
        learner = self._learner
        if not (status and learner.feed):
            return
        if status.state in (State.FAILED, State.LOST):
            text = f"The run has ended, and the labels are safe. {status.cause}"
            yield Notice(kind="failure", text=text)
        elif status.state == State.FINISHED:
            text = "Training has ended for want of new labels. Start goes on with it."
            yield Notice(kind="note", text=text)
        elif status.state != State.STOPPED:
            buttons = []
            if learner.run and (ahead := folder_ahead(learner.run, status)):
                buttons = [
                    Button(label=f"Stop {ahead.name}", action="stop_ahead", target=str(ahead))
                ]
            yield Notice(kind="note", text=status.cause, buttons=buttons)
        if learner.feed.share < 1:
            percent = int(100 * learner.feed.share)
            text = f"Training takes the sections that hold {percent}% of the labelled traces."
            yield Notice(kind="note", text=f"{text} For all of them, train on a PairedDataset.")
        extra = self._labels.classes[learner.classes :]
        if extra and not learner.is_outgrown:
            yield Notice(kind="note", text=f"Your model has no output for {', '.join(extra)}.")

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

    def _hear(self, handler: Callable[..., object], **arguments: object) -> None:
        self._touched = time.monotonic()
        handler(**arguments)
        self._follower.wanted = self.where
        self._follower.wake()

    def _go_to(self, where: list[int]) -> None:
        self._where = Slice(*where)
        self._sent.pop("slice", None)  # the browser waits for an answer

    def _show_doubt(self, shown: bool) -> None:
        self._shows_doubt = shown

    def _take_stroke(
        self, id: str, where: list[int], tool: str, runs: list[int], after: str | None = None
    ) -> None:
        """The browser sends strokes until they are saved. Each counts once, and in its turn."""
        if id in self._heard:
            self._sent.pop("labels", None)  # the receipt may have been lost
        elif after in self._heard:
            stroke = Stroke.from_runs(Slice(*where), tool, runs)
            self._heard.add(id)
            self._unsaved.append((id, stroke))
            self._note_foresight(stroke)
            self._save()

    def _note_foresight(self, stroke: Stroke) -> None:
        if stroke.kind == "paint" and (guess := self._guess(stroke.where)):
            predicted = guess.classes.ravel()[stroke.places]
            counted = self._strokes.new_samples(stroke) & (predicted != UNLABELLED)
            if counted.any():
                self._foreseen.append(float((stroke.values == predicted)[counted].mean()))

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

    def _change(self, action: Callable[..., object], **arguments: object) -> None:
        self._said = None
        try:
            action(**arguments)
        except LivefitError as error:
            self._said = Notice(kind="failure", text=str(error))
        self._sent.pop("labels", None)

    def _undo(self) -> None:
        if self._unsaved:
            self._receipts.append(self._unsaved.pop()[0])
        elif self._strokes.done:
            self._where = self._strokes.undo()

    def _redo(self) -> None:
        if self._strokes.undone:
            self._where = self._strokes.redo()

    def _hold(self, where: list[int], held: bool) -> None:
        if span := held_range(self._slices, Slice(*where)):
            hold_out(self._labels, span, held)

    def _in_background(self, name: str, action: Callable[..., str | None], **texts: str) -> None:
        def act() -> None:
            said, warned, error = kernel.attempt(partial(action, **texts))
            if error:
                self._said = Notice(kind="failure", text=str(error) or type(error).__name__)
            else:
                self._said = Notice(kind="info", text=" ".join([said, *map(str, warned)]).strip())
            self._busy = self._busy - {name}
            self._owner._wake()

        if name not in self._busy:
            self._busy, self._said = self._busy | {name}, None
            kernel.in_background(f"livefit-{name}", act)

    def _start(self) -> None:
        self._owner.start()

    def _stop(self) -> None:
        if run := self._learner.run:
            run.stop()

    def _suggest(self) -> str:
        self._place = place = next(iter(self._owner._suggest(1)), None)
        if place is None:
            return "The model is sure of every place without labels that it has looked at."
        self._where = place.section
        return ""

    def _predict(self, out: str) -> str:
        def report(share: float) -> None:
            self._progress = share
            if self._cancelled.is_set():
                raise _Cancelled

        self._progress = 0
        self._cancelled.clear()
        file = Path(out.strip()).expanduser()
        if file.exists() and file.name:
            raise LivefitError(f"{file} exists, and is not replaced. Type another name.")
        try:
            written = self._owner._predict(file, False, report)
        except _Cancelled:
            return "The prediction was cancelled, and no file was written."
        self._out = self._free_name()
        return f"The prediction is in {written.path}."

    def _free_name(self) -> str:
        suffix = ".sgy" if segy_behind(self._slices.array) else ".zarr"
        suffix = "" if self._slices.are_images else suffix
        stem = f"{self._labels.path.stem}-predicted"
        names = (f"{stem}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
        return next(name for name in names if not Path(name).exists())


def _stop_ahead(target: str) -> str:
    open_run(target).stop(timeout=0)
    return f"{Path(target).name} is stopping, with a checkpoint."
