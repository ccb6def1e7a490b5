"""What a module's source says that its variables hold once it is imported."""

import ast
import builtins
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from livefit.caller import is_users_file
from livefit.runs.code import module_of

# Calling these again changes nothing, and gives what it gave at the import.
_HARMLESS = {
    *("int", "float", "str", "bool", "len", "min", "max", "round", "sqrt", "lower", "split"),
    *("dict", "list", "tuple", "set", "range", "getenv", "environ.get", "cpu_count"),
    *("Path", "home", "join", "dirname", "abspath", "expanduser", "resolve", "absolute"),
    *("device", "is_available", "device_count"),
}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def first_values(body: list[ast.stmt], outer: Mapping[str, Any]) -> dict[str, object]:
    """Work out the assignments that need none of the user's code. `outer` has the other names."""
    known: dict[str, object] = {}
    for statement in body:
        if isinstance(statement, _DEFINITIONS):
            continue
        found = _assigned(statement, {**outer, **known})
        for node in ast.walk(statement) if not found else ():
            if isinstance(node, ast.Name) and _may_change(node, known):
                known.pop(node.id, None)
        known |= found
    return known


def library_names(module: ModuleType) -> dict[str, object]:
    """Return the names in a module that stand for Python's or a library's code."""
    names = vars(builtins) | {"__file__": module.__file__}
    for name, value in vars(module).items():
        home = module_of(value)
        if home and not is_users_file(getattr(home, "__file__", None) or "<frozen"):
            names[name] = value
        elif name != "__file__":
            names.pop(name, None)
    return names


def _assigned(statement: ast.stmt, scope: dict[str, object]) -> dict[str, object]:
    if not (isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value):
        return {}
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    names = [each.id for each in targets if isinstance(each, ast.Name)]
    calls = (each for each in ast.walk(statement.value) if isinstance(each, ast.Call))
    if len(names) == len(targets) and all(map(_is_harmless, calls)):
        with suppress(Exception):  # it needs a name that is not in the scope
            code = compile(ast.Expression(statement.value), "<first value>", "eval")
            return dict.fromkeys(names, eval(code, scope | {"__builtins__": {}}))
    return {}


def _is_harmless(call: ast.Call) -> bool:
    parts = ast.unparse(call.func).split(".")
    return parts[-1] in _HARMLESS or ".".join(parts[-2:]) in _HARMLESS


def _may_change(name: ast.Name, known: dict[str, object]) -> bool:
    return not isinstance(name.ctx, ast.Load) or isinstance(known.get(name.id), list | dict | set)
