"""Finding the attributes and variables of the user's that a call of the trainer has changed."""

import hashlib
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from livefit.pickling.compat import COMPILED, bytes_of_storage, memory_of
from livefit.pickling.picklers import Pickler
from livefit.rank.compat.lightning_internals import BOOKKEEPING
from livefit.rank.compat.torch_internals import LAYER_CONTENTS, REBUILT

# Lightning, torch and livefit attach these while they run.
_IGNORED = {"log", "log_dict", "log_metrics", *BOOKKEEPING, *COMPILED, *REBUILT}
_MISSING = object()


class Changes(NamedTuple):
    values: dict[str, Any]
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

    def _now(self) -> dict[str, Any]:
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

        with suppress(Exception):  # an open file or a progress bar cannot travel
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
