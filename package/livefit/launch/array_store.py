"""A folder that holds each large array once, however many jobs link to it."""

import zlib
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.files import appearing_whole, link_or_copy

_SAMPLES, _PIECE_BYTES = 4096, 2**22


def link_stored(store: Path, values: NDArray[Any], destination: Path) -> None:
    """A sample names the file and all bytes confirm it, which is quicker than a hash of all."""
    store.mkdir(exist_ok=True)
    is_fortran = values.flags.f_contiguous and not values.flags.c_contiguous
    values = values if is_fortran else np.ascontiguousarray(values)
    content = _bytes_of(values)
    layout = repr((values.dtype, values.shape, is_fortran)).encode()
    name = zlib.crc32(layout + content[:: len(content) // _SAMPLES | 1].tobytes())
    for number in count():
        file = store / f"{name:08x}-{number}.npy"
        if _save_if_new(file, values) or _holds(file, values):
            link_or_copy(file, destination)
            return


def _save_if_new(file: Path, values: NDArray[Any]) -> bool:
    if file.exists():
        return False
    try:
        with appearing_whole(file, sync=False, exclusive=True) as draft, draft.open("wb") as output:
            np.save(output, values)
    except FileExistsError:  # another trial was first
        return False
    return True


def _holds(file: Path, values: NDArray[Any]) -> bool:
    try:
        stored = np.load(file, mmap_mode="r")
    except (ValueError, EOFError):  # damaged
        return False
    if (stored.dtype, stored.shape, stored.flags.fnc) != (
        values.dtype,
        values.shape,
        values.flags.fnc,
    ):
        return False
    theirs, ours = _bytes_of(stored), _bytes_of(values)
    pieces = (slice(start, start + _PIECE_BYTES) for start in range(0, len(ours), _PIECE_BYTES))
    return all(np.array_equal(theirs[piece], ours[piece]) for piece in pieces)


def _bytes_of(values: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(values).ravel("K").view(np.uint8)
