"""The run's log of events, one JSON object a line, and the index that keeps opening it quick.

The index is a cache. A part that is missing, damaged or of another log is made again from the log.
"""

import json
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np

from livefit.files import appearing_whole
from livefit.runs.recorded import events as index
from livefit.runs.recorded.digest import ControlEvent, Digest

_INDEX = "index"
_encode = json.JSONEncoder(separators=(",", ":")).encode
FORMAT_VERSION = 2
BLOCK_BYTES = 2**21
_CHECKED_BYTES = 4096
_NPY_PREFIX = 10  # the bytes before the line of text that describes an array


class EventWriter:
    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("ab")
        self._size = self._file.tell()
        if self._size:  # a killed writer may have left half a line
            self._size += self._file.write(b"\n")

    def write(self, kind: str, step: int, **fields: Any) -> None:
        self.write_all([{"kind": kind, "step": step, "time": round(time.time(), 3), **fields}])

    def write_all(self, events: Iterable[dict[str, object]]) -> None:
        """Append events with one call to the system, which costs more than encoding them."""
        first = index.block_at(self._size)
        self._size += self._file.write("".join(f"{_encode(each)}\n" for each in events).encode())
        self._file.flush()
        for block in range(first, index.block_at(self._size)):
            with self._path.open("rb") as log:
                index.read_block(log, self._path.with_name(_INDEX), index.block_start(log, block))

    def close(self) -> None:
        self._file.close()


class EventReader:
    """Reads what was appended since its last call, a block at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def read_next(self) -> Digest | None:
        try:
            with self._path.open("rb") as log:
                start = self._offset
                digest, self._offset = index.read_block(log, self._path.with_name(_INDEX), start)
        except FileNotFoundError:
            return None
        return digest if self._offset > start else None


def block_at(offset: int) -> int:
    return offset // BLOCK_BYTES


def read_block(log: BinaryIO, folder: Path, start: int) -> tuple[Digest, int]:
    """Parse the whole lines from `start` to the end of its block, and return where they end."""
    boundary = (block_at(start) + 1) * BLOCK_BYTES
    log.seek(boundary - 1)
    is_finished = log.readline().endswith(b"\n")
    if not is_finished:
        log.seek(start)
        lines = log.read(boundary - start)
        lines = lines[: lines.rfind(b"\n") + 1]
        return Digest.parse(lines), start + len(lines)

    end = log.tell()
    log.seek(max(start, end - _CHECKED_BYTES))
    stamp = [FORMAT_VERSION, start, end, zlib.crc32(log.read(end - log.tell()))]
    file = folder / f"{block_at(start):06d}.npz"
    if (digest := _load(file, stamp)) is None:
        log.seek(start)
        digest = Digest.parse(log.read(end - start))
        if start == block_start(log, block_at(start)):
            with suppress(OSError):  # someone else's run, or a full disk
                _save(file, stamp, digest)
    return digest, end


def block_start(log: BinaryIO, block: int) -> int:
    log.seek(max(0, block * BLOCK_BYTES - 1))
    return log.tell() + len(log.readline()) if block else 0


def _save(file: Path, stamp: list[int], digest: Digest) -> None:
    counts = {name: len(series) for name, series in digest.series.items()}
    events = [event.as_json() for event in digest.control_events]
    header = {"stamp": stamp, "counts": counts, "turns": events, "to": digest.rewound_to}
    columns = digest.series.values()
    steps = np.frombuffer(b"".join(series.steps for series in columns), np.int64)
    file.parent.mkdir(exist_ok=True)
    with appearing_whole(file, sync=False) as draft, draft.open("wb") as content:
        np.savez(
            content,
            header=np.frombuffer(json.dumps(header).encode(), np.uint8),
            steps=steps.astype(np.min_scalar_type(steps.max(initial=0))),
            values=np.frombuffer(b"".join(series.values for series in columns), np.float64),
        )


def _load(file: Path, stamp: list[int]) -> Digest | None:
    try:
        with ZipFile(file) as archive:
            header = json.loads(_content(archive, "header").tobytes())
            if header["stamp"] != stamp:
                return None
            values, steps = _content(archive, "values"), _content(archive, "steps")
        # Steps are stored in the narrowest type that holds them, and each has a value of 8 bytes.
        width = len(steps) * 8 // len(values) if values else 8
        steps = np.frombuffer(steps, f"u{width}").astype(np.int64).view(np.uint8).data
        events = [ControlEvent(**each) for each in header["turns"]]
    except Exception:  # zipfile has many errors for damage, and the log has everything
        return None
    digest, first = Digest(control_events=events, rewound_to=header["to"]), 0
    for name, count in header["counts"].items():
        digest.series[name].steps.frombytes(steps[first : first + 8 * count])
        digest.series[name].values.frombytes(values[first : first + 8 * count])
        first += 8 * count
    return digest


def _content(archive: ZipFile, name: str) -> memoryview:
    """An array's bytes. `np.load` takes twice as long, to parse its header and copy it."""
    stored = archive.read(f"{name}.npy")
    return memoryview(stored)[stored.index(b"\n", _NPY_PREFIX) + 1 :]
