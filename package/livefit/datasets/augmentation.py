"""Changing an input and its target alike: flips, zooms, padding, and the user's function."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from livefit.errors import DataError

Transform = Callable[[Tensor, Tensor], Any]

# The share of each side that is cut off, the slope of the tilt, and the share of images left alone.
_CUT, _TILT, _UNCHANGED = 0.2, 0.15, 0.2


@dataclass(frozen=True)
class Orientation:
    flips: tuple[bool, ...]
    """Which spatial axes are reversed. Flips are applied before swaps."""
    order: tuple[int, ...]
    """After the flips, axis `order[n]` becomes axis `n`."""

    @classmethod
    def draw(cls, space: Sequence[int], fixed: Collection[int] = ()) -> Self:
        """Draw an orientation that keeps this shape, uniformly and with torch's generator.

        The axes in `fixed`, such as time, are neither reversed nor swapped.
        """
        dims = len(space)
        free = sorted(set(range(dims)) - {axis % dims for axis in fixed})
        coins, ranks = torch.rand(2, dims).tolist()
        order = list(range(dims))
        for length in {space[axis] for axis in free}:
            equals = [axis for axis in free if space[axis] == length]
            for place, axis in zip(equals, sorted(equals, key=ranks.__getitem__), strict=True):
                order[place] = axis
        return cls(tuple(axis in free and coins[axis] < 0.5 for axis in range(dims)), tuple(order))

    def apply(self, values: NDArray[Any], *, vector: bool = False) -> NDArray[Any]:
        """Return a flipped and transposed copy of `values`, which has shape (C, *space).

        Channel `n` of a `vector` points along axis `n`, so it turns with that axis.
        """
        reversed_axes = tuple(axis + 1 for axis, flip in enumerate(self.flips) if flip)
        turned = np.flip(values, reversed_axes).transpose(0, *(axis + 1 for axis in self.order))
        turned = turned.copy()
        if vector:
            turned[list(self.flips)] *= -1
            turned = turned[list(self.order)]
        return turned


def draw_zoom(time_axis: int) -> Tensor | None:
    """Draw the matrix that enlarges a part of an image and tilts it along time, or none."""
    if torch.rand(()) < _UNCHANGED:
        return None
    cuts, shifts, tilt = _CUT * torch.rand(2), 2 * torch.rand(2) - 1, 2 * torch.rand(()) - 1
    matrix = torch.cat([(1 - cuts).diag(), (shifts * cuts)[:, None]], 1)
    matrix[-1 - time_axis, 2 + time_axis] = _TILT * tilt  # the grid's order is column, row
    return matrix


def zoomed(images: Tensor, masks: Tensor, matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Each of the three is a batch. Labels are never blended."""
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return (
        functional.grid_sample(images, grid, "bilinear", "reflection", False),
        functional.grid_sample(masks, grid, "nearest", "reflection", False),
    )


def padded(values: NDArray[Any], space: Sequence[int], fill: float | None) -> NDArray[Any]:
    """With no `fill`, the last values are repeated."""
    after = [(0, size - has) for size, has in zip(space, values.shape[1:], strict=True)]
    if fill is None:
        return np.pad(values, [(0, 0), *after], "edge")
    return np.pad(values, [(0, 0), *after], constant_values=fill)


def transformed(change: Transform, pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    result = change(*pair)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise DataError(
            f"A transform returns the input and the target, but gave a {type(result).__name__}."
        )
    inputs, targets = (e if isinstance(e, Tensor) else torch.tensor(np.array(e)) for e in result)
    return inputs.float(), targets.float() if targets.is_floating_point() else targets
