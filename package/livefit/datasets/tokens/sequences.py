"""A file of token ids, read as one-hot grids on a Hilbert curve."""

from collections.abc import Iterator
from typing import Any, Self

from torch import Tensor

from livefit.arrays.numbers import plain
from livefit.arrays.opening import open_array
from livefit.datasets.base import IndexedDataset
from livefit.datasets.tokens.hilbert import HilbertMapper
from livefit.datasets.tokens.sequence_file import (
    Header,
    check_paths,
    check_side,
    look_up,
    read_header,
    read_lines,
    read_offsets,
    side_for,
    tokenize,
    write_sequences,
)
from livefit.errors import DataError, OptionError
from livefit.files import PathLike, absolute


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
        header = read_header(self.path)
        self.vocabulary, self.vocabulary_size = header.vocabulary, len(header.vocabulary)
        self.side = header.side if side is None else plain(side)
        self.mapper = HilbertMapper(self.side, self.vocabulary_size)
        self._words = header.words
        self._ids = {token: index for index, token in enumerate(self.vocabulary)}
        self._tokens = open_array(self.path, key="tokens")
        self._offsets = read_offsets(self.path, self.side)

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
            encoding: The text's encoding, if it is neither UTF-8 nor marked as UTF-16 or UTF-32.
            overwrite: Whether to replace an existing `out`.

        Returns:
            The dataset of the new file.
        """
        source, out, side = absolute(text), absolute(out), plain(side)
        check_paths(source, out, overwrite)
        template = None if like is None else read_header(absolute(like))
        if template:
            side, words = template.side if side is None else side, template.words
        if side is not None:
            check_side(side)
        elif truncate:
            raise OptionError(
                "truncate cuts each line to side × side tokens, so give a side as well."
            )

        def sequences() -> Iterator[tuple[int, list[str]]]:
            for number, line in read_lines(source, encoding):
                tokens = tokenize(line, words)
                if side and len(tokens) > side**2 and not truncate:
                    raise DataError(
                        f"Line {number} of {source} is too long: it has {len(tokens)} tokens, and "
                        f"a grid of side {side} holds {side**2}. Use side {side_for(len(tokens))}, "
                        "or truncate."
                    )
                yield number, tokens[: side and side**2]

        # The text is read twice, so that it need not fit in memory.
        found, longest = set(), 0
        for _, tokens in sequences():
            found.update(tokens)
            longest = max(longest, len(tokens))
        if not found:
            raise DataError(f"{source} is empty. Write one sequence on each of its lines.")
        vocabulary = template.vocabulary if template else tuple(sorted(found))
        ids = {token: index for index, token in enumerate(vocabulary)}
        encoded = (look_up(tokens, ids, f"Line {n} of {source}") for n, tokens in sequences())
        write_sequences(out, Header(vocabulary, side or side_for(longest), words), encoded)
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
