"""Writing an output file block by block and atomically, without replacing anything unasked.

No writer uses a memory map, since a full disk would then kill the process instead of raising.
"""

import errno
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.formats.zarr_store import is_one_array
from livefit.arrays.lazy import LazyArray
from livefit.arrays.opening import open_array
from livefit.arrays.summary import size_text
from livefit.arrays.writing.result import Result
from livefit.arrays.writing.segy import segy_behind, write_segy
from livefit.errors import DataError, ExistingFileError, OptionError
from livefit.files import PathLike, absolute, appearing_whole, folder_appearing_whole

_MOST_ATTRIBUTE_BYTES = 60_000  # HDF5 takes 64 kB
_OF_A_RUN = ("job", "checkpoints", "inbox", "rewinds", "previews", "attempts")
_CANNOT_WRITE = ("EACCES", "EDQUOT", "EEXIST", "EFBIG", "ENOSPC", "ENOTDIR", "EROFS")


class Destination:
    """A checked output path. The constructor raises any problem before work is spent."""

    def __init__(
        self, out: PathLike, source: LazyArray, overwrite: bool, inputs: Iterable[Path] = ()
    ) -> None:
        self.path, self._overwrite = absolute(out), overwrite
        check_replaceable(self.path, filter(None, (source.path, *inputs)))
        suffix = Path(out).suffix.lower()
        if suffix not in WRITERS:
            raise OptionError(
                f"Cannot tell a format from {Path(out).name!r}. End it in .npy, .zarr, .h5 or .sgy."
            )
        self._writer = WRITERS[suffix]
        self.is_segy = self._writer is write_segy
        self._segy = segy_behind(source) if self.is_segy else None
        self._check_path_is_free()

    def write(self, result: Result) -> LazyArray:
        is_folder = self._writer is write_zarr
        with explaining_failures(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not is_folder:  # Zarr compresses, so its size is unknown
                self._check_disk_space(result)
            whole = appearing_whole(self.path, exclusive=not self._overwrite)
            try:
                with folder_appearing_whole(self.path) if is_folder else whole as draft:
                    self._writer(result, draft)
                    self._check_path_is_free()
            except FileExistsError:
                self._check_path_is_free()
                raise
        options = dict(self._segy[0].options) if self._segy else {}
        options.pop("sample_format", None)
        written = open_array(self.path, **options)
        written.classes = result.classes
        if result.has_class_numbers:
            written.unlabelled = UNLABELLED
        return written

    def _check_path_is_free(self) -> None:
        if self.path.is_dir() and any(self.path.iterdir()) and not is_one_array(self.path):
            raise ExistingFileError(
                f"{self.path} is a folder of other files, such as labels or several arrays, and is "
                "never replaced. Choose another name."
            )
        if self.path.exists() and self.path.is_dir() != (self._writer is write_zarr):
            raise ExistingFileError(
                f"{self.path} is in the way. Remove it, or choose another name."
            )
        if self.path.exists() and not self._overwrite:
            raise ExistingFileError(
                f"{self.path} exists. Choose another name, or pass overwrite=True (--overwrite)."
            )

    def _check_disk_space(self, result: Result) -> None:
        gaps = result.source.gaps if self._segy and not result.fills_gaps else None
        share = 1 if gaps is None else 1 - gaps.mean()
        needed = (4 if self.is_segy else result.dtype.itemsize) * share * math.prod(result.shape)
        usage = shutil.disk_usage(self.path.parent)
        if usage.total and needed > usage.free:
            raise DataError(
                f"{self.path} would take {size_text(needed)}, but its disk has "
                f"{size_text(usage.free)} free. Free some space, or choose another place."
            )


def check_replaceable(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that would replace one of its inputs, or a part of a run or of labels."""
    for given in inputs:
        if _overlap(path, given):
            relation = "is" if path == given or path.is_file() else "overlaps"
            raise ExistingFileError(
                f"{path} {relation} the input {given.name}, which is never replaced. "
                "Choose another name for the output."
            )
    for part in (path, *path.parents):
        is_runs = part.name in _OF_A_RUN and (part.parent / "run.json").is_file()
        if is_runs or (part / "painted" / "zarr.json").is_file():
            what = "a run" if is_runs else "labels"
            raise ExistingFileError(
                f"{part} holds {what}, so nothing is written there. Choose another name."
            )


@contextmanager
def explaining_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None or errno.errorcode.get(error.errno) not in _CANNOT_WRITE:
            raise
        raise DataError(
            f"Cannot write {path}: {os.strerror(error.errno)}. Choose another place."
        ) from error


def _overlap(output: Path, given: Path) -> bool:
    if output.is_relative_to(given) or given.is_relative_to(output):
        return True
    return output.exists() and given.exists() and output.samefile(given)


def write_npy(result: Result, path: Path) -> None:
    shape = result.shape
    with path.open("wb") as file:
        descr = npy_format.dtype_to_descr(result.dtype)
        header = {"descr": descr, "fortran_order": False, "shape": shape}
        npy_format.write_array_header_1_0(file, header)
        start = file.tell()
        for box, block in result.blocks:
            # Trailing axes that the block spans fully are contiguous with the axis before them.
            outer = max((n for n, size in enumerate(shape) if block.shape[n] < size), default=0)
            corner = [side.start for side in box]
            for index in np.ndindex(block.shape[:outer]):
                place = np.add(corner, (*index, *[0] * (len(shape) - outer)))
                number = int(np.ravel_multi_index(tuple(place), shape))
                file.seek(start + result.dtype.itemsize * number)
                file.write(np.ascontiguousarray(block[index], result.dtype).data)


def write_hdf5(result: Result, path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(result.key, result.shape, result.dtype)
        attributes = result.attributes.items()
        dataset.attrs.update({n: e for n, e in attributes if len(str(e)) < _MOST_ATTRIBUTE_BYTES})
        for axis, name in zip(dataset.dims, result.axes, strict=False):
            axis.label = name
        result.fill(dataset)


def write_zarr(result: Result, path: Path) -> None:
    import zarr
    from zarr.storage import LocalStore

    chunks = list(result.block_shape)
    if math.prod(chunks[-2:]) >= 2**14:  # so that reading one section reads no other
        chunks[:-2] = [1 if len(chunks) > 3 or chunks[0] < 32 else 32] * len(chunks[:-2])
    array = zarr.create_array(
        LocalStore(path),
        shape=result.shape,
        chunks=tuple(chunks),
        dtype=result.dtype,
        dimension_names=result.axes or None,
        attributes={**result.attributes},
    )
    result.fill(array)


WRITERS: dict[str, Callable[[Result, Path], None]] = {
    ".npy": write_npy,
    ".zarr": write_zarr,
    ".h5": write_hdf5,
    ".hdf5": write_hdf5,
    ".hdf": write_hdf5,
    ".sgy": write_segy,
    ".segy": write_segy,
}
