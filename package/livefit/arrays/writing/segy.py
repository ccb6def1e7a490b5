"""Writing SEG-Y as IEEE floats, with another file's headers or with new ones."""

import math
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.cropping import Crop
from livefit.arrays.lazy import Box
from livefit.arrays.map_plane import points_of
from livefit.arrays.segy.file import SegyArray
from livefit.arrays.segy.geometry import MISSING, STANDARD_BYTES
from livefit.arrays.segy.headers import (
    CLASSES_OFFSET,
    FILE_HEADER,
    HOLDS_CLASSES,
    IEEE_FLOAT,
    IN_DEPTH,
    TEXT_RECORD,
    TRACE_HEADER,
    WRITTEN_BY,
    field_in,
)
from livefit.arrays.segy.traces import DEAD, KIND_BYTE, LIVE
from livefit.arrays.writing.result import Result
from livefit.arrays.writing.segy_headers import (
    BYTES_AT_ONCE,
    MOST_SHORT,
    Slots,
    copy_headers,
    put_delay,
)
from livefit.errors import DataError

_OTHER_FORMATS = "Write a .npy, .zarr or .h5 file instead."
_STACKED, _REVISION_1 = 4, 256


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
        file.seek(CLASSES_OFFSET)
        if (there := file.read(len(HOLDS_CLASSES))) == HOLDS_CLASSES or not any(there):
            holds_classes = result.has_class_numbers or missing == {UNLABELLED}
            file.seek(CLASSES_OFFSET)
            file.write(HOLDS_CLASSES if holds_classes else bytes(len(there)))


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
        places = [
            each[at] for each, at in zip(numbers, np.unravel_index(traces, lines), strict=True)
        ]
        whole = dict(
            zip((1, 5, *STANDARD_BYTES), (traces + 1, traces + 1, *[1, *places][-2:]), strict=True)
        )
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
        for byte, value in (
            (KIND_BYTE, IN_DEPTH if is_depth else LIVE),
            (115, samples),
            (117, interval),
        ):
            field_in(headers, byte, ">u2")[:] = value
        if result.gaps is not None:
            field_in(headers, KIND_BYTE, ">u2")[result.gaps.ravel()[traces]] = DEAD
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
    text = [f"{WRITTEN_BY}. IEEE FLOATS. INLINE AT BYTE 189, CROSSLINE AT BYTE 193."]
    text += ["THE SAMPLES LIE ALONG DEPTH."] * is_depth
    text += [f"CLASS {n}: {name}" for n, name in enumerate((result.classes or [])[:36])]
    text = [*[*text, *[""] * 38][:38], "SEG Y REV1", "END TEXTUAL HEADER"]
    cards = [f"C{number:2} {line}"[:80].ljust(80) for number, line in enumerate(text, 1)]
    header = np.zeros((1, FILE_HEADER), np.uint8)
    header[0, :TEXT_RECORD] = list("".join(cards).encode("cp500", "replace"))
    fields = {3213: 1, 3217: interval, 3221: result.shape[-1], 3225: IEEE_FLOAT, 3227: 1}
    for byte, value in (fields | {3229: _STACKED, 3501: _REVISION_1, 3503: 1}).items():
        field_in(header, byte, ">u2")[:] = value
    return header
