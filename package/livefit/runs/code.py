"""The record of the user's code that a job runs, and how the code at hand differs from it.

Classes and functions from a notebook or a script travel with the job, so a run keeps them as they
were. Modules in files are imported by each attempt, as they are then.
"""

import ast
import hashlib
import inspect
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from importlib.util import resolve_name
from pathlib import Path
from tokenize import TokenError
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from pydantic import Field

from livefit.caller import is_users_file
from livefit.records import Record, read_record

NEW_CODE = ".code.pkl"
_MOST_FILES, _MOST_BYTES = 200, 500_000
_PLAIN = (bool, int, float, str, type(None))


class Member(Record):
    digest: str
    source: str = ""


class CodeRecord(Record):
    definitions: dict[str, dict[str, Member]] = Field(default_factory=dict)
    """Each class's methods and plain attributes. A function has one member, named ""."""
    files: dict[str, str] = Field(default_factory=dict)


class Edits(NamedTuple):
    definitions: list[str]
    """Such as "Net.training_step"."""
    files: list[str]


def code_versions(job: Path) -> list[Path]:
    return sorted(job.glob("code-*.json"))


def code_changes(job: Path) -> list[Path]:
    return sorted(job.glob(f"changes-*{NEW_CODE}"))


def read_code(job: Path, version: int | None = None) -> CodeRecord:
    """Versions count from 1, and None stands for the newest."""
    chosen = (read_record(file, CodeRecord) for file in code_versions(job)[:version][-1:])
    return next(chosen, None) or CodeRecord()


def save_code(record: CodeRecord, job: Path) -> None:
    record.write(job / f"code-{len(code_versions(job)):04d}.json")


def describe_code(pickled: Iterable[Any], imported: Iterable[ModuleType]) -> CodeRecord:
    """Describe the definitions that were pickled, and the user's modules that `imported` reach."""
    definitions: dict[str, dict[str, Member]] = {}
    for item in pickled:
        if item.__module__ == "__main__" and item.__qualname__.isidentifier():
            definitions.setdefault(item.__qualname__, _members(item, with_source=True))
    files = (str(module.__file__) for module in users_modules(imported))
    return CodeRecord(definitions=definitions, files=read_files(files))


def read_files(paths: Iterable[str]) -> dict[str, str]:
    texts = {}
    for path in paths:
        with suppress(OSError):
            if Path(path).stat().st_size <= _MOST_BYTES:
                texts[path] = Path(path).read_text("utf-8", errors="replace")
    return texts


def current_definitions(names: Iterable[str]) -> dict[str, object]:
    """Return the classes and functions that these names now stand for in the notebook or script."""
    found = {name: vars(sys.modules["__main__"]).get(name) for name in names}
    return {
        name: item
        for name, item in found.items()
        if isinstance(item, type | FunctionType) and item.__module__ == "__main__"
    }


def find_edits(record: CodeRecord) -> Edits:
    definitions = []
    for name, item in current_definitions(record.definitions).items():
        old, new = record.definitions[name], _members(item)
        for member in old | new:
            if getattr(old.get(member), "digest", "") != getattr(new.get(member), "digest", ""):
                definitions.append(f"{name}.{member}".rstrip("."))
    return Edits(definitions, edited_files(record))


def edited_files(record: CodeRecord) -> list[str]:
    return [path for path, text in read_files(record.files).items() if text != record.files[path]]


def edited_since_import(used: Iterable[Any]) -> list[str]:
    """Return the files that no longer define these as this process has them."""
    compiled: dict[str, set[str]] = {}
    edited: dict[str, None] = {}
    for item in used:
        module: Any = sys.modules.get(item.__module__)
        # Other loaders, such as pytest's, rewrite the code that they import.
        if type(getattr(module, "__loader__", None)) is not SourceFileLoader:
            continue
        if item.__module__ == "__main__" or not is_users_file(file := module.__file__):
            continue
        if file not in compiled:
            compiled[file] = set()
            with suppress(OSError, SyntaxError, ValueError):
                code = compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
                compiled[file] = set(map(_digest, _nested(code)))
        codes = (each.__code__ for each in _functions(item).values())
        if any(each.co_filename == file and _digest(each) not in compiled[file] for each in codes):
            edited[file] = None
    return list(edited)


