"""The one small interface behind every array format."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.indexing import Box
from livefit.arrays.map_plane import Plane
from livefit.errors import DataError


def broadcasting_part(values: NDArray[Any], box: Box) -> NDArray[Any]:
    """Cut the box from values that broadcast against an array, leaving their axes of 1 alone."""
    sides = zip(box, values.shape, strict=True)
    return values[tuple(side if size > 1 else slice(None) for side, size in sides)]


@contextmanager
def reading(problem: str, remedy: str) -> Iterator[None]:
    """Explain a library's failure to read a file."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:  # each decoder has its own kinds, and lets its parser's through
        raise DataError(f"{problem} ({error}). {remedy}") from error


class ArraySource(ABC):
    """What a format provides: the facts about an array, and a way to read a box of it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    path: Path | None = None
    """The file or folder that holds the samples."""
    axes: tuple[str, ...] = ()
    """A name for each axis, such as ("inline", "crossline", "time"), or none if unknown."""
    coordinates: Mapping[str, NDArray[Any]] = MappingProxyType({})
    """For some of those names, the number at each position: line numbers, and times in ms."""
    interval_ms: float | None = None
    """The time between samples, if it is known."""
    gaps: NDArray[np.bool_] | None = None
    """True at missing and dead traces, if there are any. It broadcasts against the array."""
    classes: list[str] | None = None
    """If the array holds classes, or their probabilities, their names."""
    of_images: Sequence[str] = ()
    """For images, or their labels, the name of each."""
    has_counted_lines = False
    """Whether its line numbers only count from 1, as livefit writes them where it knows none."""
    stored_plane: Plane | None = None
    unlabelled: int | None = None
    """The value of samples that have no label, if the array says so."""
    survey_checksum: int | None = None
    """For labels, what `checksum_of` gave for the survey that they were made for."""
    is_computed = False
    """Whether reading runs the user's code, and so has an unknown cost."""

    @abstractmethod
    def read(self, box: Box) -> NDArray[Any]:
        """Read the samples in `box`, which is never empty. A view must be read-only."""

    def read_once(self, box: Box) -> NDArray[Any]:
        """Read without caching anything in this process, for a single pass over a whole array."""
        return self.read(box)

    def gaps_in(self, box: Box) -> NDArray[np.bool_]:
        """The part of `gaps` that broadcasts against `read(box)`."""
        if self.gaps is None:
            return np.zeros([1] * self.ndim, bool)
        return broadcasting_part(self.gaps, box)

    @abstractmethod
    def describe(self) -> str:
        """Where the samples come from, in a few words."""

    def details(self) -> dict[str, str]:
        """Return how the file was interpreted, as text by heading."""
        return {}

    def export_note(self) -> str:
        """Return what whoever saves this array must know of the file, or ""."""
        return ""

    def numbers_along(self, axis: int) -> NDArray[Any] | None:
        numbers = self.coordinates.get(self.axes[axis]) if self.axes else None
        return numbers if numbers is not None and numbers.dtype.kind in "iuf" else None

    def lines_of_traces(self) -> NDArray[Any] | None:
        """For traces in file order, return the inline and crossline of each, if they have any."""
        return None

    @property
    def map_plane(self) -> Plane | None:
        """For a cube, where its traces lie on the map, if that is known."""
        return self.stored_plane

    @property
    def trace_numbers(self) -> tuple[str, NDArray[Any]] | None:
        """For traces in file order, the header field that numbers them, and its values."""
        return None

    @property
    def time_base(self) -> tuple[float, float] | None:
        """The first time and the interval, in ms, if both are known."""
        times = self.coordinates.get("time")
        if times is None or not self.interval_ms:
            return None
        return float(times[0]), self.interval_ms

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)
