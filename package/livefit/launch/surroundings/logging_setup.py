"""The levels and handlers of Python's `logging`, as the caller has set them up."""

import logging
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from livefit.caller import is_users_file
from livefit.pickling.picklers import dumps, loads

_TAKEN_WHOLE = ("lightning", "pytorch_lightning")  # their docs tell users to add handlers


def describe_logging() -> dict[str, Any]:
    named = logging.root.manager.loggerDict.items()
    loggers = {name: each for name, each in list(named) if isinstance(each, logging.Logger)}
    loggers[""] = logging.root
    own = {name: each for name, each in loggers.items() if not _is_a_librarys(name)}
    described = {each: _describe(each) for logger in own.values() for each in logger.handlers}
    return {
        "disabled": logging.root.manager.disable,
        "levels": {name: each.level for name, each in loggers.items() if each.level or name in own},
        "loggers": {
            name: (each.propagate, each.disabled, [described[e] for e in each.handlers])
            for name, each in own.items()
        },
    }


def adopt_logging(described: dict[str, Any]) -> str:
    """Return a remark on the handlers whose records go to the run's log instead, or ""."""
    logging.disable(described["disabled"])
    for name, level in described["levels"].items():
        logging.getLogger(name).setLevel(level)
    replaced: dict[str, None] = {}
    for name, (propagates, is_disabled, handlers) in described["loggers"].items():
        logger = logging.getLogger(name)
        logger.propagate, logger.disabled = propagates, is_disabled
        for each in logger.handlers[:]:
            logger.removeHandler(each)
        for each in handlers:
            if not (each["file"] and Path(each["file"]).parent.is_dir()):
                replaced[each["name"]], each = None, each | {"file": ""}
            logger.addHandler(_rebuild(each))
    names = ", ".join(filter(None, replaced))
    return names and f"What you log to {names} goes to this run's log instead."


def _is_a_librarys(name: str) -> bool:
    """A library gives its loggers their handlers again when a rank imports it."""
    package = name.partition(".")[0]
    if package in ("", "__main__", *_TAKEN_WHOLE) or package not in sys.modules:
        return False
    return not is_users_file(getattr(sys.modules[package], "__file__", None) or "<frozen")


def _describe(handler: logging.Handler) -> dict[str, Any]:
    """Only files and the standard streams are opened again. Other handlers may hold passwords."""
    file = handler.baseFilename if isinstance(handler, logging.FileHandler) else ""
    kind, stream = type(handler), getattr(handler, "stream", None)
    is_shown = stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__) and not file
    is_silent = isinstance(handler, logging.NullHandler)
    home = kind.__module__.partition(".")[0]
    is_chosen = home == "logging" or not _is_a_librarys(home)
    style = None
    with suppress(Exception):  # it then has the default format
        style = dumps((handler.formatter, handler.filters))
    return {
        "name": (file or kind.__name__) if is_chosen and not (is_shown or is_silent) else "",
        "file": file,
        "encoding": getattr(handler, "encoding", None),
        "is_silent": is_silent,
        "level": handler.level,
        "style": style,
    }


def _rebuild(described: dict[str, Any]) -> logging.Handler:
    handler: logging.Handler = logging.StreamHandler()
    if described["is_silent"]:
        handler = logging.NullHandler()
    elif described["file"]:
        handler = logging.FileHandler(described["file"], "a", described["encoding"], delay=True)
    handler.setLevel(described["level"])
    with suppress(ImportError):  # the formatter's library is not installed here
        if described["style"]:
            handler.formatter, handler.filters = loads(described["style"], device="cpu")
    return handler
