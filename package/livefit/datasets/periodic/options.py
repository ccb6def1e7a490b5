"""Checking the options and the files of a `FieldDataset`. It needs no torch."""

import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from livefit.arrays.numbers import require, whole
from livefit.arrays.opening import open_array
from livefit.errors import DataError, MissingFileError, OptionError
from livefit.files import PathLike, absolute

_CACHE_BYTES = 2**30
Pattern = PathLike | Sequence[PathLike]
"""A glob, or the files themselves."""

Shape = tuple[int, ...]


class Fields(NamedTuple):
    """A `FieldDataset`'s checked options. Each list has the input fields, and then the targets."""

    inputs: int
    files: list[list[str]]
    channels: list[int]
    norms: list[Any]
    vectors: list[bool]
    sizes: list[Shape]
    """Of each simulation, in input cells."""
    crop: Shape | None
    pad: Shape
    cache_bytes: int


def checked_fields(given: Mapping[str, Any]) -> Fields:
    """`given` has the arguments of a `FieldDataset`. Only the files' headers are read."""
    sides = {
        side: patterns(f"{side}_patterns", given[f"{side}_patterns"]) for side in ("in", "tgt")
    }
    inputs, norms = len(sides["in"]), []
    for side, own in sides.items():
        norms += one_each(f"{side}_norms", given[f"{side}_norms"], len(own), "fields")
    scale, cache = whole("scale_factor", given["scale_factor"]), given["cache"]
    cache = _CACHE_BYTES * cache if isinstance(cache, bool) else cache
    is_round = isinstance(cache, float) and cache.is_integer()
    cache = whole("cache, if not True or False,", int(cache) if is_round else cache, 0)
    files = find_files([*sides["in"], *sides["tgt"]])
    channels, sizes = measure(files, inputs, scale)
    dims, augment, flags = len(sizes[0]), given["augment"], []
    crop = None if given["crop"] is None else per_axis("crop", given["crop"], dims, 1)
    pad = per_axis("pad", given["pad"], dims, 0)
    if augment and dims == 1:
        raise OptionError(
            f"augment needs 2-D or 3-D fields, but {files[0][0]} is 1-D, where a scalar "
            "cannot be told from a vector. Leave augment out."
        )
    for name, counts in (("in_vectors", channels[:inputs]), ("tgt_vectors", channels[inputs:])):
        flags += vectors(name, given[name], counts, dims, augment)
    return Fields(inputs, files, channels, norms, flags, sizes, crop, pad, cache)


def patterns(name: str, value: Any) -> list[Any]:
    if isinstance(value, str | os.PathLike):
        return [value]
    require(isinstance(value, Sequence) and value, name, value, "a list of one glob for each field")
    return list(value)


def one_each(name: str, value: Any, count: int, of: str) -> list[Any]:
    """Return a list of `count` items, repeating `value` if it is a single one."""
    if isinstance(value, str) or not isinstance(value, Sequence | np.ndarray):
        return [value] * count
    if len(value) != count:
        raise OptionError(
            f"{name} has {len(value)} entries, but the number of {of} is {count}. Give one for "
            "each, or one value for all."
        )
    return list(value)


def per_axis(name: str, value: Any, dims: int, least: int) -> tuple[int, ...]:
    return tuple(whole(name, each, least) for each in one_each(name, value, dims, "dimensions"))


def vectors(name: str, value: Any, channels: list[int], dims: int, augment: bool) -> list[bool]:
    given = one_each(name, value, len(channels), "fields")
    flags = []
    for number, (flag, count) in enumerate(zip(given, channels, strict=True)):
        if flag not in (None, True, False) or (flag and count != dims):
            raise OptionError(
                f"{name} is {flag!r} for field {number}, which has {count} channels. Pass False, "
                f"or True for a field with one channel for each of the {dims} dimensions."
            )
        if augment and flag is None and count == dims:
            raise OptionError(
                f"Field {number} of {name} has {count} channels in {dims} dimensions. If they are "
                f"the components of a vector, which augment must turn, pass {name}=True for it. "
                "If they are scalars, such as Vp, Vs and density, pass False."
            )
        flags.append(count == dims if flag is None else bool(flag))
    return flags


def find_files(patterns: Sequence[Pattern]) -> list[list[str]]:
    """Return each pattern's files, and check that all patterns match equally many."""
    fields = [_matches(pattern) for pattern in patterns]
    if len({len(files) for files in fields}) > 1:
        counts = "; ".join(
            f"{pattern!s:.200} has {len(files)} ({_listed(files)})"
            for pattern, files in zip(patterns, fields, strict=True)
        )
        raise DataError(
            f"Files are paired by sorted name, so every pattern must match equally many, but "
            f"{counts}. Add the missing files, or narrow the patterns."
        )
    return fields


def measure(fields: list[list[str]], inputs: int, scale: int) -> tuple[list[int], list[Shape]]:
    """Read each field's channels and each simulation's size in input cells from the headers."""
    firsts = [_shape(files[0]) for files in fields]
    sizes = []
    for files in zip(*fields, strict=True):
        shapes = [_shape(file) for file in files]
        coarse = shapes[0][1:]
        for number, (file, shape) in enumerate(zip(files, shapes, strict=True)):
            first, factor = firsts[number], 1 if number < inputs else scale
            if (len(shape), shape[0]) != (len(first), first[0]):
                raise DataError(
                    f"{file} has shape {shape}, but {fields[number][0]} has shape {first}. The "
                    "files of a field need the same channels and dimensions: narrow the pattern."
                )
            expected = tuple(factor * size for size in coarse)
            if shape[1:] != expected:
                rule = "as an input" if number < inputs else f"with scale_factor={scale}"
                raise DataError(
                    f"{file} has size {shape[1:]}, but {files[0]} has size {coarse}, so {rule} it "
                    f"needs {expected}. Check scale_factor, and that the two belong together."
                )
        sizes.append(coarse)
    return [shape[0] for shape in firsts], sizes


def _matches(pattern: Pattern) -> list[str]:
    if not isinstance(pattern, str | os.PathLike):
        is_list = isinstance(pattern, Sequence) and len(pattern) > 0
        if not is_list or not all(isinstance(file, str | os.PathLike) for file in pattern):
            raise OptionError(
                f"A pattern is a glob or a list of files, but got {pattern!r:.60}. Save the "
                "fields with numpy.save, and pass a glob such as 'density-*.npy'."
            )
        return [str(absolute(file)) for file in pattern]
    path = Path(pattern).expanduser()
    names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not names:
        raise MissingFileError(
            f"No file matches {pattern}. Check the pattern; relative paths start from {Path.cwd()}."
        )
    # Sort before resolving links, since files are paired by the names that matched.
    return [str(absolute(name)) for name in sorted(names)]


def _shape(file: str) -> Shape:
    shape = open_array(file).shape
    if not 2 <= len(shape) <= 4 or 0 in shape:
        raise DataError(
            f"{file} has shape {shape}, but a field is (channels, *space) with 1, 2 or 3 axes of "
            "space, none empty. For a scalar field, save field[None]."
        )
    return shape


def _listed(files: list[str]) -> str:
    names = [str(Path(*Path(file).parts[-2:])) for file in files]
    return ", ".join(names if len(names) <= 8 else [*names[:4], "…", *names[-3:]])
