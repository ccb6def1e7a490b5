"""Writing a result for images as images: classes as PNG masks, and any other values as TIFF."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.images.decoding import PREDICTED, SAVED, software_of
from livefit.arrays.images.files import ImageFiles, open_images
from livefit.arrays.images.masks import open_masks
from livefit.arrays.lazy import LazyArray
from livefit.arrays.writing.destination import (
    Destination,
    check_replaceable,
    explaining_failures,
    write_npy,
)
from livefit.arrays.writing.result import Result
from livefit.colours import class_colours
from livefit.errors import ExistingFileError, OptionError
from livefit.files import PathLike, absolute, appearing_whole, folder_appearing_whole, link_or_copy

_SUFFIXES = ("", ".png", ".tif", ".tiff")


def destination_for(
    out: PathLike,
    source: LazyArray,
    overwrite: bool,
    inputs: Iterable[Path] = (),
    *,
    is_saved: bool = False,
) -> "Destination | ImageDestination":
    if isinstance(source, ImageFiles) and Path(out).suffix.lower() in _SUFFIXES:
        return ImageDestination(out, source, overwrite, inputs, SAVED if is_saved else PREDICTED)
    return Destination(out, source, overwrite, inputs)


class ImageDestination:
    """A folder with an image for each of the source's, of its name and size, or one such image."""

    is_segy = False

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
            if not self._overwrite:
                raise ExistingFileError(
                    f"{self.path} exists. Choose another name, or pass overwrite=True "
                    "(--overwrite)."
                )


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
