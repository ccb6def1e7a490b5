"""The one widget that every view is drawn in, and the messages that it is drawn from.

It has no state of its own, so where it is restored without a kernel, it shows nothing.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import count
from typing import Any

from anywidget import AnyWidget

from livefit.widgets import compat

Message = dict[str, Any]

_FRONTEND = files("livefit.widgets") / "frontend"
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)


@cache
def _module_and_style() -> tuple[str, str]:
    """Join the ES modules into one, since a widget's module cannot import files beside it."""
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        source = (_FRONTEND / name).read_text("utf-8")
        for imported in _IMPORT.findall(source):
            if imported not in sources:
                add(imported)
        sources[name] = _IMPORT.sub("", source)

    add("main.js")
    sheets = sorted(file.name for file in _FRONTEND.iterdir() if file.name.endswith(".css"))
    styles = ((_FRONTEND / name).read_text("utf-8") for name in sheets)
    return "".join(sources.values()), "".join(styles)


class Card(AnyWidget):
    def __init__(self, on_message: Callable[[Message], object]) -> None:
        self._esm, self._css = _module_and_style()
        super().__init__(layout={"flex": "1 1 auto", "min_width": "0"})  # for a user's HBox
        self._numbers = count()
        self.on_msg(lambda _card, content, _buffers: on_message(content))
        compat.hear_at_once(self.model_id, on_message)
        self.post({})

    @property
    def is_closed(self) -> bool:
        return self.comm is None or compat.is_closed_by_marimo(self.comm)

    def post(self, message: Message, buffers: Sequence[bytes] = ()) -> None:
        """Messages are numbered, so that a browser which has missed one asks for all again."""
        self.send(message | {"number": next(self._numbers)}, list(buffers))

    def dispose(self) -> None:
        if self.comm is not None:
            compat.stop_hearing(self.model_id)
        self.layout.close()
        self.close()


class Part:
    """One view in a card. Only what has changed in its state is sent."""

    def __init__(self, card: Card, name: str) -> None:
        self._card, self.name = card, name
        self.state: dict[str, Any] = {}
        self._is_new = True

    def show(self, state: Mapping[str, Any]) -> None:
        changed = {key: value for key, value in state.items() if self.state.get(key) != value}
        changed |= {key: None for key in self.state if key not in state}
        self.state = dict(state)
        if changed or self._is_new:
            self.send("state", changed)

    def send(self, kind: str, content: Any = None, buffers: Sequence[bytes] = ()) -> None:
        message = {"part": self.name, "kind": kind, "content": content, "isNew": self._is_new}
        self._card.post(message, buffers)
        self._is_new = False

    def start_over(self) -> None:
        self.state, self._is_new = {}, True
