"""A SEG-Y file's traces as rows of a memory map: their samples, and fields of their headers."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.mapped import FileMap
from livefit.arrays.segy_headers import TRACE_HEADER
from livefit.arrays.segy_layout import SegyLayout

_SCANNED_AT_ONCE = 2**24
_EXTENSION_FIELDS = {TRACE_HEADER + 145: "f8", TRACE_HEADER + 157: "i2"}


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
