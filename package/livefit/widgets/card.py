"""The one widget that every view is drawn in, and the messages that it exchanges.

It has no state of its own, so where it is restored without a kernel, it shows nothing.
"""

import json
import posixpath
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NotRequired, Protocol, TypedDict

from anywidget import AnyWidget

from livefit.widgets import compat

_FRONTEND = files("livefit.widgets") / "frontend"
_SPECIFIER = re.compile(r' from "(\.[\w./-]+\.js)";$', re.MULTILINE)
_KEEPING_SECONDS = 15


class Request(TypedDict):
    """A message from the browser. Its other keys are the arguments of its kind's handler."""

    kind: str
    part: NotRequired[str]


class Button(TypedDict):
    label: str
    action: str
    target: str | None


class Notice(TypedDict):
    kind: Literal["failure", "warning", "note", "info", "remark", "receipt"]
    text: str
    code: NotRequired[str]
    buttons: NotRequired[list[Button]]
    folds: NotRequired[list[tuple[str, str]]]
    """Texts that are a click away, each after its title."""


class _Module(TypedDict):
    path: str
    source: str
    imports: dict[str, str]
    """The path of each module that it imports, by its own name for it."""


def front_end(path: str) -> str:
    return (_FRONTEND / path).read_text("utf-8")


@cache
def script(views: tuple[str, ...]) -> str:
    """Return the loader, with the modules that these views import and no others."""
    modules: dict[str, _Module] = {}

    def add(path: str) -> None:
        if path in modules:
            return
        source, folder = front_end(path), posixpath.dirname(path)
        imports = {e: posixpath.normpath(f"{folder}/{e}") for e in _SPECIFIER.findall(source)}
        for imported in imports.values():
            add(imported)
        modules[path] = _Module(path=path, source=source, imports=imports)

    for path in ("card/link.js", "card/card.js", *(f"{name}/view.js" for name in views)):
        add(path)
    loader = front_end("loader.js")
    return f"{loader}export default () => widget(...{json.dumps([list(modules.values()), views])});"


@cache
def style() -> str:
    """All cards get all sheets, since anywidget keeps one style on a page for a class."""
    sheets = (each for each in (_FRONTEND / "styles").iterdir() if each.name.endswith(".css"))
    return "".join(each.read_text("utf-8") for each in sorted(sheets, key=lambda e: e.name))


class Page(Protocol):
    """What a view is drawn on: a `Card`, or the transcript for a report."""

    parts: dict[str, "Part"]
    room: int
    """How many bytes a report has for a view. It is 0 on a card, which can ask for more."""

    def post(self, message: dict[str, object], buffers: Sequence[bytes] = ()) -> None: ...


class Card(AnyWidget):
    room = 0

    def __init__(self, views: tuple[str, ...], on_request: Callable[[Request], object]) -> None:
        self._esm, self._css = script(views), style()
        super().__init__(layout={"flex": "1 1 auto", "min_width": "0"})  # for a user's HBox
        self._on_request, self._posting = on_request, threading.Lock()
        self._posted, self._keeps_until = 0, 0.0
        self._kept: list[compat.Message] = []
        self.parts: dict[str, Part] = {}
        self.on_msg(lambda _card, request, _buffers: [self.send(*e) for e in self._hear(request)])
        compat.hear_at_once(self.model_id, self._hear)
        self.post({})

    @property
    def is_closed(self) -> bool:
        return self.comm is None or compat.is_closed_by_marimo(self.comm)

    def post(self, message: dict[str, object], buffers: Sequence[bytes] = ()) -> None:
        """Messages are numbered, so that a browser which has missed one asks for all again."""
        with self._posting:
            numbered = message | {"number": self._posted}, list(buffers)
            self._posted += 1
            self._kept = [*self._kept, numbered] if time.monotonic() < self._keeps_until else []
            self.send(*numbered)

    def _hear(self, request: Any) -> list[compat.Message]:
        """Return the reply. Only a request for news has one, with what the page has missed.

        Colab is reported to show nothing that a thread sends while no cell runs.
        """
        if request["kind"] != "news":
            self._on_request(request)
            return []
        with self._posting:
            missed = [each for each in self._kept if each[0]["number"] >= request["expected"]]
            self._kept, self._keeps_until = [], time.monotonic() + _KEEPING_SECONDS
            return [*missed, ({"kind": "news", "number": self._posted}, [])]

    def handle(self, request: Request) -> None:
        """A request for what is no longer shown has no handler, and is dropped."""
        if handler := self.parts[request["part"]].handlers.get(request["kind"]):
            handler(**{key: each for key, each in request.items() if key not in ("part", "kind")})

    def dispose(self) -> None:
        if self.comm is not None:
            compat.stop_hearing(self.model_id)
        self.layout.close()
        self.close()


class Part:
    """One view in a card. Only what has changed in its state is sent."""

    def __init__(self, card: Page, name: str) -> None:
        self._card, self.name, self.room = card, name, card.room
        card.parts[name] = self
        self.start_over()

    def start_over(self) -> None:
        self.state: dict[str, Any] = {}
        self.handlers: dict[str, Callable[..., object]] = {}
        """What answers each kind of request."""
        self._is_new = True

    def show(self, state: Mapping[str, object]) -> None:
        changed = {key: value for key, value in state.items() if self.state.get(key) != value}
        changed |= {key: None for key in self.state if key not in state}
        self.state = dict(state)
        if changed or self._is_new:
            self.send("state", changed)

    def send(self, kind: str, content: object, buffers: Sequence[bytes] = ()) -> None:
        message = {"part": self.name, "kind": kind, "content": content, "isNew": self._is_new}
        self._card.post(message, buffers)
        self._is_new = False
