"""SEG-Y files: cubes as (inline, crossline, time), anything else as (trace, time)."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.lazy import Box, LazyArray, StoredArray, owned
from livefit.arrays.numbers import check_choice, require
from livefit.arrays.segy import headers
from livefit.arrays.segy import traces as ibm
from livefit.arrays.segy.geometry import GUESSED_BYTES, MISSING, STANDARD_BYTES, find_geometry
from livefit.arrays.segy.headers import DELAY_BYTE, KIND_BYTE, TIME_SCALAR_BYTE, WEIGHT_BYTE
from livefit.arrays.segy.layout import bytes_to_scan, check_one_size, intervals_differ, read_layout
from livefit.arrays.segy.traces import Fields, SegyTraces, factors, shifts_of, weights_of
from livefit.arrays.source import Plane, fit_plane

_CDP_BYTE, _MAP_SCALAR_BYTE = 21, 71
_POINT_BYTES = ((181, 185), (73, 77))  # of the CDP, and of the source
_TRACES_FOR_THE_MAP = 1000


def open_segy(
    path: Path,
    inline_byte: int | None = None,
    crossline_byte: int | None = None,
    layout: str | None = None,
    sample_format: str | int | None = None,
    byte_order: str | None = None,
    domain: str | None = None,
    as_stored: bool | None = None,
) -> LazyArray:
    check_choice("domain", domain, None, "time", "depth")
    check_choice("layout", layout, None, "cube", "traces")
    lines = {"inline_byte": inline_byte, "crossline_byte": crossline_byte}
    for name, byte in lines.items():
        is_inside = byte in (None, *range(1, headers.TRACE_HEADER))
        require(is_inside, name, byte, "a byte of the trace header, from 1 to 239")
    given = {**lines, "layout": layout, "sample_format": sample_format, "byte_order": byte_order}
    given |= {"domain": domain, "as_stored": as_stored}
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
        self._is_ibm = layout.header.format_code == headers.IBM_FLOAT
        self.dtype = np.dtype(np.float32) if self._is_ibm else self._samples.dtype.newbyteorder("=")

        pair = options.get("inline_byte"), options.get("crossline_byte")
        given = (pair[0] or STANDARD_BYTES[0], pair[1] or STANDARD_BYTES[1]) if any(pair) else None
        self._line_bytes = given or STANDARD_BYTES
        own = KIND_BYTE, DELAY_BYTE, TIME_SCALAR_BYTE, WEIGHT_BYTE
        fields = self.traces.scan({*own, *self._line_bytes, *bytes_to_scan(layout)})
        check_one_size(path, layout, fields)

        def values(byte: int) -> NDArray[Any]:
            if byte not in fields:  # all at once, since each pass reads the whole file
                fields.update(self.traces.scan(GUESSED_BYTES))
            return fields[byte]

        self._geometry = find_geometry(values, layout.traces, given, options.get("layout"))
        self.grid, self.line_bytes = self._geometry.grid, self._geometry.line_bytes
        self.gaps = self._find_gaps(fields[KIND_BYTE])
        self._intervals_differ = intervals_differ(layout, fields)
        step = 0 if self._intervals_differ else layout.interval_ms
        is_live = self._live_traces(fields)
        first = self._heed_trace_fields(fields, is_live, step)
        if self.shifts is not None and self.gaps is None:  # `gaps_in` has something to say
            self.gaps = np.zeros((*self.grid.shape, 1), bool)
        latest = 0 if self.shifts is None else int(self.shifts.max())
        self.shape = (*self.grid.shape, layout.samples + latest)
        says_depth = (fields[KIND_BYTE][is_live] == headers.IN_DEPTH).all()
        domain = options.get("domain", "depth" if says_depth else "time")
        self.axes = ("inline", "crossline", domain) if self.ndim == 3 else ("trace", domain)
        self.interval_ms = (step or None) if domain == "time" else None
        along = {domain: first + step * np.arange(self.shape[-1])} if step else {}
        self.coordinates = {**self._geometry.coordinates, **along}
        self._take_our_marks()
        is_plain = self.shifts is None and self.weights is None
        self._regular = self._regular_view() if is_plain else None

    def read(self, box: Box) -> NDArray[Any]:
        self.traces.map.check()
        if self._regular is not None:
            values = self._regular[box]
            return ibm.to_float(values) if self._is_ibm else values
        numbers = self.grid[box[:-1]]
        if self.shifts is None:
            values = self._samples[numbers, box[-1]]
        else:
            own, is_unrecorded = self._in_own_traces(box, self.shifts)
            values = self._samples[numbers[..., None], own.clip(0, self.layout.samples - 1)]
            values[is_unrecorded] = self.unlabelled or 0
        values[numbers == MISSING] = self.unlabelled or 0
        if self.weights is not None:
            return np.multiply(values, self.weights[numbers][..., None], dtype=self.dtype)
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

    def gaps_in(self, box: Box) -> NDArray[np.bool_]:
        """Where the delays differ, what lies before or after a trace is a gap too."""
        if self.shifts is None:
            return super().gaps_in(box)
        return super().gaps_in(box) | self._in_own_traces(box, self.shifts)[1]

    def _in_own_traces(self, box: Box, shifts: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each sample's place in its stored trace, and whether that lies outside it."""
        own = np.arange(*box[-1].indices(self.shape[-1])) - shifts[self.grid[box[:-1]], None]
        return own, (own < 0) | (own >= self.layout.samples)

    def lines_of_traces(self) -> NDArray[Any] | None:
        lines = np.column_stack(list(map(self.traces.field, self._line_bytes)))
        return lines if self.ndim == 2 and lines.any() and not self.has_counted_lines else None

    @cached_property
    def map_plane(self) -> Plane | None:  # type: ignore[override]
        if self.ndim != 3:
            return None
        places = np.argwhere(self.grid != MISSING)
        places = places[np.random.default_rng(0).integers(len(places), size=_TRACES_FOR_THE_MAP)]
        traces, field = self.grid[tuple(places.T)], self.traces.field
        lines = np.column_stack([self.coordinates[self.axes[n]][places[:, n]] for n in (0, 1)])
        scales = factors(field(_MAP_SCALAR_BYTE)[traces].astype(int))[:, None]
        pairs = (pair for pair in _POINT_BYTES if pair != self.line_bytes)
        points = (scales * np.column_stack([field(e)[traces] for e in pair]) for pair in pairs)
        return next((e for e in map(partial(fit_plane, lines), points) if e is not None), None)

    @property
    def trace_numbers(self) -> tuple[str, NDArray[Any]] | None:
        if self.ndim == 2 and len(self) > 1:
            places = (*self._line_bytes, _CDP_BYTE)
            fields = self.traces.scan(set(places))
            for name, byte in zip(("inline", "crossline", "CDP"), places, strict=True):
                steps = np.diff(fields[byte])
                if (steps > 0).all() or (steps < 0).all():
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
            **({} if self.shifts is None else {"Delays": "differ, and traces are placed by them"}),
            **({} if self.weights is None else {"Weighting": "applied to each trace"}),
        }

    def _format(self) -> str:
        name = self.layout.format.name
        if "sample_format" in self.options:
            return f"{name} (as asked)"
        some_traces = self._samples[:: max(1, self.layout.traces // 32)]
        if self._is_ibm and ibm.looks_like_ieee(some_traces):
            return f"{name} (but the samples look like IEEE: try sample_format='ieee')"
        return name

    def _live_traces(self, fields: Fields) -> NDArray[np.bool_]:
        """The headers of dead traces and of padding say nothing."""
        is_live = np.zeros(self.layout.traces, bool)
        is_live[self.grid if self.gaps is None else self.grid[~self.gaps[..., 0]]] = True
        is_filled_in = is_live & (fields[headers.SAMPLES_BYTE] != 0)
        return next((each for each in (is_filled_in, is_live) if each.any()), ~is_live)

    def _heed_trace_fields(self, fields: Fields, is_live: NDArray[np.bool_], step: float) -> float:
        """Return the time of the first sample."""
        self.shifts: NDArray[np.intp] | None = None
        """By how many samples each trace begins after the earliest, if they differ."""
        self.weights: NDArray[Any] | None = None
        if self.options.get("as_stored"):
            return float(fields[DELAY_BYTE][0] * factors(fields[TIME_SCALAR_BYTE][:1])[0])
        first, self.shifts = shifts_of(self.path, fields, is_live, step, self.layout.samples)
        if self.dtype.kind in "iu":
            self.weights = weights_of(self.path, fields, is_live)
            if self.weights is not None:
                self.dtype = np.dtype(np.float64 if self.dtype.itemsize == 8 else np.float32)
        return first

    def _take_our_marks(self) -> None:
        start = self.traces.map.view((headers.FILE_HEADER,), np.dtype("u1"), 0).tobytes()
        is_marked = start[headers.CLASSES_OFFSET :].startswith(headers.HOLDS_CLASSES)
        if is_marked and self.layout.format.option == "ieee":
            self.unlabelled = UNLABELLED
        if headers.WRITTEN_BY in start[:80].decode("cp500"):
            lines = [self.coordinates[e] for e in self.axes[:-1] if e in self.coordinates]
            lines = lines or [self.traces.field(STANDARD_BYTES[1])]
            self.has_counted_lines = all((e[0], e[-1]) == (1, len(e)) for e in lines)

    def _find_gaps(self, kinds: NDArray[Any]) -> NDArray[np.bool_] | None:
        dead = np.isin(kinds, headers.DEAD_KINDS)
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
