"""Writing SEG-Y as IEEE floats, with another file's headers or with new ones."""

import math
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.result import Result
from livefit.arrays.segy import SegyArray
from livefit.arrays.segy_geometry import MISSING, STANDARD_BYTES
from livefit.arrays.segy_headers import (
    FILE_HEADER,
    FORMAT_OFFSET,
    IEEE_FLOAT,
    TEXT_RECORD,
    TRACE_HEADER,
)
from livefit.errors import DataError

_BYTES_AT_ONCE = 2**22
_KIND_BYTE, _LIVE, _DEAD = 29, 1, 2
_POSITION_BYTES = (73, 77, 81, 85, 181, 185)  # x and y of the source, the receiver and the CDP
_TRACE_COUNT_OFFSET = 3512
_MOST_SHORT = 2**16 - 1


def segy_behind(array: Any) -> SegyArray | None:
    """Return the SEG-Y array that `array` is or is computed from, if there is one."""
    while array is not None and not isinstance(array, SegyArray):
        array = getattr(array, "source", None)
    return array


def write_segy(result: Result, path: Path) -> None:
    """A SEG-Y source gives every header byte for byte, private fields included."""
    source = segy_behind(result.source)
    if source and result.shape != source.shape:
        raise DataError(
            f"The result has shape {result.shape}, which the headers of {source.path.name} "
            f"{source.shape} cannot describe. Write a .npy, .zarr or .h5 file instead."
        )
    with path.open("wb") as file:
        if source:
            grid = _copy_headers(source, file, result.fills_gaps)
            first, before, dtype = (
                source.layout.first_trace,
                source.layout.header_bytes,
                source.layout.dtype("f4"),
            )
        else:
            grid, first, before, dtype = (
                _new_headers(result, file),
                FILE_HEADER,
                TRACE_HEADER,
                ">f4",
            )
        trace_bytes = before + 4 * result.shape[-1]
        for box, block in result.blocks:
            start = first + before + 4 * box[-1].start
            rows = block.astype(dtype, order="C").reshape(-1, block.shape[-1])
            for number, row in zip(grid[box[:-1]].ravel().tolist(), rows, strict=True):
                if number != MISSING:
                    file.seek(start + number * trace_bytes)
                    file.write(row.data)


def _copy_headers(source: SegyArray, file: IO[bytes], fills_gaps: bool) -> NDArray[Any]:
    """Return the number that each position's trace has in the new file."""
    layout, grid = source.layout, source.grid
    with source.path.open("rb") as original:
        header = bytearray(original.read(layout.first_trace))
        original.seek(layout.end)
        trailer = original.read()
    header[FORMAT_OFFSET : FORMAT_OFFSET + 2] = IEEE_FLOAT.to_bytes(2, layout.byte_order)
    fills_gaps &= source.gaps is not None
    adds_traces = fills_gaps and bool((grid == MISSING).any())
    if adds_traces and layout.header.traces:
        header[_TRACE_COUNT_OFFSET : _TRACE_COUNT_OFFSET + 8] = grid.size.to_bytes(
            8, layout.byte_order
        )
    file.write(header)
    step, filled = (
        max(1, _BYTES_AT_ONCE // (4 * layout.samples)),
        _Filled(source) if adds_traces else None,
    )
    for start in range(0, grid.size if filled else layout.traces, step):
        part = slice(start, start + step)
        headers = filled.headers(part) if filled else source.traces.headers(part)
        if fills_gaps:
            kinds = _field(headers, _KIND_BYTE, layout.dtype("i2"))
            kinds[np.isin(kinds, (2, 3))] = _LIVE
        file.write(np.pad(headers, ((0, 0), (0, 4 * layout.samples))).data)
    file.write(trailer)
    return np.arange(grid.size).reshape(grid.shape) if filled else grid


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

    def headers(self, part: slice) -> NDArray[np.uint8]:
        source = self._source
        headers, whole = source.traces.headers(self._models[part]), source.layout.dtype("i4")
        for byte, slopes in self._slopes.items():
            _field(headers, byte, whole)[:] += np.rint(self._moves[part] @ slopes).astype(np.int32)
        for axis, (byte, name) in enumerate(zip(source.line_bytes, source.axes, strict=False)):
            dtype = source.traces.field(byte).dtype
            _field(headers, byte, dtype)[:] = source.coordinates[name][self._places[part, axis]]
        return headers


def _new_headers(result: Result, file: IO[bytes]) -> NDArray[Any]:
    """Lines count from 1 and samples lie 4 ms apart, unless the source says otherwise."""
    (*lines, samples), source = result.shape, result.source
    interval = round(1000 * (source.interval_ms or 4))
    if len(lines) not in (1, 2) or max(samples, interval) > _MOST_SHORT:
        raise DataError(
            "SEG-Y holds (trace, time) or (inline, crossline, time), with 65,535 samples at most, "
            f"but this has shape {result.shape}. Write a .npy, .zarr or .h5 file instead."
        )
    known = [source.coordinates.get(name) for name in result.axes] or [None] * len(result.shape)
    numbers = [np.arange(1, n + 1) if e is None else e for e, n in zip(known, lines, strict=False)]
    text = ["WRITTEN BY LIVEFIT. IEEE FLOATS. INLINE AT BYTE 189, CROSSLINE AT BYTE 193."]
    text += [f"CLASS {n}: {name}" for n, name in enumerate((result.classes or [])[:36])]
    cards = [f"C{n + 1:2} {line}"[:80].ljust(80) for n, line in enumerate([*text, *[""] * 40][:40])]
    header = np.zeros((1, FILE_HEADER), np.uint8)
    header[0, :TEXT_RECORD] = list("".join(cards).encode("cp500", "replace"))
    for byte, value in (
        (3217, interval),
        (3221, samples),
        (3225, IEEE_FLOAT),
        (3501, 256),
        (3503, 1),
    ):
        _field(header, byte, ">u2")[:] = value
    file.write(header.data)
    count, step = math.prod(lines), max(1, _BYTES_AT_ONCE // (4 * samples))
    for start in range(0, count, step):
        traces = np.arange(start, min(count, start + step))
        headers = np.zeros((len(traces), TRACE_HEADER + 4 * samples), np.uint8)
        places = [
            each[at] for each, at in zip(numbers, np.unravel_index(traces, lines), strict=True)
        ]
        for byte, each in zip((1, *STANDARD_BYTES), (traces + 1, *[1, *places][-2:]), strict=True):
            _field(headers, byte, ">i4")[:] = each
        _field(headers, 109, ">i2")[:] = 0 if known[-1] is None else round(float(known[-1][0]))
        for byte, value in ((_KIND_BYTE, _LIVE), (115, samples), (117, interval)):
            _field(headers, byte, ">u2")[:] = value
        if result.gaps is not None:
            _field(headers, _KIND_BYTE, ">u2")[result.gaps.ravel()[traces]] = _DEAD
        file.write(headers.data)
    return np.arange(count).reshape(lines)


def _field(headers: NDArray[np.uint8], byte: int, dtype: Any) -> NDArray[Any]:
    """View one field of each header. Bytes count from 1, as in the standard."""
    return headers[:, byte - 1 : byte - 1 + np.dtype(dtype).itemsize].view(dtype)[:, 0]
