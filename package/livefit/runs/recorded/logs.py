"""A rank's output, of which the start and the newest part are kept.

`rank-N.log` only grows, up to its limit. What comes after that is in `rank-N.newest.log`, which is
small and replaced whole. So both can be mirrored like any other file of their kind.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from livefit.files import appearing_whole

START_BYTES = 10_000_000
NEWEST_BYTES = 250_000
NEWEST_SUFFIX = ".newest.log"

_FULL = "\n[livefit: this log is full. The newest output is in {}.]\n"
_CUT = b"[livefit: %d bytes of output were cut here.]\n"
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CUT_PATTERN = re.compile(rb"\[livefit: (\d+) bytes of output were cut here\.\]\n")


class LogWriter:
    """Append to what earlier attempts wrote. On a full disk, output is lost without an error."""

    def __init__(self, path: Path) -> None:
        self._file, self._newest_path = path.open("ab", buffering=0), newest_part(path)
        self._newest, self._cut, self._is_saved = bytearray(_end_of(self._newest_path)), 0, True
        if note := _CUT_PATTERN.match(self._newest):
            self._cut = int(note[1])
            del self._newest[: note.end()]

    def write(self, output: bytes) -> None:
        room = START_BYTES - self._file.tell()
        if room > 0:
            note = _FULL.format(self._newest_path.name) if len(output) >= room else ""
            with suppress(OSError):
                self._file.write(output[:room] + note.encode())
        if rest := output[max(room, 0) :]:
            self._newest += rest
            self._cut += max(0, len(self._newest) - NEWEST_BYTES)
            del self._newest[:-NEWEST_BYTES]
            self._is_saved = False

    def save_newest(self) -> None:
        if not self._is_saved:
            with suppress(OSError), appearing_whole(self._newest_path, sync=False) as draft:
                draft.write_bytes((_CUT % self._cut if self._cut else b"") + self._newest)
                self._is_saved = True

    def close(self) -> None:
        self._file.close()


def newest_part(log: Path) -> Path:
    return log.with_suffix(NEWEST_SUFFIX)


def read_end(log: Path, count: int) -> str:
    """The last `count` bytes that are kept of a rank's output."""
    newest = _end_of(newest_part(log), count)
    return (_end_of(log, count - len(newest)) + newest).decode(errors="replace")


def last_lines(log: Path, count: int | None) -> str:
    """Return lines as a terminal would leave them: with no colours, and a bar's last state only."""
    text = read_end(log, 2 * START_BYTES if count is None else max(2**16, 2000 * count))
    lines = _ESCAPES.sub("", text).removesuffix("\n").split("\n")
    lines = lines[0 if count is None else max(0, len(lines) - count) :]
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def _end_of(path: Path, count: int = 2 * NEWEST_BYTES) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - count))
        return file.read(count)
    return b""


class LogReader:
    """Read the lines that were added to a rank's log since the last call."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def skip_to_end(self) -> None:
        with suppress(FileNotFoundError):
            self._offset = self._path.stat().st_size

    def read(self, *, is_last: bool) -> str:
        added = b""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            added = file.read()
        if not is_last:  # a progress bar ends its lines with a carriage return
            added = added[: max(added.rfind(b"\n"), added.rfind(b"\r")) + 1]
        self._offset += len(added)
        return added.decode(errors="replace")
