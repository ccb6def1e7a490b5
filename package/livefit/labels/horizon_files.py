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
_CHARISMA = re.compile(r"INLINE\s*[-:]?\s*(\S+)\s+XLINE\s*[-:]?\s*(\S+)\s+\S+\s+\S+\s+(\S+)$", re.I)
_NAMED = re.compile(r'(?:"([^"]*)"|([^\W\d][^\s,;]*))[\s,;]+(?=[-+.\d])')
_QUOTED_NUMBER = re.compile(r'"([-+.\d][-+.\deE]*)"')
_HEADING = re.compile(r'"[^"]*"|[^\s,;]+(?: ?[(\[]\w+[)\]])?')
_TITLES = (r"il|inl|i(n-?)?line", r"xl|crl|(x|cross)-?line", r"z|t|twt|time|depth")
_NUMBERED_TITLE = re.compile(r"#\s*\d+:\s*(.+)")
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
    titled: list[int] = []
    titles: list[str] = []
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            text = _QUOTED_NUMBER.sub(r"\1", line.strip().rstrip(",;\x1a"))
            if not text or text.startswith(_COMMENTS):
                if numbered := _NUMBERED_TITLE.match(text):
                    titles.append(f'"{numbered[1]}"')
                heading = " ".join(titles) if numbered else text.lstrip("#!/ ")
                titled = titled if found else _titled_columns(heading) or titled
                continue
            try:
                name, values = _pick(text, columns, titled)
            except (ValueError, IndexError):
                is_heading = text[0] == '"' or text[0].isalpha() or set(text) <= set("-= \t")
                if is_heading and not found and headings < _MOST_HEADINGS and not _is_pick(text):
                    headings, titled = headings + 1, _titled_columns(text) or titled
                    continue
                raise _unreadable(file, number, text, "is no pick") from None
            if len(values) != (width := width or len(values)) or width not in (3, 5):
                raise _unreadable(file, number, text, f"has {len(values)} numbers")
            found.setdefault(name or file.stem, []).append([number, *values])
    if not found:
        raise DataError(f"{file} holds no pick. Export the horizon again, as UTF-8 or ASCII text.")
    tables = {name: np.array(rows) for name, rows in found.items()}
    return [Horizon(name, file, e[:, 0].astype(int), e[:, 1:]) for name, e in tables.items()]


def _pick(text: str, columns: Sequence[int] | None, titled: list[int]) -> tuple[str, list[float]]:
    if columns is not None:
        fields = _APART.split(re.sub(r'"[^"]*"', "name", text))
        return "", [float(fields[int(n)]) for n in columns]
    if charisma := _CHARISMA.match(text):
        return "", list(map(float, charisma.groups()))
    named = _NAMED.match(text)
    fields = _APART.split(text[named.end() if named else 0 :])
    if titled and titled[-1] in (len(fields), len(fields) + bool(named)):
        fields = [([""] * (titled[-1] - len(fields)) + fields)[n] for n in titled[:3]]
    elif titled and titled[:3] != [0, 1, 2]:
        raise ValueError(text)
    if named and len(fields) < 3:
        raise ValueError(text)
    return (named[1] or named[2] or "") if named else "", list(map(float, fields))


def _titled_columns(heading: str) -> list[int]:
    """If it names inline, crossline and time, return their places, and the number of columns."""
    words = [
        re.split(r"[\s(\[_]", each.strip('"').lower())[0] for each in _HEADING.findall(heading)
    ]
    places = [[n for n, word in enumerate(words) if re.fullmatch(e, word)] for e in _TITLES]
    return [*(each[0] for each in places), len(words)] if {*map(len, places)} == {1} else []


def _is_pick(text: str) -> bool:
    """A damaged first pick must not pass for a heading."""
    return sum(each.lstrip("-").replace(".", "").isdecimal() for each in _APART.split(text)) > 1


def _unreadable(file: Path, number: int, text: str, problem: str) -> DataError:
    return DataError(
        f"Line {number} of {file} {problem}: {text[:80]!r}. A line holds inline, crossline and "
        "time, perhaps with x and y, with decimal points, in UTF-8 or ASCII. Mend it, or say "
        "where those three stand, as in columns=(0, 1, 4). Nothing was written."
    )
