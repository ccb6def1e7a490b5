"""What a SEG-Y file's headers state. Older revisions have junk where revision 2 has fields."""

import re
import struct
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.numbers import check_choice
from livefit.errors import DataError, OptionError

FILE_HEADER, TEXT_RECORD, TRACE_HEADER = 3600, 3200, 240
FORMAT_OFFSET = 3224
IBM_FLOAT, IEEE_FLOAT = 1, 5
UNSTATED = -1
KIND_BYTE, DELAY_BYTE, SAMPLES_BYTE, WEIGHT_BYTE, TIME_SCALAR_BYTE = 29, 109, 115, 169, 215
LIVE, DEAD, DEAD_KINDS = 1, 2, (2, 3)  # 3 is "dummy"
IN_DEPTH = 25
"""The kind of a trace whose samples lie along depth."""
WRITTEN_BY = "WRITTEN BY LIVEFIT"
CLASSES_OFFSET, HOLDS_CLASSES = 3492, b"LFCLASS1"
"""In bytes that no revision assigns, livefit marks a file in which 255 stands for no class."""
ENCODINGS = ("latin-1", "cp500")  # ASCII and EBCDIC
# Some writers store the major and the minor number the other way round.
_REVISION_2 = {b"\2\0": 0, b"\2\1": 1, b"\0\2": 0, b"\1\2": 1}
_EXTENSION_NAMES = tuple("SEG00001".encode(name) for name in ENCODINGS)
_TAPE_LABEL = re.compile(rb"[ \d]{4}SY\d\.\d")

ByteOrder = Literal["big", "little"]


class SampleFormat(NamedTuple):
    option: str
    name: str
    stored: str
    """NumPy's code, with no byte order."""

    @property
    def width(self) -> int:
        return int(self.stored[1])


FORMATS = {
    1: SampleFormat("ibm", "IBM float", "i4"),
    2: SampleFormat("int32", "int32", "i4"),
    3: SampleFormat("int16", "int16", "i2"),
    5: SampleFormat("ieee", "IEEE float", "f4"),
    6: SampleFormat("float64", "IEEE double", "f8"),
    8: SampleFormat("int8", "int8", "i1"),
    9: SampleFormat("int64", "int64", "i8"),
    10: SampleFormat("uint32", "uint32", "u4"),
    11: SampleFormat("uint16", "uint16", "u2"),
    12: SampleFormat("uint64", "uint64", "u8"),
    16: SampleFormat("uint8", "uint8", "u1"),
}
_UNREADABLE_FORMATS = {4: "fixed point with gain", 7: "int24", 15: "uint24"}


@dataclass(frozen=True)
class FileHeader:
    """The binary header. Intervals are in microseconds, and 0 means that nothing is stated."""

    byte_order: ByteOrder
    format_code: int
    samples: int
    interval: float
    text_records: int
    is_fixed: bool
    """Whether the file promises that all traces are alike, which overrides their own headers."""
    is_revision_2: bool = False
    extended_samples: int = 0
    extended_interval: float = 0
    extra_headers: tuple[int, ...] = (0,)
    """The maximum of extra headers per trace, for each reading of the field, likeliest first."""
    traces: int = 0
    first_trace: int = 0
    trailer_records: int = 0


class Extension(NamedTuple):
    """The fields of revision 2's first extra trace header. 0 means that nothing is stated."""

    samples: int = 0
    interval: float = 0
    extra_headers: int = 0


def is_segy(path: Path) -> bool:
    """Guess whether a file is SEG-Y, which has no signature.

    It must have a known format code, or begin with a text card or a tape label.
    """
    with path.open("rb") as file:
        header = file.read(FILE_HEADER)
    has_card = any(header[:3].decode(name) in ("C 1", "C01", "C1 ") for name in ENCODINGS)
    codes = {number(header, FORMAT_OFFSET, 2, order) for order in ("big", "little")}
    has_code = len(header) == FILE_HEADER and not codes.isdisjoint(FORMATS)
    return has_card or has_code or bool(_TAPE_LABEL.match(header))


