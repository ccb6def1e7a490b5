"""SEG-Y files: cubes as (inline, crossline, time), anything else as (trace, time)."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays import ibm
from livefit.arrays.lazy import Box, LazyArray, StoredArray, owned
from livefit.arrays.segy_geometry import GUESSED_BYTES, MISSING, STANDARD_BYTES, find_geometry
from livefit.arrays.segy_headers import IBM_FLOAT, TRACE_HEADER
from livefit.arrays.segy_layout import read_layout
from livefit.arrays.segy_traces import SegyTraces
from livefit.arrays.segy_variation import bytes_to_scan, check_one_size, intervals_differ
from livefit.errors import OptionError

_KIND_BYTE, _DEAD_KINDS = 29, (2, 3)  # "dead" and "dummy"
_DELAY_BYTE, _TIME_SCALAR_BYTE = 109, 215
_TIME_SCALARS = (10, 100, 1000, 10_000)
_CDP_BYTE = 21


def open_segy(
    path: Path,
    inline_byte: int | None = None,
    crossline_byte: int | None = None,
    layout: str | None = None,
    sample_format: str | int | None = None,
    byte_order: str | None = None,
) -> LazyArray:
    if layout not in (None, "cube", "traces"):
        raise OptionError(f"layout must be 'cube' or 'traces', but is {layout!r}.")
    lines = {"inline_byte": inline_byte, "crossline_byte": crossline_byte}
    for name, byte in lines.items():
        if byte is not None and byte not in range(1, TRACE_HEADER):
            raise OptionError(f"{name} counts from 1 to 239 in a trace header, but is {byte!r}.")
    given = {**lines, "layout": layout, "sample_format": sample_format, "byte_order": byte_order}
    return SegyArray(path, {name: value for name, value in given.items() if value is not None})


class SegyArray(StoredArray):
    """A SEG-Y file as an array.

    Missing traces read as zeros, and `gaps` marks both them and the traces that are flagged as
    dead.
    """

    def __init__(self, path: Path, options: dict[str, Any]) -> None:
        super().__init__(path, options)
        layout = read_layout(path, options.get("sample_format"), options.get("byte_order"))
        self.layout = layout
        self.traces = SegyTraces(path, layout)
        self._samples = self.traces.samples
        self._is_ibm = layout.header.format_code == IBM_FLOAT
        self.dtype = np.dtype(np.float32) if self._is_ibm else self._samples.dtype.newbyteorder("=")

        pair = options.get("inline_byte"), options.get("crossline_byte")
        given = (pair[0] or STANDARD_BYTES[0], pair[1] or STANDARD_BYTES[1]) if any(pair) else None
        self._line_bytes = given or STANDARD_BYTES
        fields = self.traces.scan({_KIND_BYTE, *self._line_bytes, *bytes_to_scan(layout)})
        check_one_size(path, layout, fields)

        def values(byte: int) -> NDArray[Any]:
            if byte not in fields:  # all at once, since each pass reads the whole file
                fields.update(self.traces.scan(GUESSED_BYTES))
            return fields[byte]

        self._geometry = find_geometry(values, layout.traces, given, options.get("layout"))
        self.grid, self.line_bytes = self._geometry.grid, self._geometry.line_bytes
        self.shape = (*self.grid.shape, layout.samples)
        self.axes = ("inline", "crossline", "time") if self.ndim == 3 else ("trace", "time")
        self._intervals_differ = intervals_differ(layout, fields)
        self.interval_ms = None if self._intervals_differ else layout.interval_ms or None
        self.coordinates = {**self._geometry.coordinates, **self._times()}
        self.gaps = self._find_gaps(fields[_KIND_BYTE])
        self._regular = self._regular_view()

    def read(self, box: Box) -> NDArray[Any]:
        self.traces.map.check()
        if self._regular is not None:
            values = self._regular[box]
        else:
            numbers = self.grid[box[:-1]]
            values = self._samples[numbers, box[-1]]
            values[numbers == MISSING] = self.unlabelled or 0
        return ibm.to_float(values) if self._is_ibm else values

    def read_once(self, box: Box) -> NDArray[Any]:
        values = owned(self.read(box), self.dtype)
        self.traces.map.release()
        return values

    def __getitem__(self, index: Any) -> Any:
        if self._regular is None:
            return super().__getitem__(index)
        self.traces.map.check()
        picked = self._regular[index]
        if self._is_ibm:
            return ibm.to_float(picked) if picked.ndim else ibm.to_float(picked[None])[0]
        return picked.astype(self.dtype, order="C") if isinstance(picked, np.ndarray) else picked

    @property
    def trace_numbers(self) -> tuple[str, NDArray[Any]] | None:
        if self.ndim == 2 and len(self) > 1:
            places = (*self._line_bytes, _CDP_BYTE)
            fields = self.traces.scan(set(places))
            for name, byte in zip(("inline", "crossline", "CDP"), places, strict=True):
                if ((steps := np.diff(fields[byte])) > 0).all() or (steps < 0).all():
                    return name, fields[byte]
        return None

    def describe(self) -> str:
        interval = f" at {self.interval_ms:g} ms" if self.interval_ms else ""
        return f"({', '.join(self.axes)}){interval}, {self._format()} in {self.path.name}"

    def details(self) -> dict[str, str]:
        return {
            **({"Sample interval": "differs between traces"} if self._intervals_differ else {}),
            "Stored as": f"SEG-Y, {self.layout.byte_order}-endian {self._format()}",
            "Layout": self._geometry.summary,
        }

    def _format(self) -> str:
        name = self.layout.format.name
        if "sample_format" in self.options:
            return f"{name} (as asked)"
        some_traces = self._samples[:: max(1, self.layout.traces // 32)]
        if self._is_ibm and ibm.looks_like_ieee(some_traces):
            return f"{name} (but the samples look like IEEE: try sample_format='ieee')"
        return name

    def _times(self) -> dict[str, NDArray[Any]]:
        if not self.interval_ms:
            return {}
        delay, scalar = (int(self.traces.field(at)[0]) for at in (_DELAY_BYTE, _TIME_SCALAR_BYTE))
        factor = abs(scalar) ** np.sign(float(scalar)) if abs(scalar) in _TIME_SCALARS else 1
        return {"time": delay * factor + self.interval_ms * np.arange(self.layout.samples)}

    def _find_gaps(self, kinds: NDArray[Any]) -> NDArray[np.bool_] | None:
        dead = np.isin(kinds, _DEAD_KINDS)
        gaps = self.grid == MISSING
        if not dead.all():  # if every trace is flagged, the flag means something else
            gaps |= dead[self.grid]
        return gaps[..., None] if gaps.any() else None

    def _regular_view(self) -> NDArray[Any] | None:
        """Return the samples as one strided view, if traces are evenly sorted and complete."""
        differences = [np.diff(self.grid, axis=axis) for axis in range(self.grid.ndim)]
        steps = [int(each.flat[0]) if each.size else 0 for each in differences]
        is_even = all((each == step).all() for each, step in zip(differences, steps, strict=True))
        if not is_even or self.grid.min() == MISSING:
            return None
        strides = [step * self.layout.trace_bytes for step in steps] + [self._samples.itemsize]
        first = self._samples[self.grid.flat[0]]
        return np.lib.stride_tricks.as_strided(first, self.shape, strides, writeable=False)
