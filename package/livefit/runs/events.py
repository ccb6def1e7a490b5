"""The run's log of events: one JSON object a line, appended by rank 0 alone."""

import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from livefit.runs import index
from livefit.runs.digest import Digest

_INDEX = "index"
_encode = json.JSONEncoder(separators=(",", ":")).encode


class EventWriter:
    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("ab")
        self._size = self._file.tell()
        if self._size:  # a killed writer may have left half a line
            self._size += self._file.write(b"\n")

    def write(self, kind: str, step: int, **fields: Any) -> None:
        self.write_all([{"kind": kind, "step": step, "time": round(time.time(), 3), **fields}])

    def write_all(self, events: Iterable[dict[str, Any]]) -> None:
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
