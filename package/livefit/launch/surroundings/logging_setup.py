"""The levels and handlers of Python's `logging`, as the caller has set them up."""

import logging
import sys
from collections.abc import MutableMapping, MutableSequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import TypedDict

from livefit.caller import is_users_file
from livefit.errors import OptionError
from livefit.launch.job_pickling import job_pickler
from livefit.launch.surroundings.plain_values import has_plain_state
from livefit.pickling.picklers import CANNOT_PICKLE, dumps_or_none, loads

_TAKEN_WHOLE = ("lightning", "pytorch_lightning")  # their docs tell users to add handlers


class _Handler(TypedDict):
    name: str
    """What to call it in a message, if a rank may have to do without it."""
    copy: tuple[type, dict[str, object]] | None
    is_lost: bool
    file: str
    encoding: str | None
    is_silent: bool
    level: int
    style: bytes | None


class LoggingSetup(TypedDict):
    disabled: int
    levels: dict[str, int]
    loggers: dict[str, tuple[bool, bool, list[_Handler]]]


def describe_logging() -> LoggingSetup:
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


def refuse_lost_handlers(described: LoggingSetup) -> None:
    handlers = (each for *_, own in described["loggers"].values() for each in own)
    if names := ", ".join({each["name"]: None for each in handlers if each["is_lost"]}):
        raise OptionError(
            f"The logging handler {names} cannot be sent to the cluster, since it holds a "
            "password, a queue, or records that would stay there. Remove it for this call. To have "
            "it in a rank, add it in your module's setup()."
        )


def adopt_logging(described: LoggingSetup) -> str:
    """Return a remark on the handlers whose records go to the run's log instead, or ""."""
    logging.disable(described["disabled"])
    for name, level in described["levels"].items():
        logging.getLogger(name).setLevel(level)
    replaced: dict[str, None] = {}
    for name, (propagates, is_disabled, handlers) in described["loggers"].items():
        logger = logging.getLogger(name)
        logger.propagate, logger.disabled = propagates, is_disabled
        for handler in logger.handlers[:]:
            logger.removeHandler(handler)
        for each in handlers:
            if not (each["file"] and Path(each["file"]).parent.is_dir()):
                replaced[each["name"]] = None
                each["file"] = ""
            logger.addHandler(_rebuild(each))
    names = ", ".join(filter(None, replaced))
    return names and f"What you log to {names} goes to this run's log instead."


def _is_a_librarys(name: str) -> bool:
    """A library gives its loggers their handlers again when a rank imports it."""
    package = "ipykernel" if name == "IPKernelApp" else name.partition(".")[0]
    if package in ("", "__main__", *_TAKEN_WHOLE) or package not in sys.modules:
        return False
    module = sys.modules[package]
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or "<frozen"]
    return not any(map(is_users_file, places))


def _describe(handler: logging.Handler) -> _Handler:
    """Files and the terminal are opened again, and any other handler is copied if it can be."""
    file = handler.baseFilename if isinstance(handler, logging.FileHandler) else ""
    kind, stream = type(handler), getattr(handler, "stream", None)
    is_shown = stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__) and not file
    is_silent = isinstance(handler, logging.NullHandler)
    home = kind.__module__.partition(".")[0]
    is_chosen = home == "logging" or not _is_a_librarys(home)
    is_other = is_chosen and not (is_silent or isinstance(handler, logging.StreamHandler))
    copy = _copy_of(handler) if is_other else None
    writer = type(stream).__module__.partition(".")[0]  # a library's stream wraps the terminal
    is_shown |= writer not in sys.stdlib_module_names and _is_a_librarys(writer)
    is_kept = is_shown or is_silent or copy
    return {
        "name": (file or kind.__name__) if is_chosen and not is_kept else "",
        "copy": copy,
        "is_lost": is_other and not copy,
        "file": file,
        "encoding": getattr(handler, "encoding", None),
        "is_silent": is_silent,
        "level": handler.level,
        "style": dumps_or_none((handler.formatter, handler.filters)),
    }


def _copy_of(handler: logging.Handler) -> tuple[type, dict[str, object]] | None:
    """Python's own handlers connect again by themselves. A list in another one collects records."""
    kind, common = type(handler), vars(logging.Handler())
    state = {name: each for name, each in vars(handler).items() if name not in common}
    if kind.__module__ == "logging.handlers":
        state |= dict.fromkeys(state.keys() & {"sock", "socket"})
    elif any(isinstance(each, MutableSequence | MutableMapping) for each in state.values()):
        return None
    with suppress(*CANNOT_PICKLE):  # its class refers to something that cannot be pickled
        job_pickler(BytesIO()).dump(kind)
        return (kind, state) if has_plain_state(kind, state) else None
    return None


def _rebuild(described: _Handler) -> logging.Handler:
    handler: logging.Handler = logging.StreamHandler()
    if described["is_silent"]:
        handler = logging.NullHandler()
    elif described["copy"]:
        kind, state = described["copy"]
        logging.Handler.__init__(handler := object.__new__(kind))
        handler.__dict__.update(state)
    elif described["file"]:
        handler = logging.FileHandler(described["file"], "a", described["encoding"], delay=True)
    handler.setLevel(described["level"])
    with suppress(ImportError):  # the formatter's library is not installed here
        if described["style"]:
            handler.formatter, handler.filters = loads(described["style"], device="cpu")
    return handler
