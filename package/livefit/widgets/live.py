"""What the dashboard, the comparison and the browser share: display and refresh in a notebook.

Each is displayed as two outputs. The first is the widget. The second is a still, which the widget
hides, so that it shows wherever the widget cannot.
"""

import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from IPython.display import display

from livefit.files import PathLike
from livefit.watching.handle import RunHandle
from livefit.widgets import kernel
from livefit.widgets.card import Card, Page, Part, Request
from livefit.widgets.report import Transcript, write_report
from livefit.widgets.run_view import OpenedRun
from livefit.widgets.still import Still

_LIVE_SECONDS, _ENDED_SECONDS, _BEAT_SECONDS = 0.25, 1.0, 2.0
_STILL_SECONDS = (20, 300)
_MAX_ENDED_WIDGETS = 6
_CARDS_IN_A_REPORT = 30
_open: list["LiveWidget"] = []


class _Display(NamedTuple):
    execution: kernel.Execution
    widget: Any
    still: Any
    outputs: list[dict[str, Any]]
    """What the widget's and the still's outputs hold now."""


class LiveWidget(ABC):
    """A display that builds its widget on demand, and closes it when it is likely unused."""

    _views: tuple[str, ...]
    """The names of its parts, which are those of their folders in `frontend`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._card: Card | None = None
        self._key = secrets.token_hex(4)
        self._displays: list[_Display] = []
        self._inbox: SimpleQueue[Request | None] = SimpleQueue()
        self._ending: Hashable = None
        """None while more updates are expected, and then a value that identifies the end state.

        It is empty before a start.
        """
        self._phase: Hashable = None
        """A change of it, such as a pause, is worth a new still at once."""
        self._pictured: Hashable = object()
        self._pictured_at = self._phase_began = 0.0
        self._unconfirmed: dict[str, str] | None = None
        self._awaited_still: object = None
        """A token for the still that is being drawn."""

    @abstractmethod
    def _build(self, card: Page) -> None:
        """Make new parts, so that the next `_draw` sends everything."""

    @abstractmethod
    def _draw(self) -> None:
        """Bring the parts and `_ending` up to date. It must never print."""

    @abstractmethod
    def _still(self) -> Still: ...

    def _listed_runs(self) -> Mapping[str, RunHandle]:
        """Return the runs that a click opens, by their keys, with the most wanted first."""
        return {}

    def _report(self, path: PathLike) -> Path:
        """Call this on a new view, since it takes over the parts."""
        return write_report(path, repr(self).strip("<>"), self._views, self._record)

    def _record(self, room: int) -> Iterator[tuple[str, Transcript]]:
        is_list = self._views != ("run",)
        self._build(transcript := Transcript(room // (1 + is_list)))
        with np.errstate(all="ignore"):
            self._draw()
            Part(transcript, "card").show({"key": self._key, "trouble": "", "isLive": False})
            yield "", transcript
            runs = list(self._listed_runs().items())[:_CARDS_IN_A_REPORT]
            for key, run in runs:
                opened = OpenedRun(lambda: None)
                opened.build(transcript := Transcript(room // 2 // len(runs)))
                opened.open(run)
                opened.draw()
                yield key, transcript

    @property
    def widget(self) -> Any:
        """The underlying ipywidget, to place in a layout of your own."""
        with self._lock:
            if self._card and self._card.is_closed:
                self._close()
            if self._card is None:
                self._inbox = SimpleQueue()
                self._card = card = Card(self._views, self._inbox.put)
                self._frame = Part(card, "card")
                self._build(card)
                self._refresh()
                _open.append(self)
                kernel.in_background("livefit-refresh", self._follow, card, self._inbox)
            return self._card

    def _follow(self, card: Card, inbox: "SimpleQueue[Request | None]") -> None:
        """Poll ended runs too, less often, since anyone may resume them."""
        beat, cost = 0.0, 0.0
        while True:
            requests = []
            with suppress(Empty):
                gap = _ENDED_SECONDS if self._ending is not None else max(_LIVE_SECONDS, 5 * cost)
                requests.append(inbox.get(timeout=min(gap, _ENDED_SECONDS)))
                while True:
                    requests.append(inbox.get_nowait())
            with self._lock:
                if card is not self._card:
                    return
                if card.is_closed:
                    self._close()
                    return
                began = time.monotonic()
                self._refresh(*filter(None, requests))
                cost = time.monotonic() - began
                # A page that hears nothing, of a live view or after a request, asks for news.
                if any(requests) or (self._ending is None and began > beat + _BEAT_SECONDS):
                    beat = began
                    card.post({})
                if token := self._order_still():  # it takes a second, which the curves must not
                    kernel.in_background("livefit-still", self._renew_still, token)

    def _wake(self) -> None:
        self._inbox.put(None)

    def _refresh(self, *requests: Request) -> None:
        with self._lock, np.errstate(all="ignore"):  # a warning would land under any cell
            if self._card is None:
                return
            trouble = ""
            if error := kernel.attempt(partial(self._answer, self._card, requests)).error:
                trouble, self._ending = f"This cannot be shown: {error}", "trouble"
            self._frame.show({"key": self._key, "trouble": trouble, "isLive": self._ending is None})

    def _answer(self, card: Card, requests: Sequence[Request]) -> None:
        for request in requests:
            if request["kind"] == "hello":
                self._frame.start_over()
                self._build(card)
                self._restore_outputs(card)
            else:
                card.handle(request)
        self._draw()

    def _restore_outputs(self, card: Card) -> None:
        """A new page may lack this view's outputs, and no cell can run while another waits."""
        if self._ending:
            return
        displays = [shown for live in _open for shown in live._displays]
        for execution in {shown.execution for shown in self._displays}:
            of_cell = [shown for shown in displays if shown.execution == execution]
            outputs = [output for shown in of_cell for output in shown.outputs]
            card.post({"kind": "outputs", "content": {"cell": execution.cell, "outputs": outputs}})

    def _display_(self) -> Any:
        """marimo shows what this returns."""
        return self.widget

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], object]:
        data, metadata = self.widget._repr_mimebundle_(**options)
        return data | {"text/plain": repr(self)}, metadata

    def _ipython_display_(self) -> None:
        if not kernel.in_notebook():
            print(repr(self))
            return
        data, metadata = self._repr_mimebundle_()
        with self._lock:
            outputs = [data | {"text/plain": ""}, Still(repr(self)).as_output(self._key)]
            widget = display(outputs[0], metadata=metadata, raw=True, display_id=True)
            still = display(outputs[1], raw=True, display_id=True)
            self._displays.append(_Display(kernel.execution(), widget, still, outputs))
            self._pictured = object()
        kernel.shell().events.register("post_run_cell", _confirm_stills)  # IPython ignores repeats
        _close_old_widgets(self)

    def _order_still(self) -> object:
        """Return a token if a still is due: at a change, or after a tenth of the phase's time."""
        now, state = time.monotonic(), (self._phase, self._ending)
        gap = np.clip((now - self._phase_began) / 10, *_STILL_SECONDS)
        if state != self._pictured:
            self._phase_began = now
        elif self._ending is not None or now < self._pictured_at + gap:
            return None
        if not self._displays or self._ending == "trouble":
            return None
        self._pictured, self._pictured_at, self._awaited_still = state, now, object()
        return self._awaited_still

    def _renew_still(self, token: object) -> None:
        def renew() -> None:
            import_module("livefit.plots.stills")  # slow, so not under the lock
            with self._lock:
                still = self._still()
            output = still.as_output(self._key)
            with self._lock:
                if token is self._awaited_still:
                    self._awaited_still, self._unconfirmed = None, output
                    self._send_still(output)

        kernel.attempt(renew)  # if it fails, the last still stays

    def _send_still(self, output: dict[str, str]) -> None:
        for shown in self._displays:
            shown.outputs[1] = output
            shown.still.update(output, raw=True)

    def _confirm_still(self) -> None:
        """Send it from the cell too, since nbclient takes only the running cell's messages."""
        with self._lock:
            self._refresh()
            if token := self._order_still() or self._awaited_still:
                self._renew_still(token)
            if self._unconfirmed:
                self._send_still(self._unconfirmed)
                self._unconfirmed = None

    def _close(self) -> None:
        with self._lock:
            if self._card is None:
                return
            if self._displays:
                self._confirm_still()
            for shown in self._displays:
                shown.widget.update({"text/plain": ""}, raw=True)
            self._card.dispose()
            self._card, self._displays = None, []
            _open.remove(self)
            self._wake()


def _close_old_widgets(newest: LiveWidget) -> None:
    """Close what this cell showed when it last ran, and reduce the oldest widgets to stills."""
    now = kernel.execution()
    for live in [each for each in _open if each._displays]:
        live._displays = [shown for shown in live._displays if not now.replaces(shown.execution)]
        if not live._displays:
            live._close()
    ended = [each for each in _open if each._displays and each._ending and each is not newest]
    for live in ended[: 1 - _MAX_ENDED_WIDGETS]:
        live._close()


def _confirm_stills(_result: object = None) -> None:
    """A browser gets other cells' stills from their threads, so no cell need wait for those."""
    now = kernel.execution()
    for live in [each for each in _open if each._displays]:
        if now.cell is None or any(shown.execution == now for shown in live._displays):
            live._confirm_still()
