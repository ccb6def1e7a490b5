"""Reading horizons from the text files that interpretation programs export."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livefit.errors import DataError, MissingFileError, OptionError
from livefit.files import PathLike, absolute

_APART = re.compile(r"\s*[,;]\s*|\s+")
_CHARISMA = re.compile(r"INLINE\s*:?\s*(\S+)\s+XLINE\s*:?\s*(\S+)\s+\S+\s+\S+\s+(\S+)$", re.I)
_NAMED = re.compile(r'(?:"([^"]*)"|([^\W\d][^\s,;]*))[\s,;]+(?=[-+.\d])')
_COMMENTS = ("#", "!", "//")
_MOST_HEADINGS = 20


class Horizon(NamedTuple):
    name: str
    file: Path
    lines: NDArray[np.int64]
    """Where in the file each pick stands, counted from 1."""
    picks: NDArray[np.float64]
    """Rows of inline, crossline and time, or of five numbers, with x and y in either place."""


def read_horizons(
    files: PathLike | Sequence[PathLike], columns: Sequence[int] | None
) -> list[Horizon]:
    if columns is not None and not (
        np.shape(columns) == (3,) and np.isin(columns, range(99)).all() and len({*columns}) == 3
    ):
        raise OptionError(f"columns is three different places, as in (0, 1, 4), not {columns!r}.")
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not paths:
        raise OptionError("There is no horizon file to read. Check the list of files.")
    return [each for path in paths for each in _read(absolute(path), columns)]


def _read(file: Path, columns: Sequence[int] | None) -> list[Horizon]:
    if not file.is_file():
        raise MissingFileError(f"There is no horizon file {file}. Check the path.")
    found: dict[str, list[list[float]]] = {}
    width = headings = 0
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if not (text := line.strip().rstrip(",;\x1a")) or text.startswith(_COMMENTS):
                continue
            try:
                name, values = _pick(text, columns)
            except (ValueError, IndexError):
                is_heading = text[0] == '"' or text[0].isalpha() or set(text) <= set("-= \t")
                if is_heading and not found and headings < _MOST_HEADINGS and not _is_pick(text):
                    headings += 1
                    continue
                raise _unreadable(file, number, text, "is no pick") from None
            if len(values) != (width := width or len(values)) or width not in (3, 5):
                raise _unreadable(file, number, text, f"has {len(values)} numbers")
            found.setdefault(name or file.stem, []).append([number, *values])
    if not found:
        raise DataError(f"{file} holds no pick. Export the horizon again, as UTF-8 or ASCII text.")
    tables = {name: np.array(rows) for name, rows in found.items()}
    return [Horizon(name, file, e[:, 0].astype(int), e[:, 1:]) for name, e in tables.items()]


def _pick(text: str, columns: Sequence[int] | None) -> tuple[str, list[float]]:
    if columns is not None:
        fields = _APART.split(text)
        return "", [float(fields[int(n)].strip('"')) for n in columns]
    if charisma := _CHARISMA.match(text):
        return "", list(map(float, charisma.groups()))
    named = _NAMED.match(text)
    values = list(map(float, _APART.split(text[named.end() if named else 0 :])))
    if named and len(values) < 3:
        raise ValueError(text)
    return (named[1] or named[2] or "") if named else "", values


def _is_pick(text: str) -> bool:
    """A damaged first pick must not pass for a heading."""
    return sum(each.lstrip("-").replace(".", "").isdecimal() for each in _APART.split(text)) > 1


def _unreadable(file: Path, number: int, text: str, problem: str) -> DataError:
    return DataError(
        f"Line {number} of {file} {problem}: {text[:80]!r}. A line holds inline, crossline and "
        "time, perhaps with x and y, with decimal points, in UTF-8 or ASCII. Mend it, or say "
        "where those three stand, as in columns=(0, 1, 4). Nothing was written."
    )
