"""Reading windows that wrap around the edges of a periodic field."""

from collections import OrderedDict
from functools import lru_cache
from itertools import product
from threading import Lock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from livefit.arrays.lazy import LazyArray
from livefit.arrays.opening import open_array

Window = tuple[tuple[int, int], ...]
"""(start, stop) along each axis of space, which may reach beyond the field."""

_OPEN_FILES = 64  # each holds a descriptor


class WindowReader:
    """A reader that caches the most recent windows, up to `limit` bytes in each process."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held = limit, 0
        self._windows: OrderedDict[tuple[str, Window], NDArray[np.float32]] = OrderedDict()
        self._open = lru_cache(_OPEN_FILES)(open_array)
        self._lock = Lock()

    def read(self, file: str, window: Window, scale: int = 1) -> NDArray[np.float32]:
        """Read a window, upsampled `scale` times, as a new array of shape (C, *space)."""
        if scale == 1:
            return self._cached(file, window)
        # The outermost fine cells lie between the window's edge and the next coarse cell.
        coarse = self._cached(file, tuple((start - 1, stop + 1) for start, stop in window))
        mode = ("linear", "bilinear", "trilinear")[len(window) - 1]
        fine = torch.nn.functional.interpolate(torch.from_numpy(coarse)[None], None, scale, mode)
        inside: Any = (0, slice(None), *[slice(scale, -scale)] * len(window))
        return fine.numpy()[inside].copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return WindowReader, (self.limit,)

    def _cached(self, file: str, window: Window) -> NDArray[np.float32]:
        key = file, window
        with self._lock:
            if key in self._windows:
                self._windows.move_to_end(key)
                return self._windows[key].copy()
        values = _read_periodic(self._open(file), window)
        with self._lock:
            if values.nbytes <= self.limit and key not in self._windows:
                self._windows[key] = values.copy()
                self.held += values.nbytes
                while self.held > self.limit:
                    self.held -= self._windows.popitem(last=False)[1].nbytes
        return values


def _read_periodic(array: LazyArray, window: Window) -> NDArray[np.float32]:
    values = np.empty((array.shape[0], *(stop - start for start, stop in window)), np.float32)
    axes = [_pieces(*side, size) for side, size in zip(window, array.shape[1:], strict=True)]
    for pieces in product(*axes):
        source, place = zip(*pieces, strict=True)
        values[:, *place] = array.read((slice(0, len(values)), *source))
    return values


def _pieces(start: int, stop: int, size: int) -> list[tuple[slice, slice]]:
    """Cut a range where it wraps around. Return each piece's slice of the field and the window."""
    pieces = []
    for origin in range(start - start % size, stop, size):
        first, last = max(start, origin), min(stop, origin + size)
        pieces.append((slice(first - origin, last - origin), slice(first - start, last - start)))
    return pieces
