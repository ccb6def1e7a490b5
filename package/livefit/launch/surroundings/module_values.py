"""The values that the caller has in its own modules, as after `config.SCALE = 0`.

A rank imports those modules anew. So a job takes along each value that is not what the source
gives, and each that the source computes and that the job's code reads.
"""

import ast
import re
import sys
import zlib
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path, PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from livefit.caller import is_users_class
from livefit.launch.job_pickling import is_unimportable
from livefit.launch.surroundings.first_values import first_values, library_names
from livefit.runs.code import users_modules

Place = tuple[str, ...]
"""The attributes or keys that lead from a module to a value."""
Value = tuple[str, Place, Any, int | None]
"""A module, a place and its value. One that the source computes has that source's checksum."""

_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
_CONTAINERS = (list, tuple, set, frozenset, dict)
_SECRET = re.compile("(^|_)(key|token|auth|url)$|secret|passw|credential|webhook", re.IGNORECASE)
_MOST_KEYS, _MOST_BYTES, _DEEPEST = 200, 2**20, 5


def changed_values(reached: Iterable[ModuleType], names: set[str]) -> list[Value]:
    """`names` are those in the code that travels with the job."""
    modules = users_modules(reached)
    read = names.union(*(_names_read(_source(each)) for each in modules))
    imported_later = (e for name, e in sys.modules.copy().items() if name.split(".")[-1] in read)
    modules = users_modules([*modules, *filter(_is_module, imported_later)])
    read = read.union(*(_names_read(_source(each)) for each in modules))
    values = []
    for module in modules:
        if module.__name__ != "__main__" and not is_unimportable(module):
            source = _source(module)
            body, checksum = _parsed(source).body, zlib.crc32(source)
            for place, value, is_certain in _changed(module, body, library_names(module), read):
                values.append((module.__name__, place, value, None if is_certain else checksum))
    return values


def adopt_values(values: list[Value], undo: ExitStack | None = None) -> None:
    """A value that the source computes yields to an edit of that source."""
    for name, place, value, checksum in values:
        owner: Any = import_module(name)
        if checksum not in (None, zlib.crc32(_source(owner))):
            continue
        with suppress(KeyError):  # an edit has removed what held it
            for key in place[:-1]:
                owner = _members(owner)[key]
            if undo and place[-1] in _members(owner):
                undo.callback(_put, owner, place[-1], _members(owner)[place[-1]])
            _put(owner, place[-1], value)


def _changed(
    owner: Any, body: list[ast.stmt], outer: dict[str, Any], read: set[str]
) -> Iterator[tuple[Place, Any, bool]]:
    """Yield the places in a module or a class, their values, and whether the caller set those."""
    first = first_values(body, outer)
    classes = {each.name: each for each in body if isinstance(each, ast.ClassDef)}
    for name, value in list(vars(owner).items()):
        if name.startswith("_"):  # such as a cache, which each process fills for itself
            continue
        if issubclass(type(value), type | FunctionType) and value.__module__ == "__main__":
            if isinstance(owner, ModuleType):
                yield (name,), value, True
        elif name in classes and isinstance(value, type):
            for place, *rest in _changed(value, classes[name].body, outer | first, read):
                yield (name, *place), *rest  # type: ignore[misc]
        elif name not in first:
            if name in read or not isinstance(owner, ModuleType):
                yield from ((place, each, False) for place, each in _plain_parts((name,), value))
        elif _is_plain(value):
            if not _is_same(value, first[name]):
                yield (name,), value, True
        elif isinstance(owner, ModuleType) and name in read and type(first[name]) in _PLAIN:
            yield (name,), value, True


def _plain_parts(place: Place, value: Any) -> Iterator[tuple[Place, Any]]:
    """A text that is named like a secret stays out of the run's folder."""
    if isinstance(value, str | bytes) and _SECRET.search(place[-1]):
        return
    if _holds_settings(value):
        for name, each in _members(value).items() if len(place) < _DEEPEST else ():
            yield from _plain_parts((*place, name), each) if not name.startswith("_") else ()
    elif _is_plain(value):
        yield place, value


def _holds_settings(value: Any) -> bool:
    if type(value) is dict:
        return len(value) <= _MOST_KEYS and all(type(each) is str for each in value)
    kind = type(value)
    if issubclass(kind, type | torch.nn.Module) or not kind.__dictoffset__:
        return False
    return issubclass(kind, Namespace | SimpleNamespace) or is_users_class(kind)


def _is_plain(value: Any) -> bool:
    if type(value) in _CONTAINERS:
        return all(map(_is_plain, value.items() if type(value) is dict else value))
    if type(value) in (np.ndarray, torch.Tensor):
        return value.nbytes <= _MOST_BYTES and value.dtype != object
    return type(value) in _PLAIN or isinstance(value, PurePath | np.generic)


def _is_same(value: Any, first: Any) -> bool:
    with suppress(ValueError, RuntimeError):  # it holds an array, which no first value does
        return type(value) is type(first) and bool(value == first)
    return False


def _members(owner: Any) -> Any:
    return owner if type(owner) is dict else getattr(owner, "__dict__", {})


def _put(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, type):
        setattr(owner, name, value)
    else:
        _members(owner)[name] = value


def _is_module(item: Any) -> bool:
    return issubclass(type(item), ModuleType)


def _source(module: ModuleType) -> bytes:
    with suppress(OSError):
        return Path(str(module.__file__)).read_bytes()
    return b""


@lru_cache(256)
def _parsed(source: bytes) -> ast.Module:
    with suppress(SyntaxError, ValueError):  # a rank reports that, when it imports the file
        return ast.parse(source)
    return ast.parse("")


@lru_cache(256)
def _names_read(source: bytes) -> set[str]:
    """Return the variables, attributes and modules that its functions use."""
    functions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
    names = set()
    for function in (each for each in ast.walk(_parsed(source)) if isinstance(each, functions)):
        for node in ast.walk(function):
            for field in ("id", "attr", "name", "module"):
                names.update(str(getattr(node, field, "")).split("."))
    return names
