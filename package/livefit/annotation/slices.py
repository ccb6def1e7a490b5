"""A survey or a folder of images as the slices that are painted on."""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.images.files import ImageFiles
from livefit.arrays.lazy import Box, LazyArray
from livefit.arrays.sections import Sections
from livefit.errors import DataError
from livefit.labels.chunks import Bytes, Points
from livefit.labels.layers import label_axes
from livefit.plots.slices import positions_with_traces

_MOST_SAMPLES = 2**23
_AT_ONCE = 2**22
_NARROWEST = 32
_NO_DATA, _SAMPLED = 255, 3
_HEADROOM = 0.25  # beyond the percentiles, so that the browser can lower the contrast


class Slice(NamedTuple):
    axis: int
    position: int


class Slices:
    """It has three axes, even for one section. A slice's rows run down, along time if it has any.

    A section is a slice that has whole traces. Traces are numbered by axis 0 and `across`.
    """

    def __init__(self, array: LazyArray) -> None:
        label_axes(array)
        self.array, self._sections = array, Sections(array, 2)
        self.channels = self._sections.channels
        self.shape = (self._sections.count, *self._sections.space)
        self.are_images = "row" in array.axes
        if "time" in array.axes[:-2]:
            raise DataError(f"The axes are {array.axes}. Transpose the array, to have time last.")
        self.time = 1 if self.are_images or array.axes[-2:-1] == ("time",) else 2
        self.across = 3 - self.time
        is_cube = array.ndim == 3 and self.time == 2 and self.shape[0] > 1
        fitting = [n for n in range(3) if math.prod(self.shape) // self.shape[n] <= _MOST_SAMPLES]
        if 0 not in fitting:
            raise DataError(
                f"A slice of {self.shape[1]:,} × {self.shape[2]:,} samples is too large to paint "
                f"on. Crop it to {_MOST_SAMPLES:,} samples at most."
            )
        self.directions = fitting if is_cube else [0]
        has_crosslines = 1 in self.directions and self.shape[0] >= _NARROWEST
        self.section_axes = [0, 1] if has_crosslines else [0]
        """The directions that the network is trained on, and run on."""

    def sides(self, axis: int) -> tuple[int, int]:
        """Return the axes of a slice's rows and of its columns."""
        first, second = (n for n in range(3) if n != axis)
        return (first, second) if self.time == 1 else (second, first)

    def size(self, axis: int) -> tuple[int, int]:
        down, across = self.sides(axis)
        return self.shape[down], self.shape[across]

    def turned(self, values: Any) -> Any:
        """Turn a slice from the array's order to the screen's, or back."""
        return values if self.time == 1 else values.swapaxes(-1, -2)

    def box(self, where: Slice) -> Box:
        return tuple(
            slice(where.position, where.position + 1) if n == where.axis else slice(0, size)
            for n, size in enumerate(self.shape)
        )

    def amplitudes(self, where: Slice) -> NDArray[np.float32]:
        """Return (channel, row, column), with NaN at missing traces."""
        first, *space = self.box(where)
        # An array may have to compute whole traces to give one sample of each.
        step = max(1, _AT_ONCE // (self.shape[2] * (space[0].stop - space[0].start)))
        parts = []
        for start in range(first.start, first.stop, step):
            part = slice(start, min(start + step, first.stop)), tuple(space)
            values = self._sections.read_once(*part)
            parts.append(np.where(self._sections.gaps(*part), np.float32(np.nan), values))
        whole = np.concatenate(parts).swapaxes(0, 1).squeeze(1 + where.axis)
        if isinstance(self.array, ImageFiles):  # a smaller image is padded
            rows, columns = self.array.size_of(where.position)
            whole[:, rows:], whole[:, :, columns:] = np.nan, np.nan
        return np.ascontiguousarray(self.turned(whole))

    def labels(self, layer: LazyArray, where: Slice) -> Bytes:
        return self.turned(self.label_box(layer, self.box(where)).squeeze(where.axis))

    def label_box(self, layer: LazyArray, box: Box) -> Bytes:
        return layer.read(box) if layer.ndim == 3 else layer.read(box[1:])[None]

    def points(self, where: Slice, places: NDArray[Any], ndim: int) -> Points:
        """From places in a slice, counted row by row, to positions in labels of `ndim` axes."""
        on_slice = np.unravel_index(places, self.size(where.axis))
        by_axis = dict(zip(self.sides(where.axis), on_slice, strict=True))
        by_axis[where.axis] = np.full(len(places), where.position)
        return tuple(by_axis[n] for n in range(3 - ndim, 3))

    def no_traces(self, dtype: type = bool) -> NDArray[Any]:
        return np.zeros((self.shape[0], self.shape[self.across]), dtype)

    def fingerprint(self) -> int:
        middle = self.amplitudes(Slice(0, self.shape[0] // 2))
        return zlib.crc32(np.nan_to_num(middle).tobytes())


class Shading:
    """Amplitudes as shades for the browser, on one scale for all slices so that they compare."""

    def __init__(self, slices: Slices) -> None:
        positions = positions_with_traces(slices.array, 0 if slices.shape[0] > 1 else None)
        self.position = 0 if slices.are_images else positions[0]
        seen = [slices.amplitudes(Slice(0, at)).ravel()[::7] for at in positions[:_SAMPLED]]
        values = np.concatenate(seen)
        finite = values[np.isfinite(values)].astype(np.float64)
        low, high = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 1)
        if slices.are_images and slices.array.dtype == np.uint8:
            low, high = 0, 255
        span = high - low or np.ptp(finite) or 1
        self._low, self._span = low - _HEADROOM * span, (1 + 2 * _HEADROOM) * span

    def shades(self, amplitudes: NDArray[Any]) -> Bytes:
        """Three channels are shown in colour, and of any other number the first."""
        shown = amplitudes if len(amplitudes) == 3 else amplitudes[:1]
        scaled = ((shown - self._low) / self._span).clip(0, 1) * (_NO_DATA - 1)
        return np.nan_to_num(np.rint(scaled), nan=_NO_DATA).astype(np.uint8)


def traces_of(section: Slice) -> tuple[Any, ...]:
    """Return the index of a section's columns in a map of all traces."""
    return (slice(None), section.position) if section.axis else (section.position,)
