"""What the surrounding Jupyter kernel can do, if there is one, and working beside its cells."""

import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, NamedTuple

from livefit.errors import warnings_wanted_in


class Execution(NamedTuple):
    """One execution of a cell. `cell` is None if the front end gives its cells no ids."""

    cell: str | None
    request: str | None

    def replaces(self, other: "Execution") -> bool:
        return self.cell is not None and self.cell == other.cell and self.request != other.request


class Outcome(NamedTuple):
    said: str
    warnings: list[Warning]
    error: Exception | None = None


def in_notebook() -> bool:
    return hasattr(shell(), "kernel")


def in_marimo() -> bool:
    marimo = sys.modules.get("marimo")
    return bool(marimo and marimo.running_in_notebook())


def execution() -> Execution:
    message = getattr(shell(), "parent_header", {})
    given = message.get("metadata", {})
    cell = given.get("cellId") or given.get("colab", {}).get("cell_id")
    return Execution(cell, message.get("msg_id"))


def in_background(name: str, function: Callable[..., object], *arguments: object) -> None:
    """The thread gets the cell's context, so that its messages count as that cell's."""
    threading.Thread(None, copy_context().run, name, (function, *arguments), daemon=True).start()


def attempt(action: Callable[[], str | None]) -> Outcome:
    """Do some work of a view, whose warnings and errors would otherwise land under any cell."""
    warned: list[Warning] = []
    token = warnings_wanted_in.set(warned)
    try:
        return Outcome(action() or "", warned)
    except Exception as error:  # it may run the user's code, and the view must go on
        return Outcome("", warned, error)
    finally:
        warnings_wanted_in.reset(token)


def shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()
