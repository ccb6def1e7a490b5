"""The values that the caller has in its own modules, as after `config.SCALE = 0`.

A rank imports those modules anew. So a job takes along each value that is not what the source
gives, and each that the source computes and that the job's code reads. Of any other object it takes
a copy that a rank uses only if its own is another, or else just a fingerprint.
"""

import ast
import sys
import zlib
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from enum import Enum
from functools import lru_cache
from importlib import import_module
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from livefit.caller import is_users_class, is_users_file
from livefit.launch.job_pickling import is_unimportable
from livefit.launch.surroundings.first_values import first_values, library_names
from livefit.launch.surroundings.other_objects import Described, describe_object, fingerprint
from livefit.launch.surroundings.plain_values import is_plain, is_secret, is_simple
from livefit.pickling.picklers import loads
from livefit.runs.code import imports_of, parsed, source_of, users_modules

Place = tuple[str, ...]
"""The attributes or keys that lead from a module to a value."""
Value = tuple[str, Place, Any, int | None]
"""A module, a place and its value. One that the source computes has that source's checksum."""

_MOST_KEYS, _DEEPEST = 200, 5


def changed_values(
    reached: Iterable[ModuleType], names: set[str]
) -> tuple[list[Value], list[Value]]:
    """Return values and other objects. `names` are in the code that travels with the job."""
    modules = users_modules(reached)
    read = names.union(*(_names_read(source_of(each)) for each in modules))
    imported_later = (e for name, e in sys.modules.copy().items() if name.split(".")[-1] in read)
    modules = users_modules([*modules, *filter(_is_module, imported_later)])
    read = read.union(*(_names_read(source_of(each)) for each in modules))
    read_whole = [vars(e).get(n) if n else e for e in modules for n in _looked_into(source_of(e))]
    values: list[Value] = []
    objects: list[Value] = []
    for module in modules:
        if module.__name__ != "__main__" and not is_unimportable(module):
            name, source = module.__name__, source_of(module)
            body, checksum = parsed(source).body, _checksum(module)
            used = set(vars(module)) if any(each is module for each in read_whole) else read
            for place, value, is_certain in _changed(module, body, library_names(module), used):
                if is_certain or is_plain(value):
                    values.append((name, place, value, None if is_certain else checksum))
                else:
                    objects.append((name, place, tuple(describe_object(value)), checksum))
    return values, objects


def adopt_objects(objects: list[Value], device: str) -> dict[str, Described]:
    """Return, by name, those that this process has made otherwise and that came with no copy."""
    others = {}
    for name, place, fields, checksum in objects:
        value = module = import_module(name)
        for key in place:
            value = _members(value).get(key)
        if checksum != _checksum(module):
            continue
        if (theirs := Described(*fields)).content is None:
            if fingerprint(value) != theirs.fingerprint:
                others[".".join([name, *place])] = theirs
        elif describe_object(value).content != theirs.content:
            adopt_values([(name, place, loads(theirs.content, device=device), None)])
    return others


def adopt_values(values: list[Value], undo: ExitStack | None = None) -> None:
    """A value that the source computes yields to an edit of that source."""
    for name, place, value, checksum in values:
        owner: Any = import_module(name)
        if checksum not in (None, _checksum(owner)):
            continue
        with suppress(KeyError):  # an edit has removed what held it
            for key in place[:-1]:
                owner = _members(owner)[key]
            if undo and place[-1] in _members(owner):
                undo.callback(_put, owner, place[-1], _members(owner)[place[-1]])
            _put(owner, place[-1], value)


def _changed(
    owner: Any, body: list[ast.stmt], outer: dict[str, object], read: set[str]
) -> Iterator[tuple[Place, Any, bool]]:
    """Yield the places in a module or a class, their values, and whether the caller set those."""
    first, is_module = first_values(body, outer), isinstance(owner, ModuleType)
    classes = {each.name: each for each in body if isinstance(each, ast.ClassDef)}
    for name, value in [] if isinstance(owner, type(Enum)) else list(vars(owner).items()):
        if name.startswith("_"):  # such as a cache, which each process fills for itself
            continue
        if issubclass(type(value), type | FunctionType) and value.__module__ == "__main__":
            if is_module:
                yield (name,), value, True
        elif name in classes and isinstance(value, type) and value.__name__ == name:
            for place, *rest in _changed(value, classes[name].body, outer | first, read):
                yield (name, *place), *rest  # type: ignore[misc]
        elif name in first and is_plain(value):
            if not _is_same(value, first[name]):
                yield (name,), value, True
        elif is_module and name in read and name in first and is_simple(first[name]):
            yield (name,), value, True
        elif (name in read or not is_module) and not _is_as_defined(name, value, owner):
            yield from ((place, each, False) for place, each in _parts((name,), value))


def _is_as_defined(name: str, value: Any, owner: Any) -> bool:
    """Whether an import or a definition has given it this name. A class's methods count as such."""
    if isinstance(owner, type) and hasattr(type(value), "__get__"):
        return True
    with suppress(Exception):  # a proxy may raise anything
        return _is_module(value) or (callable(value) and value.__name__ == name)
    return False


def _parts(place: Place, value: Any) -> Iterator[tuple[Place, Any]]:
    if _holds_settings(value):
        for name, each in _members(value).items() if len(place) < _DEEPEST else ():
            yield from _parts((*place, name), each) if not name.startswith("_") else ()
    elif not is_secret(place[-1], value):
        yield place, value


def _holds_settings(value: Any) -> bool:
    if type(value) is dict:
        return len(value) <= _MOST_KEYS and all(type(each) is str for each in value)
    kind = type(value)
    if callable(value) or issubclass(kind, Enum) or not kind.__dictoffset__:
        return False
    return issubclass(kind, Namespace | SimpleNamespace) or is_users_class(kind)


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


def _checksum(module: ModuleType) -> int:
    """Digest its source, and that of the user's modules that it imports values from."""
    imported = (
        e for e in imports_of(module) if is_users_file(getattr(e, "__file__", None) or "<frozen")
    )
    return zlib.crc32(b"".join(map(source_of, [module, *imported])))


@lru_cache(256)
def _names_read(source: bytes) -> set[str]:
    """Return the variables, attributes and modules that its functions use."""
    fields = ("id", "attr", "name", "module")
    texts = (str(getattr(node, each, "")) for node in _in_functions(source) for each in fields)
    return {name for text in texts for name in text.split(".")}


@lru_cache(256)
def _looked_into(source: bytes) -> set[str]:
    """Return the names that its functions give to `getattr` or `vars`, and "" for `globals()`."""
    calls = (node for node in _in_functions(source) if isinstance(node, ast.Call))
    return {
        ast.unparse(call.args[0]) if call.args else ""
        for call in calls
        if getattr(call.func, "id", "") in ("getattr", "vars", "globals")
    }


def _in_functions(source: bytes) -> Iterator[ast.AST]:
    for node in ast.walk(parsed(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield from ast.walk(node)
