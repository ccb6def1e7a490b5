"""Giving a new SEG-Y file the headers of another, or those of a part of it."""

from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.lazy import Box
from livefit.arrays.segy.file import SegyArray
from livefit.arrays.segy.geometry import MISSING
from livefit.arrays.segy.headers import FORMAT_OFFSET, IEEE_FLOAT, IN_DEPTH, TRACE_HEADER, field_in
from livefit.arrays.segy.traces import (
    DEAD_KINDS,
    DELAY_BYTE,
    KIND_BYTE,
    LIVE,
    TIME_SCALAR_BYTE,
    WEIGHT_BYTE,
    factors,
)
from livefit.errors import DataError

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
    field_in(header, FORMAT_OFFSET + 1, layout.dtype("u2"))[:] = IEEE_FLOAT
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
            kinds[np.isin(kinds, DEAD_KINDS)] = IN_DEPTH if source.axes[-1] == "depth" else LIVE
        if source.weights is not None:  # the new samples have been weighted
            field_in(headers, WEIGHT_BYTE, layout.dtype("i2"))[:] = 0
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
            field_in(headers, DELAY_BYTE, short)[:] = round(stored)
            field_in(headers, TIME_SCALAR_BYTE, short)[:] = scalar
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
            field_in(headers, byte, whole)[:] += np.rint(self._moves[part] @ slopes).astype(
                np.int32
            )
        for axis, (byte, name) in enumerate(zip(source.line_bytes, source.axes, strict=False)):
            dtype = source.traces.field(byte).dtype
            field_in(headers, byte, dtype)[:] = source.coordinates[name][self._places[part, axis]]
        return headers
