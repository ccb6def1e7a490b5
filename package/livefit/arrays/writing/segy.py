"""Writing SEG-Y as IEEE floats, with another file's headers or with new ones."""

import math
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.cropping import Crop
from livefit.arrays.lazy import Box
from livefit.arrays.segy import headers as standard
from livefit.arrays.segy.file import SegyArray
from livefit.arrays.segy.geometry import MISSING, STANDARD_BYTES
from livefit.arrays.segy.headers import FILE_HEADER, KIND_BYTE, TRACE_HEADER, field_in
from livefit.arrays.segy.traces import factors
from livefit.arrays.source import points_of
from livefit.arrays.writing.result import Result
from livefit.errors import DataError

_OTHER_FORMATS = "Write a .npy, .zarr or .h5 file instead."
_STACKED, _REVISION_1 = 4, 256
BYTES_AT_ONCE = 2**22
_POSITION_BYTES = (73, 77, 81, 85, 181, 185)  # x and y of the source, the receiver and the CDP
_TRACE_COUNT_OFFSET = 3512
MOST_SHORT = 2**16 - 1


class Slots(NamedTuple):
    """Where the samples go in a file whose headers are written."""

    grid: NDArray[Any]
    """The number that each position's trace has, or MISSING."""
    first_trace: int
    header_bytes: int
    samples: int
    dtype: str
    shifts: NDArray[Any] | None = None
    """For each trace, at which sample of the array it begins."""


def segy_behind(array: Any) -> tuple[SegyArray, Box] | None:
    """Return the SEG-Y array that `array` is, or is computed from, and the part that it covers."""
    box = tuple(slice(0, size) for size in array.shape)
    while array is not None and not isinstance(array, SegyArray):
        if isinstance(array, Crop):
            array, box = array.whole, array.in_whole(box)
        else:
            array = getattr(array, "source", None)
    return None if array is None else (array, box)


def write_segy(result: Result, path: Path) -> None:
    behind = segy_behind(result.source)
    if behind and result.shape != result.source.shape:
        raise DataError(
            f"The result has shape {result.shape}, which the headers of {behind[0].path.name} "
            f"{result.source.shape} cannot describe. {_OTHER_FORMATS}"
        )
    with path.open("w+b") as file:
        if behind and not result.given_interval_ms:
            slots = copy_headers(*behind, file, fills_gaps=result.fills_gaps)
        else:
            slots = _new_headers(result, file)
        missing = _write_samples(result, slots, file)
        file.seek(standard.CLASSES_OFFSET)
        there = file.read(len(standard.HOLDS_CLASSES))
        if there == standard.HOLDS_CLASSES or not any(there):
            holds_classes = result.has_class_numbers or missing == {UNLABELLED}
            file.seek(standard.CLASSES_OFFSET)
            file.write(standard.HOLDS_CLASSES if holds_classes else bytes(len(there)))


def _write_samples(result: Result, slots: Slots, file: IO[bytes]) -> set[float]:
    """Return the first value at each missing trace. Such a trace has no place in the file."""
    trace_bytes, missing = slots.header_bytes + 4 * slots.samples, set[float]()
    for box, block in result.blocks:
        if result.gaps is not None and block.dtype.kind == "f":  # other programs choke on NaN
            block = np.where(result.gaps[box[:-1]][..., None] & np.isnan(block), 0, block)
        rows = block.astype(slots.dtype, order="C").reshape(-1, block.shape[-1])
        numbers = slots.grid[box[:-1]].ravel()
        missing.update(np.unique(rows[numbers == MISSING, 0]).tolist()[:2])
        for number, row in zip(numbers.tolist(), rows, strict=True):
            if number == MISSING:
                continue
            start = box[-1].start
            if slots.shifts is not None:
                start -= int(slots.shifts[number])
                row, start = row[max(0, -start) : max(0, slots.samples - start)], max(0, start)
            file.seek(slots.first_trace + number * trace_bytes + slots.header_bytes + 4 * start)
            file.write(row.data)
    return missing


