"""Saving strokes in their order, and undoing them."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livefit.annotation.slices import Slice, Slices
from livefit.arrays.classes import UNLABELLED
from livefit.labels.chunks import Bytes
from livefit.labels.folder import ACCEPTED, LAYERS, PAINTED
from livefit.labels.layers import as_labels
from livefit.labels.volume import Labels

_LAYERS_OF = {"paint": (PAINTED,), "accept": (ACCEPTED,), "erase": LAYERS}
_UNDO_STROKES, _UNDO_SAMPLES = 500, 2**24


class Stroke(NamedTuple):
    where: Slice
    kind: str
    places: NDArray[np.int32]
    """Samples of the slice, counted row by row."""
    values: Bytes

    @classmethod
    def from_runs(cls, where: Slice, kind: str, runs: list[int]) -> "Stroke":
        """`runs` has a start, a length and a class for each run of samples."""
        starts, lengths, values = np.reshape(runs, (-1, 3)).astype(np.int64).T
        places = np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
        return cls(where, kind, places.astype(np.int32), values.repeat(lengths).astype(np.uint8))


class Saved(NamedTuple):
    stroke: Stroke
    before: dict[str, Bytes]


class Strokes:
    def __init__(self, slices: Slices, labels: Labels) -> None:
        self._slices, self._labels = slices, labels
        self.done: deque[Saved] = deque(maxlen=_UNDO_STROKES)
        self.undone: list[Saved] = []

    def save(self, stroke: Stroke) -> None:
        values = as_labels(stroke.values, len(self._labels.classes))
        before = self._put(stroke, dict.fromkeys(_LAYERS_OF[stroke.kind], values))
        if any((each != values).any() for each in before.values()):
            self.done.append(Saved(stroke, before))
            self.undone = []
        while sum(len(each.stroke.places) for each in self.done) > _UNDO_SAMPLES:
            self.done.popleft()

    def undo(self) -> Slice:
        """Samples that another writer has changed since are left as they are."""
        stroke, before = self.done[-1]
        self._put(stroke, before, dict.fromkeys(before, stroke.values))
        self.undone.append(self.done.pop())
        return stroke.where

    def redo(self) -> Slice:
        stroke, before = self.undone[-1]
        self._put(stroke, dict.fromkeys(before, stroke.values), before)
        self.done.append(self.undone.pop())
        return stroke.where

    def new_samples(self, stroke: Stroke) -> NDArray[np.bool_]:
        """Return which of a stroke's samples have no label yet."""
        merged = self._slices.labels(self._labels.merged, stroke.where)
        return merged.ravel()[stroke.places] == UNLABELLED

    def _put(
        self, stroke: Stroke, values: dict[str, Bytes], expected: dict[str, Bytes] | None = None
    ) -> dict[str, Bytes]:
        folder = self._labels._folder
        points = self._slices.points(stroke.where, stroke.places, self._labels.ndim)
        with folder.changing() as changes:
            return {
                name: changes.put(folder.layers[name], points, each, (expected or {}).get(name))
                for name, each in values.items()
            }


def as_runs(values: NDArray[Any]) -> bytes:
    """Encode bytes as 32-bit numbers, each of which is 256 times a run's length plus its value."""
    flat = values.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    return (np.diff(starts, append=len(flat)) * 256 + flat[starts]).astype("<u4").tobytes()
