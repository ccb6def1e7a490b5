"""NumPy's indexing and a notebook's display, on top of any format."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from livefit.arrays.indexing import Box as Box
from livefit.arrays.indexing import pick
from livefit.arrays.source import ArraySource
from livefit.arrays.summary import as_html

INTERVAL, CLASSES, COORDINATES = "interval_ms", "classes", "livefit_coordinates"
MAIN, NO_LABEL, GAPS = "livefit_main", "livefit_unlabelled", "livefit_gaps"
IMAGES, PLANE = "livefit_images", "livefit_map"


class LazyArray(ArraySource):
    """An array that reads only the part that is indexed."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        picked = pick(self.read, self.shape, self.dtype, index)
        return owned(picked, self.dtype) if isinstance(picked, np.ndarray) else picked

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A lazy array is not in memory, so converting it needs a copy.")
        whole = pick(self.read_once, self.shape, self.dtype, ...)
        return np.asarray(owned(whole, self.dtype), dtype)

    def __repr__(self) -> str:
        return f"<array {' × '.join(map(str, self.shape))}, {self.dtype}, {self.describe()}>"

    def _repr_html_(self) -> str:
        return as_html(self)


class MemoryArray(LazyArray):
    """An array that is already in memory."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values
        self._frozen = values.view()
        self._frozen.flags.writeable = False
        self.shape = values.shape
        self.dtype = values.dtype.newbyteorder("=")

    def read(self, box: Box) -> NDArray[Any]:
        return self._frozen[box]

    def describe(self) -> str:
        return "in memory"

    def opened_from(self) -> tuple[Any, dict[str, Any]]:
        return self.values, {}


class StoredArray(LazyArray):
    """An array in a file. It pickles as the call of `open_array` that opens it again."""

    path: Path

    def __init__(self, path: Path, options: dict[str, Any]) -> None:
        self.path, self.options = path, options

    def describe(self) -> str:
        key = self.options.get("key")
        return f"{key} in {self.path.name}" if key else f"from {self.path.name}"

    def opened_from(self) -> tuple[Any, dict[str, Any]]:
        return str(self.path), self.options


def owned(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Turn the result of `read` into a writable array, copying it only if necessary."""
    return values.astype(dtype, "C", copy=not values.flags.writeable)


def label(array: LazyArray, names: Sequence[Any] | None, attributes: Mapping[str, Any]) -> None:
    """Set the names of the axes, their numbers and the classes, as containers store them."""
    if names and len(names) == array.ndim and all(names):
        array.axes = tuple(map(str, names))
    interval = attributes.get(INTERVAL)
    if isinstance(interval, Real) and float(interval) > 0:
        array.interval_ms = float(interval)
    images = attributes.get(IMAGES)
    if isinstance(images, list):
        array.of_images = images
    mark = attributes.get(NO_LABEL)
    if isinstance(mark, int):
        array.unlabelled = mark
    with suppress(KeyError, TypeError, ValueError, IndexError):
        changes = json.loads(attributes[GAPS])  # the traces at which a gap begins or has ended
        edges = np.zeros(math.prod(array.shape[:-1]) + 1, bool)
        edges[changes] = True
        array.gaps = np.logical_xor.accumulate(edges[:-1]).reshape(*array.shape[:-1], 1)
    with suppress(KeyError, TypeError, ValueError):
        array.map_plane = np.array(json.loads(attributes[PLANE]), np.float64).reshape(3, 2)
    with suppress(KeyError, TypeError, ValueError):
        array.classes = list(map(str, json.loads(attributes[CLASSES])))
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        stored = json.loads(attributes[COORDINATES]).items()
        sizes = dict(zip(array.axes, array.shape, strict=False))
        array.coordinates = {n: np.array(e) for n, e in stored if len(e) == sizes[n]}
