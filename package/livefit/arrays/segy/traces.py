"""A SEG-Y file's traces as rows of a memory map, and how each one's samples are decoded."""

from contextvars import Context
from pathlib import Path
from typing import Any

import numpy as np
from numpy import absolute, bitwise_and, multiply  # attribute lookups would add 10% per trace
from numpy.typing import NDArray

from livefit.arrays.formats.mapped import FileMap
from livefit.arrays.segy.headers import DELAY_BYTE, TIME_SCALAR_BYTE, TRACE_HEADER, WEIGHT_BYTE
from livefit.arrays.segy.layout import Fields, SegyLayout
from livefit.errors import DataError

_SCANNED_AT_ONCE = 2**24
_EXTENSION_FIELDS = {TRACE_HEADER + 145: "f8", TRACE_HEADER + 157: "i2"}

_SCALARS = (10, 100, 1000, 10_000)
_MOST_WEIGHT, _MOST_GROWTH = 64, 16
_AS_STORED = "If those bytes hold something else, pass as_stored=True."
_BLOCK_WORDS = 2**15  # so that every pass over a block stays in the cache
_INTEGER, _FLOAT = np.dtype(np.int32), np.dtype(np.float32)
# These are arrays because a ufunc would convert a Python number at every call.
_FRACTION, _SIGN_AND_EXPONENT = np.array(0xFFFFFF, _INTEGER), np.array(-(2**24), _INTEGER)
_SHIFT = np.array(2.0**-26, _FLOAT)
# A context that ignores float errors. `np.errstate` would add 20% to the time per trace.
_IGNORING_ERRORS = Context()
_IGNORING_ERRORS.run(np.seterr, all="ignore")


class SegyTraces:
    def __init__(self, path: Path, layout: SegyLayout) -> None:
        self._layout = layout
        with path.open("rb") as file:
            self.map = FileMap(file)
        self.samples = self._columns(layout.header_bytes, layout.format.stored, layout.samples)

    def headers(self, traces: slice | NDArray[Any]) -> NDArray[np.uint8]:
        """Return the header bytes of these traces, one row per trace."""
        rows = self._columns(0, "u1", self._layout.header_bytes)[traces].copy()
        self.map.release()
        return rows

    def scan(self, places: set[int]) -> dict[int, NDArray[Any]]:
        """Read every trace's header field at each of these bytes, in one pass over the file."""
        count, step = self._layout.traces, max(1, _SCANNED_AT_ONCE // self._layout.trace_bytes)
        fields = {byte: self.field(byte) for byte in places}
        values = {
            byte: np.empty(count, np.promote_types(field.dtype, np.int32))
            for byte, field in fields.items()
        }
        for start in range(0, count, step):
            for byte, column in values.items():
                column[start : start + step] = fields[byte][start : start + step]
            self.map.release()
        return values

    def field(self, byte: int) -> NDArray[Any]:
        """View a header field, as two bytes where the standard says so and otherwise as four."""
        is_short = byte in (29, 31, 33, 35, 69, 71, 215) or 89 <= byte <= 179 or 237 < byte < 240
        code = _EXTENSION_FIELDS.get(byte, "i2" if is_short else "i4")
        return self._columns(byte - 1, code, 1)[:, 0]

    def _columns(self, offset: int, code: str, count: int) -> NDArray[Any]:
        layout, dtype = self._layout, np.dtype(self._layout.dtype(code))
        strides, start = (layout.trace_bytes, dtype.itemsize), layout.first_trace + offset
        return self.map.view((layout.traces, count), dtype, start, strides=strides)


def factors(scalars: NDArray[Any]) -> NDArray[np.float64]:
    """A positive scalar multiplies and a negative one divides. Any but the standard's is junk."""
    sizes = np.where(np.isin(np.abs(scalars), _SCALARS), np.abs(scalars), 1).astype(np.float64)
    return sizes ** np.sign(scalars)


def shifts_of(
    path: Path, fields: Fields, is_live: NDArray[np.bool_], interval: float, samples: int
) -> tuple[float, NDArray[np.intp] | None]:
    """Return the first time of all, and how many samples later each trace begins, if any does."""
    delays = fields[DELAY_BYTE] * factors(fields[TIME_SCALAR_BYTE])
    first = float(delays[is_live].min())
    shifts = is_live * np.rint((delays - first) / (interval or np.inf))
    if not shifts.any():
        return first, None
    if shifts.max() > _MOST_GROWTH * samples:
        raise DataError(
            f"The traces of {path} begin from {first:g} to {delays[is_live].max():g} ms, going by "
            f"bytes 109-110, but are only {samples * interval:g} ms long. {_AS_STORED}"
        )
    return first, shifts.astype(np.intp)


def weights_of(path: Path, fields: Fields, is_live: NDArray[np.bool_]) -> NDArray[Any] | None:
    """Return what one unit of each trace's integers is worth, unless that is 1 in all."""
    powers = fields[WEIGHT_BYTE] * is_live
    if np.abs(powers).max() > _MOST_WEIGHT:
        raise DataError(
            f"{path} has a weighting factor of {powers[np.abs(powers).argmax()]} at bytes 169-170, "
            f"which no amplitude can have. {_AS_STORED}"
        )
    return np.exp2(-powers.astype(np.float32)) if powers.any() else None


def to_float(words: NDArray[Any]) -> NDArray[np.float32]:
    """Convert IBM floats, given as signed 32-bit integers of either byte order, to float32.

    Each result is the nearest float32. That includes words that are not normalised, which segyio
    gets wrong: 0x40000000 is 0.
    """
    return _IGNORING_ERRORS.copy().run(_decode, words)


def _decode(words: NDArray[Any], out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
    if words.size > _BLOCK_WORDS:
        out = np.empty(words.shape, _FLOAT) if out is None else out
        step = _BLOCK_WORDS // (words.size // len(words))
        for at in range(0, len(words), step or 1):
            part = slice(at, at + step) if step else at
            _decode(words[part], out[part])
        return out
    # A word is ±fraction × 2^(4e - 280), and its top byte alone is the float ±2^(2e - 127).
    bits = words.astype(_INTEGER, "C")
    values = bitwise_and(bits, _FRACTION).astype(_FLOAT)
    root = bitwise_and(bits, _SIGN_AND_EXPONENT, bits).view(_FLOAT)
    multiply(values, _SHIFT, values)
    multiply(values, root, values)
    return multiply(values, absolute(root, root), values if out is None else out)  # one rounding


def looks_like_ieee(words: NDArray[Any]) -> bool:
    """Guess whether the words are really IEEE floats.

    An IBM fraction's first hex digit is not 0, while IEEE bits often have a 0 there.
    """
    nonzero = words[(words & 0x7FFFFFFF) != 0]
    return nonzero.size > 0 and bool(np.mean((nonzero & 0xF00000) == 0) > 0.02)
