"""Naming the variable or attribute that keeps an object from being pickled."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import IO, Any

from livefit.caller import is_users_class
from livefit.pickling.picklers import CANNOT_PICKLE

_DEEPEST = 40


def find_culprit(parts: list[Any], dump: Callable[[IO[bytes], Any, set[int]], None]) -> str:
    """Return a sentence with a space before it, or "".

    `dump` pickles an item into a file, and passes over the objects whose ids it is given.
    """
    above: set[int] = set()

    def fails(item: Any) -> bool:
        try:
            dump(nowhere, item, above)
        except CANNOT_PICKLE:
            return True
        return False

    places: list[str] = []
    within: Iterator[tuple[str, Any]] = (("", each) for each in parts)
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        while len(above) < _DEEPEST and (found := next((e for e in within if fails(e[1])), None)):
            places.append(found[0])
            above.add(id(found[1]))
            within = _contents(found[1], is_named=any(places))
    places = list(filter(None, places))
    return f" It is in {', in '.join(reversed(places[:1] + places[1:][-2:]))}." if places else ""


def variables_of(function: FunctionType) -> dict[str, object]:
    """Return the globals and the variables of enclosing functions that it uses."""
    names: list[str] = []
    codes = [function.__code__]
    while codes:
        code = codes.pop()
        names += code.co_names
        codes += filter(inspect.iscode, code.co_consts)
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def _contents(item: Any, *, is_named: bool) -> Iterator[tuple[str, Any]]:
    """Yield an item's parts with their descriptions. A library's own insides get none."""
    kind = type(item)
    if isinstance(item, FunctionType):
        owner = item.__qualname__.rpartition("<locals>.")[2]
        for name, value in variables_of(item).items():
            yield f"the variable {name} that {owner} uses", value
    elif isinstance(item, MethodType):
        yield from (("", item.__self__), ("", item.__func__))
    elif isinstance(item, Mapping):
        yield from (("", each) for each in item.values())
    elif isinstance(item, list | tuple | set):
        yield from (("", each) for each in item)
    elif not isinstance(item, ModuleType):
        owner = (item if isinstance(item, type) else kind).__name__
        is_told = not is_named or is_users_class(item if isinstance(item, type) else kind)
        for name, value in getattr(item, "__dict__", {}).items():
            is_plumbing = name.startswith("__") or inspect.isfunction(value) or not is_told
            yield "" if is_plumbing else f"the attribute {name} of {owner}", value
        yield from (("", each) for each in (item.__bases__ if isinstance(item, type) else [kind]))
