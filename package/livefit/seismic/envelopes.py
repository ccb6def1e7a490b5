"""The exact envelope, and the other attributes of whole traces, computed as they are read."""

import math
import mmap
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.indexing import out_of, sizes_of, slabs, within
from livefit.arrays.lazy import Box, LazyArray
from livefit.arrays.numbers import is_whole, require
from livefit.arrays.opening import open_array
from livefit.arrays.source import Plane
from livefit.errors import OptionError

_NAMES = ("envelope", "phase", "frequency", "rms")
_SAMPLES_AT_ONCE = 2**17
_TRACES_TOGETHER = 16  # a transform of one trace alone costs several times as much per trace
_IN_MEMORY_BYTES = 2**27


def envelope(array: Any, axis: int = -1) -> LazyArray:
    """Compute `abs(scipy.signal.hilbert(array, axis=axis))` lazily, and cache what is read.

    Any part is cut from the envelope of whole traces, since the envelope of a short window differs
    by 16%. A sample that is not finite counts as 0 and gives NaN, so it does not spoil its whole
    trace.

    Args:
        array: The amplitudes, as an array or a path.
        axis: The time axis.

    Returns:
        A lazy array of the same shape.

    Example:
        >>> lf.envelope(original)[0].shape
        (16, 32)
    """
    return attribute(array, "envelope", axis)


def attribute(array: Any, name: str, axis: int = -1, *, window: int = 11) -> LazyArray:
    """Compute a seismic attribute lazily, from whole traces, and cache what is read.

    Args:
        array: The amplitudes, as an array or a path.
        name: "envelope"; "phase", the instantaneous phase in radians; "frequency", the
            instantaneous frequency, in Hz if the array has a sample interval and otherwise in
            cycles per sample; or "rms", the root mean square amplitude.
        axis: The time axis.
        window: For "rms", the odd number of samples around each sample that it is taken over.

    Returns:
        A lazy array of the same shape.

    Example:
        >>> lf.attribute(original, "phase")[0].shape
        (16, 32)
    """
    require(name in _NAMES, "name", name, f"one of {', '.join(_NAMES)}")
    require(is_whole(window) and window % 2, "window", window, "an odd number of samples")
    source = open_array(array)
    if not isinstance(axis, int | np.integer) or not -source.ndim <= axis < source.ndim:
        raise OptionError(
            f"axis={axis!r} is not an axis of an array of shape {source.shape}. "
            "Pass the time axis, which is -1 for SEG-Y."
        )
    return Attribute(source, int(axis) % source.ndim, name, int(window))


