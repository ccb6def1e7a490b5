"""From a text file to the HDF5 file of token ids that `livefit export` writes, and back."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from livefit.arrays.numbers import is_whole, require
from livefit.arrays.opening import open_array
from livefit.arrays.writing.destination import check_overwrite
from livefit.errors import DataError, ExistingFileError, FormatError, MissingFileError, OptionError
from livefit.files import absolute, appearing_whole

FORMAT_VERSION = 1
_SEQUENCES_PER_WRITE = 4096
_REMEDY = "Write one from a text file with `livefit export TEXT OUTPUT`."


@dataclass(frozen=True)
class Header:
    vocabulary: tuple[str, ...]
    side: int
    words: bool
    """Whether a token is a word, or else a character."""


def export(
    source: Path, out: Path, side: int | None, words: bool, truncate: bool, like: Any, encoding: str
) -> None:
    template = None if like is None else read_header(absolute(like))
    if template:
        side, words = template.side if side is None else side, template.words
    if side is not None:
        check_side(side)
    elif truncate:
        raise OptionError("truncate cuts each line to side × side tokens, so give a side as well.")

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


def check_paths(source: Path, out: Path, overwrite: bool) -> None:
    if not source.is_file():
        raise MissingFileError(f"There is no file {source}. Name a text file, one sequence a line.")
    if out.is_dir():
        raise ExistingFileError(f"{out} is a folder. Name a file in it, such as sequences.h5.")
    if out.exists() and out.samefile(source):
        raise ExistingFileError(f"{out} is the text itself. Write to another file.")
    check_overwrite(out, overwrite)


def write_sequences(path: Path, header: Header, sequences: Iterable[list[int]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with appearing_whole(path) as draft, h5py.File(draft, "w") as file:
        unit = "word" if header.words else "character"
        file.attrs.update(livefit="sequences", format=FORMAT_VERSION, side=header.side, unit=unit)
        file.create_dataset("vocabulary", data=list(header.vocabulary), dtype=h5py.string_dtype())
        dtype = np.min_scalar_type(len(header.vocabulary) - 1)
        tokens = file.create_dataset("tokens", (0,), dtype, maxshape=(None,), chunks=(4096,))
        lengths, remaining = [0], iter(sequences)
        while block := list(islice(remaining, _SEQUENCES_PER_WRITE)):
            ids, start = np.fromiter(chain.from_iterable(block), dtype), len(tokens)
            tokens.resize((start + len(ids),))
            tokens[start:] = ids
            lengths += map(len, block)
        file["offsets"] = np.cumsum(lengths, dtype=np.int64)


def read_header(path: Path) -> Header:
    if not path.is_file():
        raise MissingFileError(f"There is no file {path}. {_REMEDY}")
    try:
        with h5py.File(path) as file:
            if str(file.attrs["livefit"]) != "sequences":
                raise KeyError("livefit")
            version = int(file.attrs["format"])
            if version <= FORMAT_VERSION:
                if file["offsets"][-1] != len(file["tokens"]):
                    raise KeyError("tokens")
                vocabulary = tuple(file["vocabulary"].asstr()[...])
                return Header(vocabulary, int(file.attrs["side"]), file.attrs["unit"] == "word")
    except PermissionError:
        raise
    except (OSError, KeyError) as error:
        raise FormatError(f"{path} is not a whole livefit file of sequences. {_REMEDY}") from error
    raise FormatError(
        f"{path} has sequence format {version}, and this livefit reads up to {FORMAT_VERSION}. "
        "Upgrade livefit."
    )


def read_offsets(path: Path, side: int) -> NDArray[np.int64]:
    """Return the bounds of the sequences, after checking that each fits a grid of `side`."""
    offsets = np.asarray(open_array(path, key="offsets"))
    longest = int(np.diff(offsets).max(initial=0))
    if longest > side**2:
        raise OptionError(
            f"{path} has a sequence of {longest} tokens, which is too long for a grid of "
            f"side {side}. Use side={side_for(longest)}."
        )
    return offsets


def check_side(side: Any) -> None:
    require(is_whole(side) and not side & (side - 1), "side", side, "a power of two, such as 16")


def side_for(length: int) -> int:
    """Return the smallest side whose grid holds `length` tokens."""
    return 2 ** (((max(length, 1) - 1).bit_length() + 1) // 2)


def tokenize(line: str, words: bool) -> list[str]:
    return line.split() if words else list(line)


def look_up(tokens: list[str], ids: Mapping[str, int], where: str) -> list[int]:
    try:
        return [ids[token] for token in tokens]
    except KeyError as error:
        raise DataError(
            f"{where} has the token {error}, which is not in the vocabulary. Remove it, or export "
            "all of the text together."
        ) from None


def read_lines(source: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, with their line numbers."""
    try:
        with source.open(encoding=encoding) as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    raise UnicodeError(f"line {number} holds a NUL")
                text = line.rstrip("\n").removeprefix("\ufeff")
                if text.strip():
                    yield number, text
    except UnicodeError as error:
        raise DataError(
            f"{source} is not {encoding} text ({error}). Name its encoding: latin-1, utf-16, ..."
        ) from error
    except LookupError as error:
        raise OptionError(f"{encoding!r} is no text encoding. Try utf-8 or latin-1.") from error