def _new_headers(result: Result, file: IO[bytes]) -> Slots:
    """Lines count from 1, unless the source numbers them. An interval that is unknown is 0."""
    (*lines, samples), source = result.shape, result.source
    if len(lines) not in (1, 2) or samples > MOST_SHORT:
        raise DataError(
            "SEG-Y holds (trace, time) or (inline, crossline, time), with 65,535 samples at most, "
            f"but this has shape {result.shape}. {_OTHER_FORMATS}"
        )
    known = [source.numbers_along(n) if result.axes else None for n in range(len(result.shape))]
    numbers = [np.arange(1, n + 1) if e is None else e for e, n in zip(known, lines, strict=False)]
    if any((each % 1).any() for each in numbers):
        raise DataError(f"SEG-Y holds only whole line numbers. {_OTHER_FORMATS}")
    is_depth = result.axes[-1:] == ("depth",)
    interval = _interval(result, known[-1] if is_depth else None)
    file.write(_file_header(result, interval, is_depth=is_depth).data)
    plane = source.map_plane if len(lines) == 2 else None
    count, step = math.prod(lines), max(1, BYTES_AT_ONCE // (4 * samples))
    for start in range(0, count, step):
        traces = np.arange(start, min(count, start + step))
        headers = np.zeros((len(traces), TRACE_HEADER + 4 * samples), np.uint8)
        positions = np.unravel_index(traces, lines)
        places = [each[at] for each, at in zip(numbers, positions, strict=True)]
        inlines, crosslines = [1, *places][-2:]
        whole = {
            1: traces + 1,
            5: traces + 1,
            STANDARD_BYTES[0]: inlines,
            STANDARD_BYTES[1]: crosslines,
        }
        if plane is not None:
            points = points_of(plane, np.column_stack(places))
            whole[181], whole[185] = np.rint(100 * points).T
            field_in(headers, 71, ">i2")[:], field_in(headers, 89, ">i2")[:] = -100, 1
            if np.abs(points).max() >= 2**31 / 100:
                whole[181], whole[185] = np.rint(points).T
                field_in(headers, 71, ">i2")[:] = 1
        for byte, each in whole.items():
            field_in(headers, byte, ">i4")[:] = each
        put_delay(headers, float(known[-1][0]) if interval and known[-1] is not None else 0, ">i2")
        kind = standard.IN_DEPTH if is_depth else standard.LIVE
        for byte, value in {KIND_BYTE: kind, 115: samples, 117: interval}.items():
            field_in(headers, byte, ">u2")[:] = value
        if result.gaps is not None:
            field_in(headers, KIND_BYTE, ">u2")[result.gaps.ravel()[traces]] = standard.DEAD
        file.write(headers.data)
    return Slots(np.arange(count).reshape(lines), FILE_HEADER, TRACE_HEADER, samples, ">f4")


def _interval(result: Result, depths: NDArray[Any] | None) -> int:
    """Return it in thousandths of a millisecond, or of the unit of depth."""
    steps = [result.interval_ms or 0] if depths is None or len(depths) < 2 else np.diff(depths)
    interval = round(1000 * float(steps[0]))
    if not (0 <= interval <= MOST_SHORT and np.allclose(steps, interval / 1000, rtol=1e-4)):
        raise DataError(
            f"SEG-Y holds even steps from 0.001 to 65.535 between samples, and this array's first "
            f"is {steps[0]:g}. {_OTHER_FORMATS}"
        )
    return interval


def _file_header(result: Result, interval: int, *, is_depth: bool) -> NDArray[np.uint8]:
    text = [f"{standard.WRITTEN_BY}. IEEE FLOATS. INLINE AT BYTE 189, CROSSLINE AT BYTE 193."]
    text += ["THE SAMPLES LIE ALONG DEPTH."] * is_depth
    text += [f"CLASS {n}: {name}" for n, name in enumerate((result.classes or [])[:36])]
    text = [*[*text, *[""] * 38][:38], "SEG Y REV1", "END TEXTUAL HEADER"]
    cards = [f"C{number:2} {line}"[:80].ljust(80) for number, line in enumerate(text, 1)]
    header = np.zeros((1, FILE_HEADER), np.uint8)
    header[0, : standard.TEXT_RECORD] = list("".join(cards).encode("cp500", "replace"))
    fields = {3213: 1, 3217: interval, 3221: result.shape[-1], 3225: standard.IEEE_FLOAT, 3227: 1}
    for byte, value in (fields | {3229: _STACKED, 3501: _REVISION_1, 3503: 1}).items():
        field_in(header, byte, ">u2")[:] = value
    return header


def copy_headers(source: SegyArray, box: Box, file: IO[bytes], *, fills_gaps: bool) -> Slots:
    """Every header stays byte for byte, private fields included, but for what no longer holds."""
    layout, grid = source.layout, source.grid[box[:-1]]
    is_cut = box[-1] != slice(0, source.shape[-1])
    adds_traces = fills_gaps and bool((grid == MISSING).any())
    # Traces that are cut or added no longer have their own delays, but all one.
    is_retimed = is_cut or (adds_traces and source.shifts is not None)
    samples = box[-1].stop - box[-1].start if is_retimed else layout.samples
    filled = _Filled(source) if adds_traces else None
    if filled:
        chosen = np.arange(source.grid.size).reshape(source.grid.shape)[box[:-1]].ravel()
        grid = np.arange(grid.size).reshape(grid.shape)
    elif grid.size == source.grid.size:
        chosen = np.arange(layout.traces)  # with any padding traces
    else:
        chosen = np.unique(grid[grid != MISSING])
        grid = np.where(grid == MISSING, MISSING, chosen.searchsorted(grid))
    if not len(chosen):
        raise DataError(f"That part of {source.path.name} has no trace. Choose another.")

    with source.path.open("rb") as original:
        header = np.frombuffer(bytearray(original.read(layout.first_trace)), np.uint8)[None]
        original.seek(layout.end)
        trailer = original.read()
    field_in(header, standard.FORMAT_OFFSET + 1, layout.dtype("u2"))[:] = standard.IEEE_FLOAT
    if layout.header.traces:
        field_in(header, _TRACE_COUNT_OFFSET + 1, layout.dtype("u8"))[:] = len(chosen)
    if is_retimed:
        field_in(header, 3221, layout.dtype("u2"))[:] = min(samples, MOST_SHORT)
        if layout.header.is_revision_2:
            field_in(header, 3269, layout.dtype("u4"))[:] = samples
    file.write(header.data)
    step = max(1, BYTES_AT_ONCE // (4 * samples))
    for start in range(0, len(chosen), step):
        part = chosen[start : start + step]
        headers = filled.headers(part) if filled else source.traces.headers(part)
        if fills_gaps:
            kinds = field_in(headers, KIND_BYTE, layout.dtype("i2"))
            live = standard.IN_DEPTH if source.axes[-1] == "depth" else standard.LIVE
            kinds[np.isin(kinds, standard.DEAD_KINDS)] = live
        if source.weights is not None:  # the new samples have been weighted
            field_in(headers, standard.WEIGHT_BYTE, layout.dtype("i2"))[:] = 0
        if is_retimed:
            _retime(headers, source, box[-1])
        file.write(np.pad(headers, ((0, 0), (0, 4 * samples))).data)
    file.write(trailer)
    shifts = None if is_retimed or source.shifts is None else source.shifts[chosen]
    return Slots(grid, layout.first_trace, layout.header_bytes, samples, layout.dtype("f4"), shifts)


def put_delay(headers: NDArray[np.uint8], first: float, short: str) -> None:
    """`short` is the dtype of two bytes. A scalar lets them hold fractions, or large times."""
    for scalar in (0, -10, -100, -1000, 10, 100):
        stored = first / float(factors(np.array(scalar)))
        if abs(stored) < 2**15 and abs(stored - round(stored)) < 1e-6:
            field_in(headers, standard.DELAY_BYTE, short)[:] = round(stored)
            field_in(headers, standard.TIME_SCALAR_BYTE, short)[:] = scalar
            return
    raise DataError(
        f"SEG-Y cannot hold a first sample at {first:g}. Crop the array to begin at a round "
        "number, or write a .zarr or .h5 file."
    )


def _retime(headers: NDArray[np.uint8], source: SegyArray, times: slice) -> None:
    layout, samples = source.layout, times.stop - times.start
    field_in(headers, 115, layout.dtype("u2"))[:] = min(samples, MOST_SHORT)
    if layout.has_extension:
        field_in(headers, TRACE_HEADER + 137, layout.dtype("u4"))[:] = samples
    if (numbers := source.numbers_along(-1)) is not None:
        put_delay(headers, float(numbers[times.start]), layout.dtype("i2"))


class _Filled:
    """Headers for a whole cube. A missing trace gets the nearest one's, moved to its own place."""

    def __init__(self, source: SegyArray) -> None:
        from scipy.ndimage import distance_transform_edt

        self._source, missing = source, source.grid == MISSING
        nearest = distance_transform_edt(missing, return_distances=False, return_indices=True)
        self._models, self._missing = source.grid[tuple(nearest)].ravel(), missing.ravel()
        self._places = np.indices(missing.shape).reshape(2, -1).T
        self._moves = self._places - nearest.reshape(2, -1).T
        present = np.column_stack(
            [self._places[~self._missing], np.ones(np.count_nonzero(~missing))]
        )
        fields = source.traces.scan(set(_POSITION_BYTES) - set(source.line_bytes))
        self._slopes = {
            byte: np.linalg.lstsq(present, values[self._models[~self._missing]])[0][:2]
            for byte, values in fields.items()
        }

    def headers(self, part: NDArray[Any]) -> NDArray[np.uint8]:
        source = self._source
        headers, whole = source.traces.headers(self._models[part]), source.layout.dtype("i4")
        for byte, slopes in self._slopes.items():
            moves = np.rint(self._moves[part] @ slopes)
            field_in(headers, byte, whole)[:] += moves.astype(np.int32)
        for axis, (byte, name) in enumerate(zip(source.line_bytes, source.axes, strict=False)):
            dtype = source.traces.field(byte).dtype
            field_in(headers, byte, dtype)[:] = source.coordinates[name][self._places[part, axis]]
        return headers
