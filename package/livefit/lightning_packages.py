"""Lightning ships as two packages with the same code: `lightning` and `pytorch_lightning`.

A user's classes may come from either. A rank has only `lightning`, under both names.
"""

import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from livefit.errors import OptionError

LIGHTNING, PYTORCH_LIGHTNING = "lightning.pytorch", "pytorch_lightning"
_TWINS = {PYTORCH_LIGHTNING: LIGHTNING, "lightning_fabric": "lightning.fabric"}
_ORIGINALS = {twin: name for name, twin in _TWINS.items()}


def classes(name: str) -> tuple[type, ...]:
    """Return a class such as "callbacks.Timer" from each package that has been imported."""
    packages = (each for each in (LIGHTNING, PYTORCH_LIGHTNING) if each in sys.modules)
    return tuple(class_in(package, name) for package in packages)


def class_in(package: str, name: str) -> Any:
    module, _, kind = f"{package}.{name}".rpartition(".")
    return getattr(import_module(module), kind)


def is_a(item: Any, name: str) -> bool:
    return isinstance(item, classes(name))


def overrides(module: Any, hook: str) -> bool:
    """Whether a module or a data module has its own version of a hook."""
    helpers = import_module(f"{package_of(module)}.utilities.model_helpers")
    return bool(helpers.is_overridden(hook, module))


def package_of(item: Any) -> str | None:
    """Return the package of its base classes. None stands for neither of them, or both."""
    modules = [f"{each.__module__}." for each in type(item).__mro__]
    packages = (LIGHTNING, PYTORCH_LIGHTNING)
    found = [name for name in packages if any(each.startswith(f"{name}.") for each in modules)]
    return found[0] if len(found) == 1 else None


def common_package(parts: Iterable[Any]) -> str:
    """Return the one package that a module, its data, callbacks, loggers and plugins come from."""
    names: dict[str, dict[str, None]] = {}
    for part in parts:
        if package := package_of(part):
            names.setdefault(package, {})[type(part).__name__] = None
    if len(names) > 1:
        origins = "; ".join(f"from {name}: {', '.join(each)}" for name, each in names.items())
        raise OptionError(
            f"The job mixes Lightning's two packages, whose classes do not know each other "
            f"({origins}). Import them all from one of the two."
        )
    if PYTORCH_LIGHTNING not in names:
        return LIGHTNING
    ours, theirs = (import_module(name).__version__ for name in (LIGHTNING, PYTORCH_LIGHTNING))
    if ours.split(".")[:2] != theirs.split(".")[:2]:
        raise OptionError(
            f"pytorch_lightning is at version {theirs} and lightning at {ours}, and livefit needs "
            f"them to match: pip install pytorch-lightning=={ours}"
        )
    return PYTORCH_LIGHTNING


def in_pytorch_lightning(module: str) -> str:
    """Return the name that a module of `lightning` has in `pytorch_lightning`."""
    return _renamed(module, _ORIGINALS)


def in_lightning(module: str) -> str:
    return _renamed(module, _TWINS)


def twin_class(kind: type, package: str) -> type:
    """Return the class of the same name in `package`."""
    module = _renamed(kind.__module__, _ORIGINALS if package == PYTORCH_LIGHTNING else _TWINS)
    return class_in(module, kind.__name__)


def merge_packages() -> None:
    """From now on, importing `pytorch_lightning` gives the modules of `lightning`."""
    sys.meta_path.insert(0, _TwinFinder())


class _TwinFinder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        twin = _renamed(name, _TWINS)
        return ModuleSpec(name, self) if twin != name and find_spec(twin) else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_renamed(module.__name__, _TWINS))


def _renamed(module: str, names: dict[str, str]) -> str:
    for old, new in names.items():
        if f"{module}.".startswith(f"{old}."):
            return new + module.removeprefix(old)
    return module
