"""Naming what a call has changed in a rank and cannot hand back: globals, and datasets."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from livefit.caller import is_users_file
from livefit.loading.loaders import flattened
from livefit.pickling.culprit import variables_of
from livefit.rank.attributes import Snapshot
from livefit.rank.job import Job
from livefit.runs.code import module_of, users_modules

_Read = Callable[[], Mapping[str, Any]]


class LeftBehind:
    def __init__(self, job: Job, refer: Callable[[Any], Any], returning: set[int]) -> None:
        """`returning` has the ids of the values that go back as attributes."""

        def refer_or_pass(item: Any) -> Any:  # code has snapshots of its own
            return id(item) if _is_code(item) or id(item) in returning else refer(item)

        self._snapshots = [(name, Snapshot(read, refer_or_pass)) for name, read in _places(job)]

    def names(self) -> list[str]:
        found: dict[str, None] = {}
        for owner, snapshot in self._snapshots:
            changes = snapshot.changes()
            for name in (*changes.values, *changes.left_out):
                found[f"{owner}.{name}" if owner else name] = None
        return list(found)


def _places(job: Job) -> Iterator[tuple[str, _Read]]:
    functions = [each for each in job.functions if is_users_file(each.__code__.co_filename)]
    yield "", partial(_variables, functions)
    owners = [*(job.shared or ()), *_datasets([job.train_data, job.val_data])]
    kinds = dict.fromkeys(kind for each in owners for kind in type(each).__mro__)
    used = [each for function in functions for each in variables_of(function).values()]
    modules = users_modules(filter(None, map(module_of, [*kinds, *used])))
    for module in modules:
        yield module.__name__, partial(_public, module)
    for kind in kinds:
        if kind in job.definitions.values() or sys.modules.get(kind.__module__) in modules:
            yield kind.__name__, partial(_public, kind)
    for dataset in _datasets([job.train_data, job.val_data]):
        yield type(dataset).__name__, partial(vars, dataset)


def _variables(functions: list[FunctionType]) -> dict[str, Any]:
    """Two functions may have different variables of one name, so each name has a list."""
    found: dict[str, dict[int, Any]] = {}
    for function in functions:
        for name, value in variables_of(function).items():
            found.setdefault(name, {})[id(value)] = value
    return {
        name: next(iter(values.values())) if len(values) == 1 else list(values.values())
        for name, values in found.items()
    }


def _public(owner: Any) -> dict[str, Any]:
    """Private names are left out, as they are mostly caches."""
    members = vars(owner).items()
    return {
        name: value
        for name, value in members
        if not (name.startswith("_") or _is_code(value) or hasattr(type(value), "__get__"))
    }


def _is_code(item: Any) -> bool:
    return issubclass(type(item), type | FunctionType | ModuleType)


def _datasets(data: list[Any]) -> list[Any]:
    found: dict[int, Any] = {}
    waiting = [getattr(loader, "dataset", loader) for each in data for loader in flattened(each)]
    while waiting:
        dataset = waiting.pop()
        if isinstance(dataset, Subset | ConcatDataset):
            waiting += [dataset.dataset] if isinstance(dataset, Subset) else dataset.datasets
        elif hasattr(dataset, "__dict__") and not hasattr(dataset, "prepare_data"):
            found[id(dataset)] = dataset
    return [each for each in found.values() if not type(each).__module__.startswith("livefit.")]
