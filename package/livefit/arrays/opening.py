"""Choosing the reader for a source, by its content."""

import copyreg
import inspect
import os
import zipfile
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from livefit.arrays.formats import foreign, hdf5, mapped, zarr_store, zgy
from livefit.arrays.images import files as images
from livefit.arrays.images import masks
from livefit.arrays.lazy import LazyArray, MemoryArray, StoredArray
from livefit.arrays.numbers import plain
from livefit.arrays.segy.file import open_segy
from livefit.arrays.segy.headers import is_segy
from livefit.errors import DataError, MissingFileError, OptionError
from livefit.files import absolute

Reader = Callable[..., LazyArray]


def open_array(source: Any, key: str | None = None, **options: Any) -> LazyArray:
    """Open a file, or wrap an array, without reading its samples.

    Args:
        source: A path, or a NumPy, torch, Dask or xarray array. A file's format is detected from
            its content: `.npy`, `.npz`, HDF5, Zarr, MDIO, SEG-Y, ZGY, or an image. A folder of
            images is one array.
        key: The name of an array in a container that holds several.
        **options: How to read a file. Raw binary needs `shape` and `dtype`, and takes `offset` (in
            bytes) and `order`. What is detected in a SEG-Y file is shown with the array, and can be
            overridden by `inline_byte`, `crossline_byte`, `layout` ("cube" or "traces"),
            `sample_format` (such as "ibm", "ieee" or "int16"), `byte_order` ("big" or "little")
            and `domain` ("time" or "depth"). `as_stored=True` ignores each trace's own delay and
            weighting factor.

    Returns:
        A lazy array that has `shape`, `dtype` and NumPy indexing, and works with `np.asarray`.

    Example:
        >>> np.save("survey.npy", original)
        >>> lf.open_array("survey.npy")[0].shape
        (16, 32)
    """
    options = plain(options)
    if isinstance(source, str | os.PathLike):
        array = _open_file(absolute(source), options if key is None else {"key": key, **options})
    elif options:
        raise OptionError(
            f"{', '.join(options)} would describe a file, but this is a {type(source).__name__}. "
            "Pass the array alone, or the file's path."
        )
    else:
        array = foreign.wrap(source, key)
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise DataError(
            f"Expected an array of real numbers, but {array.path or f'the {type(source).__name__}'}"
            f" has shape {array.shape} and dtype {array.dtype}. Pass an array of integers or "
            "floats, or the path of a file that holds one."
        )
    return array


def _open_file(path: Path, options: dict[str, Any]) -> LazyArray:
    if not path.exists():
        raise MissingFileError(f"There is no file {path}. {_advice_for_missing(path)}")
    if path.name in zarr_store.MARKERS:
        path = path.parent
    try:
        kind, reader = _recognise(path, options)
        known = _options_of(reader)
        if unknown := [name for name in options if name not in known]:
            close = get_close_matches(unknown[0], known, n=1)
            advice = f"Did you mean {close[0]}?" if close else "Leave it out."
            raise OptionError(
                f"{path.name} is {kind}, which takes {', '.join(known) or 'no option'}, "
                f"and not {unknown[0]}. {advice}"
            )
        return reader(path, **options)
    except zipfile.BadZipFile as error:
        raise DataError(
            f"{path} begins like a zip or .npz file, but is cut short or damaged ({error}; "
            f"{path.stat().st_size:,} bytes). Copy or save it again."
        ) from error
    except PermissionError as error:
        raise DataError(f"You may not read {path}. Check its permissions.") from error


def _recognise(path: Path, options: dict[str, Any]) -> tuple[str, Reader]:
    if path.is_dir():
        if zarr_store.is_zarr(path):
            return "a Zarr store", zarr_store.ZarrArray
        if "mapping" in options:
            return "a folder of masks", masks.MaskFiles
        if images.images_in(path):
            return "a folder of images", images.open_images
        raise DataError(
            f"{path} is a folder, but not a Zarr store, and has no PNG, JPEG or TIFF image. Name a "
            "file in it, or convert other images, such as GIF, to PNG."
        )
    if not path.is_file() or not path.stat().st_size:
        raise DataError(f"{path} is empty. Copy or save it again.")
    with path.open("rb") as file:
        start = file.read(len(mapped.NPY_MAGIC))
    if start == mapped.NPY_MAGIC:
        return "a .npy file", mapped.open_npy
    if "shape" in options or "dtype" in options:
        return "read as raw binary", mapped.open_raw
    if start[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
        is_zarr = zarr_store.is_zarr(path)
        return (
            ("a Zarr store", zarr_store.ZarrArray) if is_zarr else ("a .npz file", mapped.open_npz)
        )
    if start.startswith(images.MAGIC):
        return "an image", images.open_images
    if start.startswith(zgy.MAGIC):
        return "a ZGY file", zgy.ZgyArray
    if hdf5.is_hdf5(path):
        return "an HDF5 file", hdf5.Hdf5Array
    if is_segy(path) or not options.keys().isdisjoint(_options_of(open_segy)):
        return "a SEG-Y file", open_segy
    raise DataError(
        f"{path} ({path.stat().st_size:,} bytes) is neither .npy, .npz, HDF5, Zarr nor SEG-Y, "
        "going by its content. If it is raw binary, pass its shape and dtype; otherwise load it "
        "with its own library, and pass the array."
    )


def _options_of(reader: Reader) -> list[str]:
    return list(inspect.signature(reader).parameters)[1:]


def _advice_for_missing(path: Path) -> str:
    neighbours = {entry.name.lower(): entry.name for entry in path.parent.glob("*")}
    if close := get_close_matches(path.name.lower(), neighbours, n=1, cutoff=0.75):
        return f"Did you mean {neighbours[close[0]]}?"
    return f"Check the path; relative paths start from {Path.cwd()}."


def _reduce(array: Any) -> Any:
    """Pickle an array as the call that reopens it, so that a stored run names no private class."""
    source, options = array.opened_from()
    return partial(open_array, **options) if options else open_array, (source,)


_STORED: list[type] = [*StoredArray.__subclasses__(), *images.ImageFiles.__subclasses__()]
for _kind in (*_STORED, MemoryArray, foreign.ForeignArray):
    copyreg.pickle(_kind, _reduce)
