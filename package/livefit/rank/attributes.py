"""Finding what a call has changed in the user's objects, and naming what cannot go back."""

import hashlib
import math
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from livefit.caller import is_users_file
from livefit.loading.loaders import flattened
from livefit.pickling.compat import COMPILED, bytes_of_storage, memory_of
from livefit.pickling.culprit import variables_of
from livefit.pickling.picklers import CANNOT_PICKLE, Pickler
from livefit.rank.compat.lightning_internals import BOOKKEEPING
from livefit.rank.compat.torch_internals import LAYER_CONTENTS, REBUILT
from livefit.rank.job import Job
from livefit.runs.code import module_of, users_modules

# Lightning, torch and livefit attach these while they run.
_IGNORED = {"log", "log_dict", "log_metrics", *BOOKKEEPING, *COMPILED, *REBUILT}
_MISSING = object()
_Read = Callable[[], Mapping[str, Any]]


class Changes(NamedTuple):
    values: dict[str, object]
    mutated: list[str]
    """Those of `values` that are still the same object, with other contents."""
    deleted: list[str]
    left_out: list[str]
    """Those that have changed, and cannot be pickled or are too large."""


class _Digest(NamedTuple):
    content: object
    """None if the value cannot be pickled."""
    size: int = 0


class Snapshot:
    """Named values at one moment. `refer` names the objects that are not looked into."""

    def __init__(
        self,
        read: Callable[[], Mapping[str, Any]],
        refer: Callable[[Any], Any],
        limit: float = math.inf,
    ) -> None:
        self._read, self._refer, self._limit = read, refer, limit
        self.values = self._now()
        self._digests = {name: self._digest(each) for name, each in self.values.items()}

    @classmethod
    def of(cls, owner: Any, refer: Callable[[Any], Any], limit: float = math.inf) -> "Snapshot":
        return cls(lambda: vars(owner), refer, limit)

    def changes(self) -> Changes:
        now = self._now()
        changes = Changes({}, [], list(self.values.keys() - now.keys()), [])
        for name, value in now.items():
            is_same, digest = value is self.values.get(name, _MISSING), self._digest(value)
            if digest == self._digests.get(name) and (is_same or digest.content is not None):
                continue
            if digest.content is None or (digest.size > self._limit and name not in LAYER_CONTENTS):
                changes.left_out.append(name)
            else:
                changes.values[name] = value
                changes.mutated.extend([name] if is_same else [])
        return changes

    def _now(self) -> dict[str, object]:
        return {name: each for name, each in self._read().items() if name not in _IGNORED}

    def _digest(self, value: Any) -> _Digest:
        if isinstance(value, dict | set) and not value:  # each layer has a dozen of these
            return _Digest(0)
        file: Any = _Hashing()

        def refer(item: Any) -> Any:
            if memory_of(item):
                return file.checksum(bytes_of_storage(item).cpu().numpy())
            if type(item) is np.ndarray and not item.dtype.hasobject:
                return file.checksum(item)
            return self._refer(item)

        with suppress(*CANNOT_PICKLE):  # an open file or a progress bar cannot travel
            Pickler(file, refer=refer).dump(value)
            return _Digest(file.hash.digest(), file.size)
        return _Digest(None)


class _Hashing:
    """A file that only hashes and counts what is written to it."""

    def __init__(self) -> None:
        self.hash, self.size = hashlib.sha256(), 0

    def write(self, content: Any) -> None:
        view = memoryview(content)
        self.size += view.nbytes
        self.hash.update(view if view.c_contiguous else view.tobytes())

    def checksum(self, values: Any) -> str:
        """Pickling would copy an array, and a hash of it takes several times as long."""
        self.size += values.nbytes
        return f"{values.dtype} {values.shape} {zlib.crc32(values.ravel('K').view(np.uint8))}"


def references(objects: Sequence[Any], trainer: Any) -> Callable[[Any], Any]:
    """Return a `refer` that names each of `objects` by its place, and the trainer by -1."""
    places = {id(each): place for place, each in enumerate(objects)} | {id(trainer): -1}
    return lambda item: ("shared", places[id(item)]) if id(item) in places else None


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


def _variables(functions: list[FunctionType]) -> dict[str, object]:
    """Two functions may have different variables of one name, so each name has a list."""
    found: dict[str, dict[int, Any]] = {}
    for function in functions:
        for name, value in variables_of(function).items():
            found.setdefault(name, {})[id(value)] = value
    return {
        name: next(iter(values.values())) if len(values) == 1 else list(values.values())
        for name, values in found.items()
    }


def _public(owner: Any) -> dict[str, object]:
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
