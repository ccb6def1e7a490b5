"""Placing a SEG-Y file's traces on an (inline, crossline) grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.errors import DataError

MISSING = -1
STANDARD_BYTES = (189, 193)
# Trace-header bytes where exporters put inline and crossline before the standard fixed them.
_CUSTOMARY_BYTES = ((9, 21), (5, 21), (221, 21), (17, 13), (9, 13), (181, 185))
_SHOT_AND_CHANNEL = ((17, 13), (9, 13))
_OFFSET_BYTE = 37
GUESSED_BYTES = {_OFFSET_BYTE, *(byte for pair in _CUSTOMARY_BYTES for byte in pair)}
# Header values that fill a smaller fraction of their grid are not taken as line numbers.
_LEAST_FILL, _LEAST_FILL_IF_GUESSED, _LEAST_FILL_IF_GIVEN = 0.1, 0.4, 0.01

HeaderValues = Callable[[int], NDArray[Any]]


@dataclass(frozen=True)
class Geometry:
    grid: NDArray[np.int64]
    """Each position's trace number: 2-D for a cube, 1-D in file order for a line or gathers."""
    coordinates: dict[str, NDArray[np.int64]]
    summary: str
    line_bytes: tuple[int, int] = STANDARD_BYTES


def find_geometry(
    values: HeaderValues, traces: int, given: tuple[int, int] | None, layout: str | None
) -> Geometry:
    if layout == "traces":
        return _in_file_order(traces, "as asked")
    least_fill = _LEAST_FILL_IF_GIVEN if given else _LEAST_FILL
    found = _cube_at(values, given or STANDARD_BYTES, least_fill)
    if isinstance(found, Geometry):
        if 1 not in found.grid.shape or layout == "cube":
            return found
        return _in_file_order(traces, f"{found.summary} show a single line")
    if given is None:
        # In gathers these bytes number shots, channels and CDPs, and the offset varies.
        is_stacked = np.ptp(values(_OFFSET_BYTE).astype(np.int64)) == 0
        for pair in _CUSTOMARY_BYTES:
            if layout != "cube" and not _may_be_lines(values, pair, is_stacked):
                continue
            guess = _cube_at(values, pair, _LEAST_FILL_IF_GUESSED)
            if isinstance(guess, str) or 1 in guess.grid.shape:
                continue
            if not _is_slanted_band(guess.grid):
                return guess
    if given or layout == "cube":
        raise DataError(
            f"The traces form no cube: {found}. Look up inline_byte and crossline_byte in the "
            "text header (`livefit info FILE --text`), or pass layout='traces' alone."
        )
    return _in_file_order(traces, found)


def _may_be_lines(values: HeaderValues, pair: tuple[int, int], is_stacked: bool) -> bool:
    if pair in _SHOT_AND_CHANNEL:  # field records often have no offsets yet
        return is_stacked and values(pair[1]).min() > 1
    if is_stacked:
        return True
    # Some stacks store other data at the offset's bytes. Gathers never fill a rectangle of CDPs.
    return len(np.unique(values(pair[0]))) * len(np.unique(values(pair[1]))) == len(values(pair[0]))


def _is_slanted_band(grid: NDArray[np.int64]) -> bool:
    """Detect shots that roll along a line: each covers equally many CDPs, a little further on."""
    present = grid != MISSING
    shifts = np.diff(present.argmax(axis=1))
    return np.ptp(present.sum(axis=1)) == 0 and bool((shifts > 0).all() or (shifts < 0).all())


def _cube_at(values: HeaderValues, pair: tuple[int, int], least_fill: float) -> Geometry | str:
    """Return the cube that the numbers at these bytes describe, or the reason why there is none."""
    where = f"bytes {pair[0]} and {pair[1]}"
    numbers = np.stack([values(byte) for byte in pair]).astype(np.int64)
    traces, blank = np.arange(numbers.shape[1]), ~numbers.any(axis=0)
    if 2 * blank.sum() > len(traces):
        return f"{where} hold no line numbers"
    # (0, 0) is a real position if inline 0 or crossline 0 has other traces too.
    if blank.sum() > 1 or (numbers == 0).sum() <= 2:
        numbers, traces = numbers[:, ~blank], traces[~blank]  # padding, with blank headers
    lines = [np.unique(row) for row in numbers]
    counts = [len(each) for each in lines]
    if min(counts) > 1 and len(traces) == max(counts):
        return f"the numbers at {where} follow a path, not a grid"
    steps = [max(1, int(np.gcd.reduce(each - each[0]))) for each in lines]
    shape = [int(each[-1] - each[0]) // step + 1 for each, step in zip(lines, steps, strict=True)]
    if len(traces) >= least_fill * math.prod(shape):  # a line that is left out becomes a gap
        lines = [np.arange(n[0], n[-1] + 1, step) for n, step in zip(lines, steps, strict=True)]
    elif len(traces) != math.prod(counts):  # complete lines may be unevenly spaced
        return f"the numbers at {where} fill too little of their {shape[0]:,} × {shape[1]:,} grid"
    grid = np.full([len(each) for each in lines], MISSING, np.int64)
    grid[lines[0].searchsorted(numbers[0]), lines[1].searchsorted(numbers[1])] = traces
    if np.count_nonzero(grid != MISSING) < len(traces):
        return f"several traces have the same numbers at {where}"
    return Geometry(
        grid, {"inline": lines[0], "crossline": lines[1]}, f"line numbers at {where}", pair
    )


def _in_file_order(traces: int, reason: str) -> Geometry:
    return Geometry(np.arange(traces), {}, f"traces in file order ({reason})")
