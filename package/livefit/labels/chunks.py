"""The chunks of a Zarr array of class numbers.

They are written here, since zarr neither syncs a chunk nor replaces several together.
"""

import gzip
import math
import secrets
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from io import BytesIO
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.indexing import within
from livefit.arrays.journal import Drafts, commit
from livefit.arrays.lazy import Box
from livefit.errors import FormatError

Key = tuple[int, ...]
Points = tuple[NDArray[np.intp], ...]
"""For each axis, the positions of some samples."""
Bytes = NDArray[np.uint8]

_IN_MEMORY = 256


class Chunks:
    def __init__(self, path: Path, shape: Sequence[int], size: Sequence[int]) -> None:
        self.path, self.shape, self.size = path, tuple(shape), tuple(size)

    def metadata(self) -> dict[str, object]:
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": "uint8",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.size}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": UNLABELLED,
            "codecs": [{"name": "bytes"}, {"name": "gzip", "configuration": {"level": 1}}],
        }

    def file(self, key: Key) -> Path:
        return self.path / ".".join(map(str, ("c", *key)))

    def box(self, key: Key) -> Box:
        sides = zip(key, self.size, self.shape, strict=True)
        return tuple(slice(n * size, min((n + 1) * size, end)) for n, size, end in sides)

    def parts(self, box: Box) -> Iterator[tuple[Key, Box, Box]]:
        """Yield each chunk that `box` meets, with their overlap in the chunk and in the box."""
        sides = zip(box, self.size, strict=True)
        for key in product(*(range(e.start // n, -(-e.stop // n)) for e, n in sides)):
            whole = self.box(key)
            pairs = zip(whole, box, strict=True)
            both = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
            yield key, within(both, whole), within(both, box)

    def load(self, file: Path) -> Bytes | None:
        """Return a read-only chunk, or None if it has no label."""
        try:
            with file.open("rb") as content:  # no whole chunk is longer than this
                return _decoded(content.read(2 * math.prod(self.size) + 1024), self.size)
        except FileNotFoundError:
            if self.path.is_dir():
                return None
            raise FormatError(f"{self.path} is gone. Put the labels' folder back.") from None
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
            raise FormatError(
                f"{file} is damaged. Restore it from a copy, or delete it to go on without the "
                "labels that it held."
            ) from error

    def read(self, box: Box) -> Bytes:
        values = np.full([side.stop - side.start for side in box], UNLABELLED, np.uint8)
        for key, in_chunk, in_box in self.parts(box):
            if (chunk := self.load(self.file(key))) is not None:
                values[in_box] = chunk[in_chunk]
        return values

    def checksums(self) -> dict[Key, int]:
        """Return a number for each chunk that has labels, which changes when they do."""
        files = ((file.name.split(".")[1:], file) for file in self.path.glob("c.*"))
        return {
            tuple(map(int, parts)): zlib.crc32(file.read_bytes())
            for parts, file in files
            if len(parts) == len(self.shape) and all(map(str.isdecimal, parts))
        }


class Changes:
    """Changed chunks are all written as drafts before any replaces its file."""

    def __init__(self) -> None:
        self._open: dict[tuple[Chunks, Key], Bytes] = {}
        self._drafts: Drafts = {}

    def chunk(self, chunks: Chunks, key: Key) -> Bytes:
        """Return a chunk to change, before the next call."""
        if (chunks, key) not in self._open:
            if len(self._open) >= _IN_MEMORY:
                self._write_drafts()
            file = self._drafts.get(chunks.file(key), chunks.file(key))
            old = chunks.load(file) if file else None
            self._open[chunks, key] = (
                np.full(chunks.size, UNLABELLED, np.uint8) if old is None else old.copy()
            )
        return self._open[chunks, key]

    def put(
        self, chunks: Chunks, points: Points, values: Bytes, expected: Bytes | None = None
    ) -> Bytes:
        """Set samples, or only those that hold `expected`. Return what they all held."""
        before = np.empty_like(values)
        grid = [-(-end // size) for end, size in zip(chunks.shape, chunks.size, strict=True)]
        cells, offsets = zip(*map(np.divmod, points, chunks.size), strict=True)
        numbers = np.ravel_multi_index(cells, grid)
        order = np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            if len(rows):
                chunk = self.chunk(chunks, tuple(int(each[rows[0]]) for each in cells))
                at = tuple(each[rows] for each in offsets)
                old = before[rows] = chunk[at]
                is_due = True if expected is None else old == expected[rows]
                chunk[at] = np.where(is_due, values[rows], old)
        return before

    def write(self, file: Path, content: bytes | None) -> None:
        """None deletes the file, as for a chunk that has no label left."""
        if earlier := self._drafts.pop(file, None):
            earlier.unlink()
        draft = file.with_name(f".{secrets.token_hex(6)}.draft")
        self._drafts[file] = None if content is None else draft
        if content is not None:
            draft.write_bytes(content)

    def commit(self, folder: Path) -> None:
        self._write_drafts()
        commit(folder, self._drafts)
        self._drafts = {}

    def discard(self) -> None:
        for draft in filter(None, self._drafts.values()):
            draft.unlink(missing_ok=True)

    def _write_drafts(self) -> None:
        for (chunks, key), values in self._open.items():
            is_empty = values.min() == UNLABELLED
            content = None if is_empty else gzip.compress(values.tobytes(), 1, mtime=0)
            self.write(chunks.file(key), content)
        self._open = {}


@lru_cache(_IN_MEMORY)
def _decoded(content: bytes, size: Key) -> Bytes:
    """It is cached by content, since a file's time is too coarse to show another's write."""
    with gzip.GzipFile(fileobj=BytesIO(content)) as file:  # a damaged one may inflate without end
        return np.frombuffer(file.read(math.prod(size) + 1), np.uint8).reshape(size)