def users_modules(first: Iterable[ModuleType]) -> list[ModuleType]:
    """Return those that are no library's, with the modules of that kind that they import."""
    found: list[ModuleType] = []
    waiting = list(first)
    met = set()
    while waiting and len(found) < _MOST_FILES:
        module = waiting.pop()
        file = str(vars(module).get("__file__"))
        if module not in met and file.endswith(".py") and is_users_file(file):
            found.append(module)
            waiting += filter(None, map(module_of, list(vars(module).values())))
            waiting += imports_of(module)
        met.add(module)
    return found


def imports_of(module: ModuleType) -> list[ModuleType]:
    """Read its source, since `from settings import SCALE` leaves no trace of the module."""
    names = []
    for node in parsed(source_of(module)).body:
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # an edit has added a relative import to a script
                home = resolve_name("." * node.level + (node.module or ""), module.__package__)
                names += [home, *(f"{home}.{each.name}" for each in node.names)]
    return [each for each in map(sys.modules.get, names) if isinstance(each, ModuleType)]


def source_of(module: ModuleType) -> bytes:
    with suppress(OSError):
        return Path(str(module.__file__)).read_bytes()
    return b""


@lru_cache(256)
def parsed(source: bytes) -> ast.Module:
    with suppress(SyntaxError, ValueError):  # a rank reports that, when it imports the file
        return ast.parse(source)
    return ast.parse("")


def module_of(item: Any) -> ModuleType | None:
    if issubclass(type(item), ModuleType):
        return item
    is_defined = issubclass(type(item), type | FunctionType) and item.__module__ != "__main__"
    return sys.modules.get(str(item.__module__)) if is_defined else None


def listed_edits(names: list[str]) -> str:
    """Return the subject of a sentence, as in "a and b have"."""
    shown = [Path(name).name for name in names[:4]]
    shown += [f"{len(names) - 4} more"] * (len(names) > 4)
    return f"{', '.join(shown[:-1])} and {shown[-1]} have" if shown[1:] else f"{shown[0]} has"


def names_read(classes: Iterable[type], unless_in: Collection[str]) -> set[object]:
    """Return the names and texts in the user's methods, and in the functions that those call."""
    names: set[object] = set()
    methods = (each for kind in classes for each in _functions(kind).items())
    waiting, met = [function for name, function in methods if name not in unless_in], set()
    while waiting:
        if (function := waiting.pop()) not in met and is_users_file(function.__code__.co_filename):
            met.add(function)
            for code in _nested(function.__code__):
                names |= {*code.co_names, *(e for e in code.co_consts if isinstance(e, str))}
                called = map(function.__globals__.get, code.co_names)
                waiting += [each for each in called if isinstance(each, FunctionType)]
    return names


def _functions(item: Any) -> dict[str, FunctionType]:
    members = dict(vars(item)) if isinstance(item, type) else {"": item}
    found = {}
    for name, member in members.items():
        member = member.fget if isinstance(member, property) else member
        if isinstance(member, FunctionType | staticmethod | classmethod):
            found[name] = inspect.unwrap(getattr(member, "__func__", member))  # type: ignore[arg-type]
    return {name: each for name, each in found.items() if isinstance(each, FunctionType)}


def _members(item: Any, *, with_source: bool = False) -> dict[str, Member]:
    attributes = vars(item).items() if isinstance(item, type) else ()
    members = {
        name: Member(digest=repr(value), source=f"{name} = {value!r}")
        for name, value in attributes
        if type(value) in _PLAIN and not name.startswith("_")
    }
    for name, function in _functions(item).items():
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        digest = _digest(function.__code__, [each for each in defaults if type(each) in _PLAIN])
        members[name] = Member(digest=digest)
        with suppress(OSError, SyntaxError, TokenError):
            source = inspect.getsource(function) if with_source else ""
            members[name] = Member(digest=digest, source=source)
    return members


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _nested(each)


def _digest(code: CodeType, defaults: object = ()) -> str:
    """It depends on what the code does, and not on its comments, its lines or its cell."""

    def plain(constant: Any) -> Any:
        if isinstance(constant, frozenset):
            return sorted(map(repr, constant))
        return _digest(constant) if isinstance(constant, CodeType) else constant

    parts = code.co_code, code.co_names, code.co_varnames, [*map(plain, code.co_consts)], defaults
    return hashlib.blake2s(repr(parts).encode(), digest_size=8).hexdigest()
