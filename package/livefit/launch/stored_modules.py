"""Importing the user's files as a run has stored them, so that old weights get their old code."""

import ast
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import psutil

from livefit.runs.code import code_versions, edited_since_import, parsed, read_code, read_files


class _StoredLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, text: str) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self._text.encode(), f"{self.path} (as trained)", "exec", dont_inherit=True)


class _StoredFinder:
    def __init__(self, texts: dict[str, str]) -> None:
        self._texts = texts

    def find_spec(self, name: str, path: Sequence[str] | None, *args: Any) -> ModuleSpec | None:
        if (spec := PathFinder.find_spec(name, path)) and spec.origin in self._texts:
            spec.loader = _StoredLoader(name, spec.origin, self._texts[spec.origin])
            return spec
        return None


def edited_since(job: Path, version: int) -> set[str]:
    """Return the files whose code on the disk is another than in that version of the job."""
    stored = read_code(job, version).files
    return _differing(stored, read_files(stored))


def outdated_files(job: Path, version: int) -> dict[str, str]:
    """Return the stored text of each file from which this process might get other code."""
    stored, edited = read_code(job, version).files, edited_since(job, version)
    modules = _modules(stored).values()
    # It may have imported any version of a file that was saved after it began.
    began, files = psutil.Process().create_time(), (Path(str(each.__file__)) for each in modules)
    recent = {str(each) for each in files if each.exists() and each.stat().st_mtime > began}
    for other in range(len(code_versions(job))):
        edited |= _differing(stored, read_code(job, other + 1).files) & recent
    classes = [
        each for module in modules for each in vars(module).values() if isinstance(each, type)
    ]
    edited |= set(edited_since_import(classes)) & stored.keys()
    while users := {  # whose imports would still give them the newer code
        path
        for path in stored.keys() - edited
        if any(_module_name(each) in stored[path] for each in edited)
    }:
        edited |= users
    return {path: stored[path] for path in edited}


@contextmanager
def importing_as_stored(texts: dict[str, str]) -> Iterator[None]:
    """The modules that the process has imported itself are the same afterwards."""
    finder, own = _StoredFinder(texts), _modules(texts)
    _forget(own)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _forget(_modules(texts))
        sys.modules.update(own)
        for name, module in own.items():
            package, _, last = name.rpartition(".")
            if package in sys.modules:
                setattr(sys.modules[package], last, module)


def _differing(stored: dict[str, str], texts: dict[str, str]) -> set[str]:
    edited = (path for path, text in texts.items() if stored.get(path, text) != text)
    return {path for path in edited if _code(texts[path]) != _code(stored[path])}


def _modules(paths: dict[str, str]) -> dict[str, ModuleType]:
    modules = sys.modules.copy().items() if paths else ()
    files = ((name, each, getattr(each, "__dict__", {}).get("__file__")) for name, each in modules)
    return {name: each for name, each, file in files if file in paths and name != "__main__"}


def _forget(modules: dict[str, ModuleType]) -> None:
    for name, module in modules.items():
        package, _, last = name.rpartition(".")
        if getattr(sys.modules.get(package), last, None) is module:
            delattr(sys.modules[package], last)
        del sys.modules[name]


def _module_name(path: str) -> str:
    return file.parent.name if (file := Path(path)).stem == "__init__" else file.stem


def _code(text: str) -> str:
    return ast.dump(parsed(text.encode()))
