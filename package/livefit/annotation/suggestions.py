"""Where to label next: the places in which the model is least sure."""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter, uniform_filter
from torch import nn

from livefit.annotation.overlay import guess
from livefit.annotation.slices import Slice, Slices
from livefit.arrays.classes import UNLABELLED
from livefit.labels.volume import Labels

_SECTIONS = 16
_GOLDEN = (5**0.5 - 1) / 2


class Place(NamedTuple):
    section: Slice
    rows: slice
    columns: slice


def suggest(
    network: nn.Module, slices: Slices, labels: Labels, held_out: Any, count: int, turn: int
) -> list[Place]:
    """Look at some inlines, which are others at each `turn`. Labelled places are left out."""
    positions = np.flatnonzero(~held_out.all(1))
    spread = (np.arange(_SECTIONS) + (0.5 + turn * _GOLDEN) % 1) * len(positions) / _SECTIONS
    positions = positions[np.unique(spread.astype(int))] if len(positions) else positions
    shape = slices.size(0)
    size = [min(side, max(8, side // parts)) for side, parts in zip(shape, (6, 12), strict=True)]
    found = []
    for section in (Slice(0, int(position)) for position in positions):
        doubt = guess(network, slices, slices.amplitudes(section)).doubt
        is_taken = (slices.labels(labels, section) != UNLABELLED) | held_out[section.position]
        merit = uniform_filter(doubt, size, mode="constant") * ~maximum_filter(is_taken, size)
        for _ in range(count):
            if (best := float(merit.max())) > 0:
                centre = np.unravel_index(merit.argmax(), shape)
                sides = list(zip(map(int, centre), size, shape, strict=True))
                starts = [(min(max(0, at - n // 2), end - n), n) for at, n, end in sides]
                found.append((best, Place(section, *(slice(at, at + n) for at, n in starts))))
                merit[tuple(slice(max(0, at - n), at + n) for at, n, _ in sides)] = 0
    return [place for _, place in sorted(found, key=lambda each: -each[0])[:count]]
