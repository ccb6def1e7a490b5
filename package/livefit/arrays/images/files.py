"""An image file, or a folder of them, as an array."""

import os
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.images.decoding import TIFF_MAGIC, Tiff, is_tiff, read_image
from livefit.arrays.lazy import Box, LazyArray, StoredArray
from livefit.errors import DataError, OptionError

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
MAGIC = (b"\x89PNG", b"\xff\xd8\xff", *TIFF_MAGIC)
_TEXT_AND_NUMBER = re.compile(r"([^0-9]*?)(?:(-?)([0-9]+(?:\.[0-9]+)?)|$)")
_CACHED_BYTES = 2**28


def images_in(folder: Path) -> dict[str, Path]:
    """Return the images by their names without suffix, in the order of their numbers."""
    found: dict[str, Path] = {}
    for file in _in_order(list(folder.iterdir())):
        if file.suffix.lower() in SUFFIXES and not file.name.startswith("."):
            if file.stem in found:
                raise DataError(f"{found[file.stem]} and {file.name} have one name. Remove one.")
            found[file.stem] = file
    return found


def _in_order(files: list[Path]) -> list[Path]:
    """A hyphen before a number is a minus sign only if other names have none there."""
    parts = {file: _TEXT_AND_NUMBER.findall(file.stem.casefold()) for file in files}
    unsigned = {
        (n, e[0]) for each in parts.values() for n, e in enumerate(each) if e[2] and not e[1]
    }

    def order(file: Path) -> tuple[list[tuple[str, Decimal]], str]:
        numbers = [
            (text, Decimal(sign * ((n, text) in unsigned) + (number or "-Infinity")))
            for n, (text, sign, number) in enumerate(parts[file])
        ]
        return numbers, file.name

    return sorted(files, key=order)


class ImageFiles(StoredArray):
    """Images as (image, row, column), with a channel axis if any is in colour.

    Smaller images lie in the top left corner, on `background`.
    """

    background = 0

    def __init__(self, path: Path, names: Any, layout: Any, **options: object) -> None:
        self.path = path
        found = self._find()
        self.names: list[str] = list(map(str, names or found))
        if missing := [name for name in self.names if name not in found]:
            raise DataError(f"{path} has no image called {missing[0]}. Check the names.")
        self.of_images = self.names
        self.files = [found[name] for name in self.names]
        self._cache: dict[int, NDArray[Any]] = {}
        self._cached_bytes = 0
        layout = layout or self._measure()  # it is kept, so that no rank reads every file for it
        super().__init__(path, {"names": self.names, "layout": layout, **options})
        channels, rows, columns, dtype, self.sizes_differ = layout
        sizes = {"image": len(self.files), "channel": channels, "row": rows, "column": columns}
        if channels == 1:
            del sizes["channel"]
            if len(self.files) == 1 and not path.is_dir():
                del sizes["image"]
        self.axes, self.shape, self.dtype = tuple(sizes), tuple(sizes.values()), np.dtype(dtype)

    def read(self, box: Box) -> NDArray[Any]:
        sides = dict(zip(self.axes, box, strict=True))
        numbers, channels = (sides.get(name, slice(0, 1)) for name in ("image", "channel"))
        shape = [side.stop - side.start for side in (numbers, channels, *box[-2:])]
        values = np.full(shape, self.background, self.dtype)
        for row, number in enumerate(range(numbers.start, numbers.stop)):
            image = self._image(number)
            if image.dtype == np.uint16 and self.dtype == np.uint8:  # as an older run measured it
                image = image >> 8
            part = image[(channels if len(image) > 1 else slice(None), *box[-2:])]
            values[row, :, : part.shape[1], : part.shape[2]] = part
        return values.reshape([side.stop - side.start for side in box])

    def details(self) -> dict[str, str]:
        padding = ", padded to the largest" if self.sizes_differ else ""
        return {"Stored as": f"{len(self.files):,} images{padding}"}

    def decode(self, number: int) -> NDArray[Any]:
        return read_image(self.files[number])

    def _find(self) -> dict[str, Path]:
        return images_in(self.path) if self.path.is_dir() else {self.path.stem: self.path}

    def size_of(self, number: int) -> tuple[int, ...]:
        return self._image(number).shape[1:]

    def _image(self, number: int) -> NDArray[Any]:
        if (image := self._cache.get(number)) is None:
            image = self.decode(number)
            if self._cached_bytes + image.nbytes <= _CACHED_BYTES:
                self._cache[number] = image
                self._cached_bytes += image.nbytes
        return image

    def _measure(self) -> list[Any]:
        kinds = {(each.shape, each.dtype) for each in map(self._image, range(len(self.files)))}
        shapes, dtypes = zip(*kinds, strict=True)
        if len(set(dtypes)) > 1:
            raise DataError(
                f"{self.path} mixes images of {' and '.join(sorted(map(str, set(dtypes))))}, whose "
                "values do not compare. Save them all in one depth."
            )
        bands = {each[0] for each in shapes} - {1}
        if len(bands) > 1:
            raise DataError(
                f"{self.path} mixes images of {' and '.join(map(str, sorted(bands)))} bands. Save "
                "them all with the same bands, or choose some with names=."
            )
        return [*np.max(shapes, 0).tolist(), dtypes[0].str, len({each[1:] for each in shapes}) > 1]


class TiffPages(ImageFiles):
    """The pages of one TIFF file, which are alike, as a stack of images."""

    _pid: int

    def decode(self, number: int) -> NDArray[Any]:
        if self._pid != os.getpid():  # a fork would share the position in the file
            self._tiff, self._pid = Tiff(self.path), os.getpid()
        return self._tiff.read(int(self.names[number].rpartition("-")[2]))

    def size_of(self, number: int) -> tuple[int, ...]:
        return self.shape[-2:]

    def _find(self) -> dict[str, Path]:
        self._tiff, self._pid = Tiff(self.path), os.getpid()
        return {f"{self.path.stem}-{number}": self.path for number in range(self._tiff.count)}

    def _measure(self) -> list[Any]:
        first = self.decode(0)
        return [self._tiff.bands, *first.shape[1:], first.dtype.str, False]


def open_images(path: Path, names: Sequence[str] | None = None, layout: Any = None) -> ImageFiles:
    if isinstance(names, str):
        raise OptionError(f"names is a list of files without their suffix, as in [{names!r}].")
    has_pages = path.is_file() and is_tiff(path) and Tiff(path).count > 1
    return (TiffPages if has_pages else ImageFiles)(path, names, layout)


def in_order_of(labels: LazyArray, images: LazyArray) -> LazyArray:
    """Labels are stored by position, so they fit only the very images that they were made for."""
    then = list(labels.of_images)
    is_stored = not isinstance(labels, ImageFiles)
    if not (is_stored and isinstance(images, ImageFiles)) or then in ([], images.names):
        return images
    if odd := sorted({*images.names} ^ {*then}):
        raise DataError(
            f"The images are not those that the {labels.describe()} were made for: {odd[0]} was "
            f"{'removed' if odd[0] in then else 'added'}. To take the labels over by name, call "
            'Labels("new.zarr", like=...).import_array(Labels(...)).'
        )
    return open_images(images.path, then, images.options["layout"])
