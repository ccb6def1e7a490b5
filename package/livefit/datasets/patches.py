"""Where patches lie: on a grid that covers a region, or at random within it."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.lazy import Box
from livefit.arrays.numbers import require

Region = tuple[tuple[int, int], ...]
"""(start, stop) over the sections, then over each axis of space."""
WHOLE = 2**62
"""The size of a patch that spans an axis, since any patch is clipped to the data."""


class _Draws(threading.local):
    """A source of the same numbers as `torch.randint(2**62, ())`, at a third of the cost."""

    def __init__(self) -> None:
        self._number = np.zeros((), np.int64)

    @cached_property
    def _draw(self) -> Callable[[], object]:
        import torch  # only here, since `livefit train --check` lays out a grid without torch

        with torch.inference_mode(False):  # an inference tensor is read-only outside that mode
            return torch.from_numpy(self._number).random_

    def next(self) -> int:
        self._draw()
        return self._number.item() % 2**62


DRAWS = _Draws()


class PatchGrid:
    """The positions of patches in a region.

    The last patch along an axis is moved back, so that it ends where the region does.
    """

    def __init__(self, region: Region, patch: Sequence[int] | None) -> None:
        self._first_section = region[0][0]
        sections, *extents = (stop - start for start, stop in region)
        self.shape = tuple(map(min, patch or extents, extents))
        counts = [math.ceil(n / size) for n, size in zip(extents, self.shape, strict=True)]
        self.count = sections * math.prod(counts)
        self._indices, self._per_section = range(self.count), math.prod(counts)
        self._sides_backwards = [
            (start, stop - size, size, cells)
            for (start, stop), size, cells in zip(region[1:], self.shape, counts, strict=True)
        ][::-1]
        # Corners are drawn past the ends and then clamped, or the edges would hardly ever be seen.
        self._draws_backwards = [
            (first, last, size, first - size // 2, last - first + 1 + size // 2 * 2)
            for first, last, size, _ in self._sides_backwards
        ]

    def place(self, index: int, *, random: bool) -> tuple[int, Box]:
        """Return a patch's section number and box. A random box stays in its index's section."""
        section, rest = divmod(self._indices[index], self._per_section)
        box: Box = ()
        if random:
            draw = DRAWS.next()
            for first, last, size, lowest, choices in self._draws_backwards:
                corner, draw = lowest + draw % choices, draw // choices
                corner = first if corner < first else last if corner > last else corner
                box = (slice(corner, corner + size),) + box  # noqa: RUF005, as unpacking is slower
        else:
            for first, last, size, cells in self._sides_backwards:
                rest, cell = divmod(rest, cells)
                corner = min(first + cell * size, last)
                box = (slice(corner, corner + size), *box)
        return self._first_section + section, box

    def numbers(self, indices: Sequence[int]) -> Sequence[int]:
        """Return these patches' places on the whole grid, counted section by section."""
        return indices

    def sections(self) -> NDArray[np.intp]:
        """Return the section of each patch."""
        numbers = np.asarray(self.numbers(range(self.count)), np.intp)
        return self._first_section + numbers // self._per_section

    def independent_groups(self) -> NDArray[np.intp]:
        """Return a group number for each patch, such that different groups never overlap.

        A group is a section or, if there is only one section, a set of overlapping patches.
        """
        if self.count > self._per_section:
            return np.arange(self.count) // self._per_section
        groups = np.zeros((), np.intp)
        for first, last, size, cells in reversed(self._sides_backwards):
            apart = (last - first) // size + 1
            groups = groups[..., None] * apart + np.minimum(np.arange(cells), apart - 1)
        return groups.ravel()


def checked_patch(patch: Sequence[int | None] | None) -> tuple[int, ...] | None:
    if patch is None:
        return None
    sizes = tuple(patch) if isinstance(patch, Sequence) or np.ndim(patch) == 1 else ()
    are_positive = all(n is None or (isinstance(n, int | np.integer) and n > 0) for n in sizes)
    advice = "For 32 traces of 256 samples, pass patch=(32, 256), and for whole traces (32, None)."
    expected = "one, two or three positive whole numbers"
    require(1 <= len(sizes) <= 3 and are_positive, "patch", patch, expected, advice)
    return tuple(WHOLE if n is None else int(n) for n in sizes)
