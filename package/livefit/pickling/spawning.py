"""Sending a cell's classes to a loader's workers that are spawned, and so cannot import them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle


def is_stand_in(module: ModuleType) -> bool:
    """Whether it has no source, as a notebook's has not, nor one that holds a job's definitions."""
    return module.__spec__ is None and not hasattr(module, "__file__")


@contextmanager
def spawning_by_value() -> Iterator[None]:
    """Meanwhile, what has no source travels to a new process with its code."""
    pickler: Any = ForkingPickler
    is_ours = not hasattr(pickler, "reducer_override")  # a fit in another thread may have set it
    if is_ours:
        pickler.reducer_override = _reduce
    try:
        yield
    finally:
        if is_ours:
            del pickler.reducer_override


def _reduce(pickler: Any, item: Any) -> Any:
    """One pickle holds it all, so that the worker's functions still share their globals."""
    if get_spawning_popen() is None:
        return NotImplemented
    if not hasattr(pickler, "by_value"):
        pickler.by_value = cloudpickle.Pickler(BytesIO())
    if not isinstance(item, type | FunctionType):
        reduce = cloudpickle.Pickler.dispatch_table.maps[0].get(type(item))
        return reduce(item) if reduce else NotImplemented
    home = sys.modules.get(item.__module__)
    is_named = getattr(home, item.__name__, None) is item
    if not (home and is_stand_in(home)):
        return NotImplemented if is_named else pickler.by_value.reducer_override(item)
    cloudpickle.register_pickle_by_value(home)
    try:
        make, arguments, *state = pickler.by_value.reducer_override(item)
    finally:
        cloudpickle.unregister_pickle_by_value(home)
    names = (item.__module__, item.__name__)
    return (_define, (*names, make, arguments), *state) if is_named else (make, arguments, *state)


def _define(module: str, name: str, make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A batch of such a class goes back by its name."""
    definition = make(*arguments)
    vars(sys.modules.setdefault(module, ModuleType(module))).setdefault(name, definition)
    return definition