def text_header(path: Path) -> str:
    """Return the 40-line text header, in which exporters say which byte holds which field."""
    with path.open("rb") as file:
        raw = file.read(TEXT_RECORD)
    text = max((raw.decode(name) for name in ENCODINGS), key=lambda text: text.count(" "))
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return "\n".join(text[at : at + 80].rstrip() for at in range(0, len(text), 80))


def parse_file_header(path: Path, raw: bytes, sample_format: Any, byte_order: Any) -> FileHeader:
    if _TAPE_LABEL.match(raw):
        raise DataError(
            f"{path} begins with a SEG-Y tape label, which is not read. Copy it without those "
            "128 bytes (`tail -c +129`), or export it as a disk file."
        )
    order = _byte_order(path, raw, byte_order)
    field = partial(number, raw, order=order)
    code = _format_code(path, field(FORMAT_OFFSET, 2), sample_format)
    texts, is_fixed = field(3504, 2, signed=True), field(3502, 2) == 1
    common = order, code, field(3220, 2), field(3216, 2), texts, is_fixed
    if (minor := _REVISION_2.get(raw[3500:3502])) is None:
        return FileHeader(*common)
    return FileHeader(
        *common,
        is_revision_2=True,
        extended_samples=field(3268, 4),
        extended_interval=_interval(raw, 3272, order),
        # Revision 2.1 gave half of this field to the type of survey.
        extra_headers=(field(3506, 2),) if minor else (field(3506, 4), field(3506, 2)),
        traces=field(3512, 8),
        first_trace=field(3520, 8),
        trailer_records=field(3528, 4, signed=True),
    )


def parse_extension(trace: bytes, header: FileHeader) -> Extension | None:
    """Parse the extension header in a trace's first 480 bytes, or return None if it has none."""
    raw, order = trace[TRACE_HEADER:], header.byte_order
    if not any(header.extra_headers) or raw[232:240] not in _EXTENSION_NAMES:
        return None
    samples, extra = number(raw, 136, 4, order), number(raw, 156, 2, order)
    return Extension(samples, _interval(raw, 144, order), extra)


def number(raw: bytes, offset: int, width: int, order: Any, *, signed: bool = False) -> int:
    return int.from_bytes(raw[offset : offset + width], order, signed=signed)


def field_in(headers: NDArray[np.uint8], byte: int, dtype: Any) -> NDArray[Any]:
    """View one field of each header. Bytes count from 1, as in the standard."""
    return headers[:, byte - 1 : byte - 1 + np.dtype(dtype).itemsize].view(dtype)[:, 0]


def _interval(raw: bytes, offset: int, order: ByteOrder) -> float:
    (value,) = struct.unpack_from(">d" if order == "big" else "<d", raw, offset)
    return value if 1e-9 < value < 1e12 else 0  # anything else, NaN included, is junk


def _byte_order(path: Path, raw: bytes, given: Any) -> ByteOrder:
    check_choice("byte_order", given, None, "big", "little")
    word = raw[3296:3300]
    if word in (b"\2\1\4\3", b"\3\4\1\2"):
        raise DataError(
            f"{path} has its bytes swapped in pairs, as bytes 3297-3300 of its SEG-Y header say, "
            "and that order is not read. Export it again as big-endian or little-endian."
        )
    first, second = raw[FORMAT_OFFSET : FORMAT_OFFSET + 2]
    # A format code is small in one byte order only.
    is_little = bool(first) if bool(first) != bool(second) else word == b"\4\3\2\1"
    return given or ("little" if is_little else "big")


def _format_code(path: Path, stated: int, given: Any) -> int:
    options = ", ".join(repr(each.option) for each in FORMATS.values())
    if given is None:
        if stated in FORMATS:
            return stated
        meaning = _UNREADABLE_FORMATS.get(stated, "which is undefined")
        raise DataError(
            f"{path} states SEG-Y sample format {stated} ({meaning}). Export it again as floats, "
            f"or if the header is wrong, pass one of these as sample_format: {options}."
        )
    wanted = "ieee" if given == "float32" else str(given).lower()
    for code, each in FORMATS.items():
        if wanted in (str(code), each.option, each.name.lower()):
            return code
    raise OptionError(f"sample_format must be one of {options}, but is {given!r}.")