class Attribute(LazyArray):
    def __init__(self, source: LazyArray, axis: int, name: str, window: int) -> None:
        self.source, self.axis, self.name, self._window = source, axis, name, window
        self.shape = source.shape
        self.dtype = np.dtype(np.float64 if source.dtype == np.float64 else np.float32)
        self.path, self.gaps, self.is_computed = source.path, source.gaps, source.is_computed
        self.axes, self.coordinates = source.axes, source.coordinates
        self.interval_ms, self.has_counted_lines = source.interval_ms, source.has_counted_lines
        self._store = TraceStore(self.shape, self.dtype, axis)

    @cached_property
    def map_plane(self) -> Plane | None:  # type: ignore[override]
        return self.source.map_plane

    def lines_of_traces(self) -> NDArray[Any] | None:
        return self.source.lines_of_traces()

    @property
    def trace_numbers(self) -> tuple[str, NDArray[Any]] | None:
        return self.source.trace_numbers

    def read(self, box: Box) -> NDArray[Any]:
        store = self._store
        if not store.has(box):
            for traces in self._whole_traces(self._with_neighbours(box)):
                if not store.has(traces) and not store.put(traces, self._compute(traces)):
                    return self.read_once(box)
        return store.values[box]

    def read_once(self, box: Box) -> NDArray[Any]:
        values = np.empty([side.stop - side.start for side in box], self.dtype)
        times = self._along_time((slice(None),) * self.ndim, box[self.axis])
        for traces in self._whole_traces(box):
            place = within(traces, box)
            values[self._along_time(place, slice(None))] = self._compute(traces)[times]
        return values

    def describe(self) -> str:
        return f"{self.name} along axis {self.axis} of the array {self.source.describe()}"

    def details(self) -> dict[str, str]:
        along = self.axes[self.axis] if self.axes else f"axis {self.axis}"
        units = {"phase": "radians", "frequency": "Hz" if self.interval_ms else "cycles per sample"}
        unit = {"Unit": units[self.name]} if self.name in units else {}
        return {"Values": f"the {self.name} along {along}", **self.source.details(), **unit}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(attribute, window=self._window), (self.source, self.name, self.axis)

    def _compute(self, traces: Box) -> NDArray[Any]:
        values = self.source.read_once(traces).astype(np.float64)
        unknown = ~np.isfinite(values)
        values[unknown] = 0
        result = self._of_traces(values)
        result[unknown] = np.nan
        return result

    def _of_traces(self, values: NDArray[Any]) -> NDArray[Any]:
        from scipy.ndimage import convolve1d
        from scipy.signal import hilbert

        if self.name == "envelope":
            return np.abs(hilbert(values, axis=self.axis))
        if self.name == "rms":  # a running sum would leave a loud event's rounding in what follows
            sums = (
                convolve1d(e, np.ones(self._window), self.axis, mode="constant")
                for e in (values**2, np.ones_like(values))
            )
            return np.sqrt(np.divide(*sums))
        phase = np.angle(hilbert(values, axis=self.axis))
        if self.name == "phase" or values.shape[self.axis] < 2:
            return phase * (self.name == "phase")
        cycles = np.gradient(np.unwrap(phase, axis=self.axis), axis=self.axis) / (2 * np.pi)
        return cycles * (1000 / self.interval_ms if self.interval_ms else 1)

    def _whole_traces(self, box: Box) -> Iterator[Box]:
        """Yield the whole traces that pass through `box`, a bounded number at a time."""
        samples, sides = self.shape[self.axis], self._along_time(box, slice(0, 1))
        for slab in slabs(sizes_of(sides), max(1, _SAMPLES_AT_ONCE // samples)):
            yield self._along_time(out_of(slab, sides), slice(0, samples))

    def _with_neighbours(self, box: Box) -> Box:
        across = self.ndim - (2 if self.axis == self.ndim - 1 else 1)
        if across < 0 or self.shape[self.axis] * _TRACES_TOGETHER > _SAMPLES_AT_ONCE:
            return box
        start, stop, group = box[across].start, box[across].stop, _TRACES_TOGETHER
        side = slice(start - start % group, min(self.shape[across], stop + -stop % group))
        return (*box[:across], side, *box[across + 1 :])

    def _along_time(self, box: Box, side: slice) -> Box:
        return (*box[: self.axis], side, *box[self.axis + 1 :])


class TraceStore:
    """An array that fills trace by trace, shared with forked loader workers.

    A large store is kept in an unnamed sparse temporary file, which vanishes with the process.
    It stops filling once half of the disk's free space is gone.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], time_axis: int) -> None:
        self._axis = time_axis
        traces = shape[:time_axis] + shape[time_axis + 1 :]
        self._done = np.ndarray(traces, bool, mmap.mmap(-1, max(1, math.prod(traces))))
        self._least_free: int | None = None
        self._buffer = self._allocate(max(1, math.prod(shape) * dtype.itemsize))
        if self._buffer is not None:
            self._writable = np.ndarray(shape, dtype, self._buffer)
            self.values = self._writable.view()
            self.values.flags.writeable = False

    def has(self, box: Box) -> bool:
        done = self._done[box[: self._axis] + box[self._axis + 1 :]]
        return np.count_nonzero(done) == done.size

    def put(self, whole_traces: Box, values: NDArray[Any]) -> bool:
        """Store these traces. Return False if there is no room."""
        if self._buffer is None or (self._least_free and _free_bytes() < self._least_free):
            return False
        self._writable[whole_traces] = values
        self._done[whole_traces[: self._axis] + whole_traces[self._axis + 1 :]] = True
        return True

    def _allocate(self, size: int) -> mmap.mmap | None:
        if size <= _IN_MEMORY_BYTES:
            return mmap.mmap(-1, size)
        with suppress(OSError), tempfile.TemporaryFile() as file:
            self._least_free = max(_IN_MEMORY_BYTES, _free_bytes() // 2)
            file.truncate(size)
            return mmap.mmap(file.fileno(), size)
        return None


def _free_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free
