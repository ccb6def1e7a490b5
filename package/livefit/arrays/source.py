"""The one small interface behind every array format, and where a cube lies on the map."""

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
from livefit.errors import DataError

Plane = NDArray[np.float64]
"""Three rows of x and y: at inline 0 and crossline 0, the step for each inline, and for each
crossline."""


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
    map_plane: Plane | None = None
    """For a cube, where its traces lie on the map, if that is known."""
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


def fit_plane(lines: NDArray[Any], points: NDArray[Any]) -> Plane | None:
    """Both have a row for each trace. Return None unless the points lie on an even grid."""
    middle = lines.mean(0)
    terms = np.column_stack([np.ones(len(lines)), lines - middle])
    plane, _, rank, _ = np.linalg.lstsq(terms, points.astype(np.float64))
    steps = np.linalg.norm(plane[1:], axis=1)
    is_flat = abs(np.linalg.det(plane[1:])) <= 0.1 * steps.prod() or steps.min() < 1e-6
    if rank < 3 or is_flat or np.abs(terms @ plane - points).max() > steps.min() / 2 + 1:
        return None
    plane[0] -= middle @ plane[1:]
    return plane


def points_of(plane: Plane, lines: NDArray[Any]) -> NDArray[np.float64]:
    return plane[0] + lines @ plane[1:]


def lines_of(plane: Plane, points: NDArray[Any]) -> NDArray[np.float64]:
    return (points - plane[0]) @ np.linalg.inv(plane[1:])
