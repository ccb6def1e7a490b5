"""Sequences laid along the space-filling Hilbert curve, which keeps neighbours together."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livefit.arrays.numbers import is_whole, plain
from livefit.datasets.tokens.sequence_file import check_side, side_for
from livefit.errors import DataError, OptionError


@dataclass(frozen=True)
class HilbertMapper:
    """Map a sequence of tokens to a one-hot grid along a Hilbert curve, and back.

    Token k goes to the curve's k-th cell, so neighbouring tokens stay close together.

    Args:
        side: The grid's height and width, a power of two.
        vocabulary_size: The number of different tokens.

    Example:
        >>> mapper = lf.HilbertMapper(side=4, vocabulary_size=3)
        >>> mapper.to_tokens(mapper.to_grid([2, 0, 1]))
        [2, 0, 1]
    """

    side: int
    vocabulary_size: int

    def __post_init__(self) -> None:
        vars(self).update(plain(vars(self)))
        check_side(self.side)
        if not is_whole(self.vocabulary_size):
            raise OptionError(
                "vocabulary_size is the number of different tokens, 1 or more, but is "
                f"{self.vocabulary_size!r}."
            )

    @property
    def order(self) -> NDArray[np.int64]:
        """For each cell of the grid, its place on the curve."""
        return _curve(self.side).argsort().reshape(self.side, self.side)

    def to_grid(self, tokens: Any) -> Tensor:
        """Lay up to `side**2` token ids along the curve, as a one-hot grid."""
        ids = self._checked(tokens)
        grid = np.zeros((self.vocabulary_size, self.side**2), np.float32)
        grid[ids, _curve(self.side)[: len(ids)]] = 1
        return torch.from_numpy(grid.reshape(-1, self.side, self.side))

    def to_tokens(self, grid: Any, length: int | None = None) -> list[int]:
        """Read the likeliest token of each cell, in the curve's order.

        Args:
            grid: One grid of one-hot values, probabilities or logits.
            length: The number of tokens. By default the sequence ends where the grid turns empty.

        Returns:
            The token ids.
        """
        values = (grid if isinstance(grid, Tensor) else torch.tensor(np.array(grid))).float().cpu()
        if values.shape != (shape := (self.vocabulary_size, self.side, self.side)):
            raise DataError(
                f"Expected one grid of shape {shape}, but got {tuple(values.shape)}. "
                "Map a batch back one grid at a time."
            )
        peaks, tokens = values.flatten(1)[:, _curve(self.side)].max(0)
        if length is None:
            are_logits = values.min() < 0 or values.max() > 1
            # End where most cells agree, so that one uncertain cell does not cut it short.
            votes = torch.where(peaks > (0 if are_logits else 0.5), 1, -1).cumsum(0).tolist()
            length = max(range(len(votes) + 1), key=lambda end: (end and votes[end - 1], end))
        elif length not in range(self.side**2 + 1):
            raise OptionError(f"length must be from 0 to {self.side**2}, but is {length!r}.")
        return tokens[:length].tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        return HilbertMapper, (self.side, self.vocabulary_size)

    def _checked(self, tokens: Any) -> NDArray[np.int64]:
        ids = np.asarray(tokens.cpu() if isinstance(tokens, Tensor) else tokens)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise DataError(
                f"Expected one sequence of whole numbers, but got {tokens!r:.60}. "
                "Replace each token by its index in the vocabulary."
            )
        if len(ids) > self.side**2:
            raise DataError(
                f"The sequence is too long: it has {len(ids)} tokens, and a grid of side "
                f"{self.side} holds {self.side**2}. Shorten it, or use side={side_for(len(ids))}."
            )
        if (outside := np.flatnonzero((ids < 0) | (ids >= self.vocabulary_size))).size:
            raise DataError(
                f"Token {ids[outside[0]]} at position {outside[0]} is out of range: ids run from 0 "
                f"to {self.vocabulary_size - 1}. Check the ids, or raise vocabulary_size."
            )
        return ids.astype(np.int64)


@cache
def _curve(side: int) -> NDArray[np.int64]:
    """For each place on the curve, its cell's index in the flattened grid."""
    order = np.zeros((1, 1), np.int64)
    while len(order) < side:
        # Four copies, clockwise; the first and the last are mirrored so that the ends meet.
        cells = order.size
        top = np.hstack([order.T, order + cells])
        bottom = np.hstack([np.flip(order.T) + 3 * cells, order + 2 * cells])
        order = np.vstack([top, bottom])
    return order.flatten().argsort()
