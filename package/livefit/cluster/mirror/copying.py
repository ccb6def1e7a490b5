"""Copy a folder in bounded pieces, so that the copy can be interrupted and resumed anywhere."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from livefit.runs.recorded.logs import NEWEST_SUFFIX

PIECE_BYTES = 2**20

Listing = dict[str, tuple[int, int]]
"""Size and modification time in nanoseconds, by relative path."""
PieceRequest = tuple[str, int, int, int]
"""A file, an offset, a number of bytes, and the modification time that the offset is valid for."""
Piece = tuple[str, int, bytes, int, int]
"""A file, an offset, the bytes there, and the file's size and time."""


def list_files(root: str) -> Listing:
    listing = {}
    for folder, _, names in os.walk(root):
        for name in names:
            with suppress(FileNotFoundError):
                stat = (path := Path(folder, name)).stat()
                listing[str(path.relative_to(root))] = stat.st_size, stat.st_mtime_ns
    return listing


def read_pieces(root: str, requests: list[PieceRequest]) -> list[Piece]:
    """Read the pieces, skipping files that were removed or replaced since they were listed."""
    pieces = []
    for name, offset, count, expected in requests:
        with suppress(FileNotFoundError), _inside(root, name).open("rb") as file:
            stat = os.fstat(file.fileno())
            if offset == 0 or _is_append_only(name) or stat.st_mtime_ns == expected:
                content = os.pread(file.fileno(), count, offset)
                pieces.append((name, offset, content, stat.st_size, stat.st_mtime_ns))
    return pieces


def write_pieces(root: str, pieces: list[Piece]) -> None:
    """Write the pieces. A file other than a log gets its final name only once it is complete."""
    for name, offset, content, size, mtime in pieces:
        path = _inside(root, name if _is_append_only(name) else _part(name, mtime))
        for folder in reversed(Path(name).parents[:-1]):  # never the root, which may be deleted
            Path(root, folder).mkdir(exist_ok=True)
        path.touch()
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(content)
            if _is_append_only(name) or offset + len(content) < size:
                continue
            file.flush()
            if name.endswith(".ckpt"):
                os.fsync(file.fileno())
        os.utime(path, ns=(mtime, mtime))
        path.replace(_inside(root, name))


def copy(
    source: Listing,
    destination: Listing,
    read: Callable[[list[PieceRequest]], list[Piece]],
    write: Callable[[list[Piece]], None],
    seconds: float = float("inf"),
) -> bool:
    """Copy what `destination` lacks, small files first. Return False if `seconds` ran out."""
    deadline = time.monotonic() + seconds
    starts = {name: _resume_offset(name, source, destination) for name in source}
    missing = {name: start for name, start in starts.items() if start is not None}
    requests: list[PieceRequest] = []
    for name in sorted(missing, key=lambda name: source[name][0] - missing[name]):
        size, mtime = source[name]
        for offset in range(missing[name], max(size, 1), PIECE_BYTES):
            count = min(PIECE_BYTES, size - offset + 1024)  # it may have grown since the listing
            if sum(request[2] for request in requests) + count > PIECE_BYTES:
                write(read(requests))
                requests = []
                if time.monotonic() > deadline:
                    return False
            requests.append((name, offset, count, mtime))
    if requests:
        write(read(requests))
    return True


def _resume_offset(name: str, source: Listing, destination: Listing) -> int | None:
    """Return the offset from which a file must be copied, or None if it is up to date."""
    size, mtime = source[name]
    has, their_mtime = destination.get(name, (-1, 0))
    if _is_append_only(name):
        return max(has, 0) if has < size else None
    tolerance = 2 * 10**9 if their_mtime % 10**7 == 0 else 10**3  # some file systems round times
    if has == size and abs(mtime - their_mtime) < tolerance:
        return None
    return min(destination.get(_part(name, mtime), (0, 0))[0], max(0, size - 1))


def _is_append_only(name: str) -> bool:
    is_log = name.startswith("logs/rank-") and not name.endswith(NEWEST_SUFFIX)
    return name in ("events.jsonl", "layers.jsonl") or is_log or ".tfevents." in name


def _part(name: str, mtime: int) -> str:
    return str(Path(name).with_name(f".{Path(name).name}.{mtime}.part"))


def _inside(root: str, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"{name!r} is not a path inside the run's directory")
    return Path(root, name)
