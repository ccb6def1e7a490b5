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
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.formats.zarr_store import is_one_array
from livefit.arrays.images.decoding import PREDICTED, SAVED, software_of
from livefit.arrays.images.files import ImageFiles, open_images
from livefit.arrays.images.masks import open_masks
from livefit.arrays.lazy import LazyArray
from livefit.arrays.opening import open_array
from livefit.arrays.summary import size_text
from livefit.arrays.writing.result import Result
from livefit.arrays.writing.segy import segy_behind, write_segy
from livefit.colours import class_colours
from livefit.errors import DataError, ExistingFileError, OptionError
from livefit.files import PathLike, absolute, appearing_whole, folder_appearing_whole, link_or_copy

_MOST_ATTRIBUTE_BYTES = 60_000  # HDF5 takes 64 kB
_OF_A_RUN = ("job", "checkpoints", "inbox", "rewinds", "previews", "attempts")
_CANNOT_WRITE = ("EACCES", "EDQUOT", "EEXIST", "EFBIG", "ENOSPC", "ENOTDIR", "EROFS")
_SUFFIXES = ("", ".png", ".tif", ".tiff")


class Destination:
    """A checked output path. The constructor raises any problem before work is spent."""

    is_segy = False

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
        check_overwrite(self.path, self._overwrite)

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
        is_same = path.exists() and given.exists() and path.samefile(given)
        if is_same or path.is_relative_to(given) or given.is_relative_to(path):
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


def check_overwrite(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise ExistingFileError(
            f"{path} exists. Choose another name, or pass overwrite=True (--overwrite)."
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


def destination_for(
    out: PathLike,
    source: LazyArray,
    overwrite: bool,
    inputs: Iterable[Path] = (),
    *,
    is_saved: bool = False,
) -> Destination:
    if isinstance(source, ImageFiles) and Path(out).suffix.lower() in _SUFFIXES:
        return ImageDestination(out, source, overwrite, inputs, SAVED if is_saved else PREDICTED)
    return Destination(out, source, overwrite, inputs)


class ImageDestination(Destination):
    """A folder with an image for each of the source's, of its name and size, or one such image."""

    def __init__(
        self, out: PathLike, source: ImageFiles, overwrite: bool, inputs: Iterable[Path], mark: str
    ) -> None:
        self._mark = mark
        self.path, self._source, self._overwrite = absolute(out), source, overwrite
        self._is_folder = not Path(out).suffix
        if not self._is_folder and len(source.names) > 1:
            raise OptionError(f"{out} cannot hold several images. Name a folder, with no suffix.")
        check_replaceable(self.path, [*source.files, *inputs])
        self._check_path_is_free()

    def write(self, result: Result) -> LazyArray:
        are_masks = result.dtype == np.uint8
        suffix = self.path.suffix or (".png" if are_masks else ".tif")
        if suffix.lower() == ".png" and not are_masks:
            raise OptionError(
                f"A PNG holds classes. For other values, end {self.path.name} in .tif."
            )
        whole = folder_appearing_whole if self._is_folder else appearing_whole
        with explaining_failures(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with whole(self.path) as draft:
                names = self._source.names
                files = (
                    [draft / f"{each}{suffix}" for each in names] if self._is_folder else [draft]
                )
                highest = self._write_each(result, files, is_png=suffix.lower() == ".png")
                self._check_path_is_free()
                for other in self.path.glob("*") if self._is_folder else ():
                    if other.stem not in names and other.is_file():
                        link_or_copy(other, draft / other.name)
        if not (are_masks and self._is_folder):
            return open_images(self.path, names if self._is_folder else None)
        mapping = {number: number for number in range(highest + 1)} | {UNLABELLED: None}
        return open_masks(self.path, names, mapping)

    def _write_each(self, result: Result, files: list[Path], *, is_png: bool) -> int:
        """Return the highest class. Blocks come in any order, so they are gathered in a file."""
        highest = 0
        with TemporaryDirectory(".draft", ".", self.path.parent) as folder:
            gathered = Path(folder, "all.npy")
            write_npy(result, gathered)
            images = np.load(gathered, "r").reshape(len(files), -1, *result.shape[-2:])
            for number, file in enumerate(files):
                rows, columns = self._source.size_of(number)
                values = np.array(images[number, :, :rows, :columns])
                if result.dtype == np.uint8:
                    highest = max(highest, int(values[values != UNLABELLED].max(initial=0)))
                (_write_mask if is_png else _write_tiff)(values, file, self._mark)
        return highest

    def _check_path_is_free(self) -> None:
        if self.path.exists() and self.path.is_dir() != self._is_folder:
            raise ExistingFileError(f"{self.path} is in the way. Choose another name.")
        there = self.path.glob("[!.]*") if self._is_folder else filter(Path.exists, [self.path])
        for file in there:
            if software_of(file) not in (PREDICTED, self._mark):
                raise ExistingFileError(
                    f"{file} is no prediction of livefit's, and may be someone's work, so it is "
                    "not replaced and nothing is added to its folder. Choose another name."
                )
            check_overwrite(self.path, self._overwrite)


def _write_mask(values: Any, file: Path, mark: str) -> None:
    """Its palette shows the class numbers."""
    from PIL import Image, PngImagePlugin

    image, texts = Image.fromarray(values[0]), PngImagePlugin.PngInfo()
    image.putpalette(bytes(3) + bytes.fromhex("".join(e[1:] for e in class_colours(256)[1:])))
    texts.add_text("Software", mark)
    image.save(file, "png", pnginfo=texts)


def _write_tiff(values: Any, file: Path, mark: str) -> None:
    import tifffile

    bands: Any = {"planarconfig": "separate"} if len(values) > 1 else {}
    options = {"photometric": "minisblack", "software": mark, "metadata": None, **bands}
    tifffile.imwrite(file, values if bands else values[0], **options)
