"""The code of a loaded job: its source lines for tracebacks, and newer code in its place."""

import linecache
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from livefit.files import read_json, write_json

_FILE = "sources.json"


def redefine(loaded: Iterable[Any], definitions: dict[str, object]) -> None:
    """Give objects the newer classes of their classes' names, and functions their newer code."""
    for item in loaded:
        old = item if type(item) is FunctionType else type(item)
        new: Any = definitions.get(old.__qualname__) if old.__module__ == "__main__" else None
        if isinstance(new, type) and old is not item and new is not old:
            item.__class__ = new
        elif isinstance(new, FunctionType) and old is item and not new.__closure__:
            item.__globals__.update(new.__globals__)
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                setattr(item, name, getattr(new, name))


def take_place_of(old: Iterable[tuple[str, nn.Module]], new: nn.Module) -> None:
    """Make earlier models' layers into aliases of the new one's, since callbacks may hold them."""
    layers = dict(new.named_modules())
    for name, layer in old:
        if name in layers:
            layer.__class__, layer.__dict__ = type(layers[name]), vars(layers[name])


def save_sources(codes: list[CodeType], folder: Path) -> None:
    sources: dict[str, dict[str, str]] = read_json(folder / _FILE) or {}
    for code in codes:
        numbers = [line for *_, line in code.co_lines() if line] or [code.co_firstlineno]
        for number in range(min(numbers), max(numbers) + 1):
            line = linecache.getline(code.co_filename, number)
            sources.setdefault(code.co_filename, {})[str(number)] = line
    write_json(folder / _FILE, sources)


def install_sources(folder: Path) -> None:
    for name, lines in (read_json(folder / _FILE) or {}).items():
        if not Path(name).exists():
            text = [lines.get(str(n), "\n") for n in range(1, max(map(int, lines)) + 1)]
            linecache.cache[name] = (0, None, text, name)  # with no time, it is never checked
