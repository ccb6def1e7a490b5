"""Reading horizons from the text files that interpretation programs export."""

import math
import os
import re
from array import array
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.numbers import require
from livefit.errors import DataError, MissingFileError, OptionError
from livefit.files import PathLike, absolute

MOST_BYTES, _LONGEST_LINE = 2 * 10**9, 10_000
_CHARISMA = re.compile(r"INLINE\s*[-:]?\s*(\S+)\s+XLINE\s*[-:]?\s*(\S+)\s+\S+\s+\S+\s+(\S+)$", re.I)
# x, y, segment, colour, time, crossline, three more numbers, and then the inline.
_IESX = re.compile(r"\S+\s+\S+\s+\d+\s+\d+\s+(\S+)\s+(\S+)\s.*\sI\s*(\d+)\b")
_NAMING = re.compile(r"PROFILE\s+(.+?)\s+TYPE\b|#Horizon_name_*->\s*(.+)")
_IN_DEPTH = re.compile(r"#Horizon_data_domain_*->\s*DEPTH")
_MARKS = re.compile(r"EO[BD]\b\s*|SNAPPING .*")
_NAMED = re.compile(r'(?:"([^"]*)"|([^\W\d][^\s,;]*))[\s,;]+(?=[-+.\d])')
_QUOTED_NUMBER = re.compile(r'"([-+.\d][-+.\deE]*)"')
_HEADING = re.compile(r'"[^"]*"|[^\s,;]+(?: ?[(\[]\w+[)\]])?')
_TIME = r"z|t|twt|time|depth"
_TITLES = (
    (r"il|inl|i(n-?)?line", r"xl|crl|(x|cross)-?line", _TIME),
    (r"x|easting", r"y|northing", _TIME),
)
_NUMBERED_TITLE = re.compile(r"#\s*\d+:\s*(.+)")
_COMMENTS = ("#", "!", "//", "@")
_MOST_HEADINGS, _COLUMNS_KEPT = 20, 5


class Horizon(NamedTuple):
    name: str
    file: Path
    lines: NDArray[np.int64]
    """Where in the file each pick stands, counted from 1."""
    picks: NDArray[np.float64]
    """Rows of a place and a time, or else of the first five numbers of each line."""
    is_in_depth: bool


def read_horizons(
    files: PathLike | Sequence[PathLike], columns: Sequence[int] | None
) -> list[Horizon]:
    if columns is not None:
        are_places = np.shape(columns) == (3,) and np.isin(columns, range(99)).all()
        expected = "three different places, as in (0, 1, 4)"
        require(are_places and len({*columns}) == 3, "columns", columns, expected)
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not paths:
        raise OptionError("There is no horizon file to read. Check the list of files.")
    return [each for path in paths for each in _Reader(absolute(path), columns).read()]


