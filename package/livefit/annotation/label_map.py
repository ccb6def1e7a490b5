"""Which traces have labels, and which of them are held out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.annotation.slices import Slice, Slices
from livefit.arrays.classes import UNLABELLED
from livefit.labels.chunks import Key
from livefit.labels.volume import Labels

_HELD_SHARE = 0.2


class LabelMap:
    """It reads only the chunks that have changed, whoever wrote them."""

    def __init__(self, slices: Slices, labels: Labels) -> None:
        self._slices, self._labels = slices, labels
        self.labelled, self.held_out = slices.no_traces(), slices.no_traces()
        self.checksums = slices.no_traces(np.uint32)
        """A number for each trace, which changes with its labels."""
        self.revision: bytes | None = None
        self._chunks: set[tuple[str, Key, int]] = set()
        times = slices.shape[slices.time]
        self._weights = np.random.default_rng(0).integers(2**32, size=times, dtype=np.uint32)

    def refresh(self) -> None:
        folder, slices = self._labels._folder, self._slices
        if folder.revision == self.revision:
            return
        with folder.settled():
            revision, held_out = folder.revision, slices.no_traces()
            chunks = {
                (name, key, checksum)
                for name, layer in folder.layers.items()
                for key, checksum in layer.checksums().items()
            }
            for axis, start, stop in folder.description.held_out:
                held_out[(slice(None),) * axis + (slice(start, stop),)] = True
        boxes = (folder.layers[name].box(key) for name, key, _ in chunks ^ self._chunks)
        whole = ([(0, 1), *((side.start, side.stop) for side in box)][-3:] for box in boxes)
        for first, second in {(box[0], box[slices.across]) for box in whole}:
            self._read(slice(*first), slice(*second))
        self.revision, self._chunks, self.held_out = revision, chunks, held_out

    def _read(self, first: slice, second: slice) -> None:
        time, box = self._slices.time, [first, second]
        box.insert(time, slice(0, self._slices.shape[time]))
        values = np.moveaxis(self._slices.label_box(self._labels.merged, tuple(box)), time, -1)
        self.labelled[first, second] = known = values.min(-1) != UNLABELLED
        checksums = np.zeros(known.shape, np.uint32)
        checksums[known] = (UNLABELLED - values[known]).astype(np.uint32) @ self._weights
        self.checksums[first, second] = checksums


def held_range(slices: Slices, where: Slice) -> tuple[int, int, int] | None:
    """Return what holding out this slice means: itself, or the last fifth of a single section."""
    if slices.shape[0] == 1:
        width = slices.shape[slices.across]
        return 1, round(width * (1 - _HELD_SHARE)), width
    is_section = where.axis in slices.section_axes
    return (where.axis, where.position, where.position + 1) if is_section else None


def hold_out(labels: Labels, held: tuple[int, int, int], is_held: bool) -> None:
    with labels._folder.changing() as changes:
        others = [each for each in labels._folder.description.held_out if each != held]
        labels._folder.describe(changes, held_out=others + [held] * is_held)


def covering(wanted: NDArray[Any], axes: list[int], most: int) -> list[Slice]:
    """Choose up to `most` sections that hold many of the wanted traces, and lie far apart."""
    wanted, chosen = wanted.copy(), list[Slice]()
    room = {axis: np.ones(wanted.shape[axis]) for axis in axes}
    while len(chosen) < most and wanted.any():
        # Inlines are preferred, since the whole survey is predicted along them.
        merits = {axis: wanted.sum(1 - axis) * room[axis] / (1 + 3 * axis) for axis in axes}
        axis = max(axes, key=lambda each: merits[each].max())
        position = int(merits[axis].argmax())
        chosen.append(Slice(axis, position))
        wanted[(slice(None),) * axis + (position,)] = False
        count = len(room[axis])
        room[axis] = np.minimum(room[axis], np.abs(np.arange(count) - position) * most / count)
    return chosen
