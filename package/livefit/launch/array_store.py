"""A job's arrays, as files beside its pickle that the runs of one root share by hard links.

No folder owns a shared file, so its space is freed when the last run that has it is deleted.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from livefit.files import link_or_copy, read_json, write_json

LARGE_BYTES = 2**20
_INDEX = "arrays.json"
_JOBS = ("*/job", "*/recipe", "*/trial-*/job")
_SAMPLES, _PIECE_BYTES = 4096, 2**22


class ArrayStore:
    def __init__(self, folder: Path, root: Path | None) -> None:
        self._folder, self._root = folder, root
        self._numbers = count()
        self._index: defaultdict[str, list[str]] = defaultdict(list)
        """The large files of this job, by a digest of some of their bytes."""
        self._known: defaultdict[str, list[Path]] = defaultdict(list)
        self._unread = chain.from_iterable(map(root.glob, _JOBS)) if root else iter(())
        self._pack, self._pack_name = bytearray(), ""
        self._held = ExitStack()

    def add(self, values: NDArray[Any]) -> str:
        """Store an array as a file of its own, and return the file's name."""
        name = self._new_name()
        self._write(name, values)
        return name

    def add_bytes(self, values: NDArray[Any]) -> tuple[str, int]:
        """Return the file and the offset of these bytes. Small arrays are packed together."""
        content = _bytes_of(values)
        if content.nbytes >= LARGE_BYTES:
            return self.add(content), 0
        self._pack_name = self._pack_name or self._new_name()
        place = self._pack_name, len(self._pack)
        self._pack += content.data
        if len(self._pack) >= LARGE_BYTES:
            self.end_pack()
        return place

    def end_pack(self) -> None:
        """Keep what follows out of this pack, so that a job with other data can share it."""
        if self._pack_name:
            self._write(self._pack_name, np.frombuffer(self._pack, np.uint8))
            self._pack, self._pack_name = bytearray(), ""

    def close(self) -> None:
        with self._held:
            self.end_pack()
            if self._index:
                write_json(self._folder / _INDEX, self._index)

    def _new_name(self) -> str:
        return f"array-{next(self._numbers)}.npy"

    def _write(self, name: str, values: NDArray[Any]) -> None:
        """A sample finds the candidates and all bytes confirm one, which is quicker than a hash."""
        file = self._folder / name
        if values.nbytes < LARGE_BYTES:
            np.save(file, values)
            return
        if not self._index:
            self._wait_for_other_writers()
        values = values if values.flags.fnc else np.ascontiguousarray(values)
        content = _bytes_of(values)
        layout = repr((values.dtype, values.shape, values.flags.fnc)).encode()
        digest = f"{zlib.crc32(layout + content[:: len(content) // _SAMPLES | 1].tobytes()):08x}"
        if not any(_link_if_equal(each, values, file) for each in self._candidates(digest)):
            np.save(file, values)
        self._index[digest].append(name)
        self._known[digest].append(file)

    def _wait_for_other_writers(self) -> None:
        """Folds or trials that start together would each miss the others' files."""
        if self._root:
            with suppress(OSError, NotImplementedError):  # with no locks, they only share less
                self._held.enter_context(FileLock(lock := self._root / ".arrays.lock"))
                self._held.callback(_remove, lock)

    def _candidates(self, digest: str) -> Iterator[Path]:
        yield from self._known[digest]
        for job in self._unread:
            index = read_json(job / _INDEX) or {}
            for other, names in index.items():
                self._known[other] += [job / name for name in names]
            yield from (job / name for name in index.get(digest, ()))


def _remove(lock: Path) -> None:
    with suppress(OSError):
        lock.unlink()


def _link_if_equal(source: Path, values: NDArray[Any], destination: Path) -> bool:
    try:
        if not _holds(source, values):
            return False
        link_or_copy(source, destination)
    except (FileNotFoundError, PermissionError, ValueError, EOFError):  # deleted, or damaged
        return False
    return True


def _holds(file: Path, values: NDArray[Any]) -> bool:
    """The file is read in pieces, since a map of it would count as the caller's memory."""
    stored = np.load(file, mmap_mode="r")
    if any(getattr(stored, name) != getattr(values, name) for name in ("dtype", "shape")):
        return False
    content = _bytes_of(values)
    with file.open("rb") as theirs:
        theirs.seek(stored.offset)
        pieces = (content[at : at + _PIECE_BYTES] for at in range(0, len(content), _PIECE_BYTES))
        is_equal = all(theirs.read(len(piece)) == piece.tobytes() for piece in pieces)
    return is_equal and stored.flags.fnc == values.flags.fnc


def _bytes_of(values: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(values).ravel("K").view(np.uint8)