class _Reader:
    def __init__(self, file: Path, columns: Sequence[int] | None) -> None:
        self._file, self._columns = file, columns
        self._rows: dict[str, array[float]] = {}
        self._titles: list[str] = []
        self._titled: list[int] = []
        self._name, self._headings = "", 0
        self._is_iesx = self._is_in_depth = False
        self._shape: tuple[bool, int] | None = None
        """Whether its first pick has a name, and how many numbers."""

    def read(self) -> list[Horizon]:
        file = self._file
        if not file.is_file():
            raise MissingFileError(f"There is no horizon file {file}. Check the path.")
        size = file.stat().st_size
        if size > MOST_BYTES:
            raise DataError(
                f"{file} has {size:,} bytes, and a horizon file may have {MOST_BYTES:,}. Export "
                "each horizon to a file of its own, without attributes."
            )
        with file.open(encoding="utf-8-sig", errors="replace") as lines:
            for number, line in enumerate(iter(partial(lines.readline, _LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    raise self._unreadable(number, line, f"has over {_LONGEST_LINE:,} characters")
                self._take(number, line)
        if self._shape is None:
            raise DataError(f"{file} holds no pick. Export it again, as UTF-8 or ASCII text.")
        width = 1 + min(self._shape[1], _COLUMNS_KEPT)
        tables = {name: np.array(rows).reshape(-1, width) for name, rows in self._rows.items()}
        for name, table in tables.items():
            if len(table) == 1 < max(map(len, tables.values())):
                raise self._unreadable(int(table[0, 0]), name, "is the only pick of its name")
        return [
            Horizon(name or file.stem, file, each[:, 0].astype(int), each[:, 1:], self._is_in_depth)
            for name, each in tables.items()
        ]

    def _take(self, number: int, line: str) -> None:
        text = _QUOTED_NUMBER.sub(r"\1", line.lstrip().rstrip(" \r\n\x1a"))
        if mark := _MARKS.match(text):
            text = text[mark.end() :]
        if naming := _NAMING.match(text):
            self._name, self._is_iesx = (naming[1] or naming[2]).strip(), bool(naming[1])
        elif text.startswith(_COMMENTS):
            self._take_comment(text)
        elif text.strip(",;\t") and not (self._is_iesx and line[0] == "\t"):  # OpendTect's extras
            try:
                name, values = self._pick(text)
            except (ValueError, IndexError):
                if not self._take_heading(text):
                    raise self._unreadable(number, text, "is no pick") from None
                return
            self._shape = self._shape or (bool(name), len(values))
            if (bool(name), len(values)) != self._shape or len(values) < 3:
                named = " and a name" * bool(name)
                raise self._unreadable(number, text, f"has {len(values)} numbers{named}")
            rows = self._rows.setdefault(name or self._name, array("d"))
            rows.extend([number, *values[:_COLUMNS_KEPT]])

    def _take_comment(self, text: str) -> None:
        self._is_in_depth |= bool(_IN_DEPTH.match(text))
        if numbered := _NUMBERED_TITLE.match(text):
            self._titles.append(f'"{numbered[1]}"')
        if not self._rows:
            heading = " ".join(self._titles) if numbered else text.lstrip("#!/ ")
            self._take_titles(heading)

    def _take_heading(self, text: str) -> bool:
        """A damaged first pick must not pass for a heading."""
        text = f"index{text}" if text[0] in ",;" else text  # pandas gives its index no title
        words = re.split(r"[\s,;]+", text)
        is_pick = sum(each.lstrip("-").replace(".", "").isdecimal() for each in words) > 1
        is_heading = text[0] == '"' or text[0].isalpha() or set(text) <= set("-= \t")
        if is_pick or not is_heading or self._rows or self._headings == _MOST_HEADINGS:
            return False
        self._headings += 1
        self._take_titles(text)
        return True

    def _take_titles(self, heading: str) -> None:
        """If it names a place and a time, note where they stand, and the number of columns."""
        words = [re.split(r"[\s(\[_]", e.strip('"').lower())[0] for e in _HEADING.findall(heading)]
        for titles in _TITLES if self._columns is None else ():
            places = [[n for n, word in enumerate(words) if re.fullmatch(e, word)] for e in titles]
            if len(places[0]) == len(places[1]) == 1 < len(places[2]):
                choices = (
                    f"columns={(*places[0], *places[1], n)} for {words[n]}" for n in places[2]
                )
                raise DataError(
                    f"{self._file} has several times or depths. Pass {' or '.join(choices)}."
                )
            if {*map(len, places)} == {1}:
                self._titled = [*(each[0] for each in places), len(words)]
                return

    def _pick(self, text: str) -> tuple[str, list[float]]:
        if self._columns is not None:
            fields = _fields(re.sub(r'"[^"]*"', "name", text))
            return "", _numbers([fields[int(n)] for n in self._columns])
        if self._is_iesx and (record := _IESX.match(text)):
            return "", _numbers([record[3], record[2], record[1]])
        if charisma := _CHARISMA.match(text.strip()):
            return "", _numbers(charisma.groups())
        named, titled = _NAMED.match(text), self._titled
        fields = _fields(text[named.end() if named else 0 :])
        expected = titled[-1] if titled else self._shape[1] if self._shape else 3
        while len(fields) > expected and not fields[-1]:  # the line ends in a separator
            fields.pop()
        if titled and titled[-1] in (len(fields), len(fields) + bool(named)):
            fields = [([""] * (titled[-1] - len(fields)) + fields)[n] for n in titled[:3]]
        elif (titled and titled[:3] != [0, 1, 2]) or (named and len(fields) < 3):
            raise ValueError(text)
        return (named[1] or named[2] or "") if named else "", _numbers(fields)

    def _unreadable(self, number: int, text: str, problem: str) -> DataError:
        return DataError(
            f"Line {number} of {self._file} {problem}: {text[:80]!r}. Each line holds inline and "
            "crossline, or x and y, or both, and then a time, in UTF-8 or ASCII. Mend it, or say "
            "where a place and its time stand, as in columns=(0, 1, 4). Nothing was written."
        )


def _fields(text: str) -> list[str]:
    """Where semicolons, tabs or spaces part the fields, a comma is a decimal point."""
    if "," in text and ";" not in text and not re.search(r"[^\s,]\s+[^\s,]", text):
        return [each.strip() for each in text.split(",")]
    has_only_tabs = "\t" in text and " " not in text
    fields = text.split(";" if ";" in text else "\t" if has_only_tabs else None)
    return [each.strip().replace(",", ".") for each in fields]


def _numbers(fields: Sequence[str]) -> list[float]:
    """An empty cell is no pick, but a place must be there."""
    return [float(each) if each or n < 2 else math.nan for n, each in enumerate(fields)]
