"""Token ids as one-hot grids, along the Hilbert curve, which keeps neighbours together."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livefit.arrays.numbers import plain, require, whole
from livefit.arrays.opening import open_array
from livefit.datasets.base import IndexedDataset
from livefit.datasets.tokens import sequence_file
from livefit.datasets.tokens.sequence_file import check_side, look_up, side_for, tokenize
from livefit.errors import DataError
from livefit.files import PathLike, absolute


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
        whole("vocabulary_size", self.vocabulary_size)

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
        shape = (self.vocabulary_size, self.side, self.side)
        if values.shape != shape:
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
        require(length in range(self.side**2 + 1), "length", length, f"from 0 to {self.side**2}")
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
        outside = np.flatnonzero((ids < 0) | (ids >= self.vocabulary_size))
        if outside.size:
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


class SequenceDataset(IndexedDataset[Tensor]):
    """Token sequences, each as a one-hot grid of shape (vocabulary_size, side, side).

    Args:
        path: A file that `livefit export` or `SequenceDataset.export` wrote.
        side: The grid's side, a power of two. None takes the side that is stored in the file.

    Example:
        >>> with open("lines.txt", "w") as file:
        ...     print("hello world", file=file)
        >>> data = lf.SequenceDataset.export("lines.txt", "lines.h5")
        >>> data.to_text(data[0])
        'hello world'
    """

    def __init__(self, path: PathLike, side: int | None = None) -> None:
        self.path = absolute(path)
        header = sequence_file.read_header(self.path)
        self.vocabulary, self.vocabulary_size = header.vocabulary, len(header.vocabulary)
        self.side = header.side if side is None else plain(side)
        self.mapper = HilbertMapper(self.side, self.vocabulary_size)
        self._words = header.words
        self._ids = {token: index for index, token in enumerate(self.vocabulary)}
        self._tokens = open_array(self.path, key="tokens")
        self._offsets = sequence_file.read_offsets(self.path, self.side)

    @classmethod
    def export(
        cls,
        text: PathLike,
        out: PathLike,
        *,
        side: int | None = None,
        words: bool = False,
        truncate: bool = False,
        like: PathLike | None = None,
        encoding: str | None = None,
        overwrite: bool = False,
    ) -> Self:
        """Convert a text file to token ids and open the result, as `livefit export` does.

        Args:
            text: The path of a text file with one sequence on each line.
            out: The path of the HDF5 file to write.
            side: The grid's side. None takes the smallest that holds the longest line.
            words: Whether tokens are words. By default they are characters.
            truncate: Whether to cut lines that are too long for `side`, instead of refusing them.
            like: An earlier export, whose vocabulary, side and kind of token are kept.
            encoding: The text's encoding, if it is not UTF-8.
            overwrite: Whether to replace an existing `out`.

        Returns:
            The dataset of the new file.
        """
        source, out = absolute(text), absolute(out)
        sequence_file.check_paths(source, out, overwrite)
        sequence_file.export(source, out, plain(side), words, truncate, like, encoding or "utf-8")
        return cls(out)

    def to_grid(self, text: str) -> Tensor:
        """Encode a new line, whose tokens are in the vocabulary, as a one-hot grid."""
        return self.mapper.to_grid(look_up(tokenize(text, self._words), self._ids, "The text"))

    def to_text(self, grid: Any, length: int | None = None) -> str:
        """Decode a grid to text.

        Args:
            grid: One sample, or a model's logits for one.
            length: The number of tokens. By default the text ends where the grid turns empty.

        Returns:
            The likeliest text.
        """
        tokens = self.mapper.to_tokens(grid, length)
        return (" " if self._words else "").join(self.vocabulary[token] for token in tokens)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Tensor:
        number = range(len(self))[index]
        start, stop = self._offsets[number : number + 2].tolist()
        return self.mapper.to_grid(self._tokens.read((slice(start, stop),)))

    def __repr__(self) -> str:
        unit = "words" if self._words else "characters"
        return (
            f"<SequenceDataset: {len(self):,} sequences on grids of {self.side} × {self.side}, "
            f"{self.vocabulary_size:,} different {unit}, from {self.path.name}>"
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        if type(self) is not SequenceDataset:
            return super().__reduce_ex__(protocol)
        return SequenceDataset, (str(self.path), self.side)
