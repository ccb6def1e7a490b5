"""Decoding one image, or one page of a TIFF file, as (channel, row, column)."""

import math
import warnings
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.source import reading
from livefit.errors import DataError

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MOST_SAMPLES = 200_000_000
PREDICTED, SAVED = "livefit", "livefit save"
"""The software that our images name. A program that edits one puts its own name there."""
_PNG_DEPTH_AND_KIND = slice(24, 26)
_DEEP_COLOUR = (b"\x10\2", b"\x10\4", b"\x10\6")
_BANDS = "SC"
_WHITE_IS_ZERO, _PALETTE = 0, 3
# For each value of the tag: whether to swap rows and columns, and then the step along each.
_ORIENTATIONS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1)}
_ORIENTATIONS |= {5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


def read_image(file: Path, *, indices: bool | None = None) -> NDArray[Any]:
    """It is as a viewer shows it, and grey that is stored as RGB is grey.

    With `indices`, an image with a palette gives those in place of its colours. By default,
    only the masks that livefit wrote do.
    """
    with _decoding(file):
        with file.open("rb") as content:
            start = content.read(_PNG_DEPTH_AND_KIND.stop)
        if not start.startswith(TIFF_MAGIC):
            return _tidied(_read_picture(file, start, indices))
    with closing(Tiff(file)) as tiff:
        if tiff.count > 1:
            raise DataError(f"{file} has several pages. Open it alone, as a volume.")
        return tiff.read(0, indices=bool(indices))


def is_tiff(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(4) in TIFF_MAGIC


def software_of(file: Path) -> str | None:
    import tifffile
    from PIL import Image

    with suppress(DataError), _decoding(file):  # it is a folder, or no image
        if is_tiff(file):
            with tifffile.TiffFile(file) as tiff:
                return tiff.pages.first.software
        with Image.open(file) as image:
            return image.info.get("Software")
    return None


class Tiff:
    """The first series of images in a TIFF file. An image's bands may lie on several pages."""

    def __init__(self, file: Path) -> None:
        import tifffile

        self._path = file
        with _decoding(file):
            self._file = tifffile.TiffFile(file)
            series = self._file.series[0]
            self._first: Any = series.keyframe
            outer = len(series.shape) - len(self._first.shape)
            pages = np.arange(math.prod(series.shape[:outer])).reshape(series.shape[:outer])
            bands = [axis for axis in range(outer) if series.axes[axis] in _BANDS]
            pages = np.moveaxis(pages, bands, range(outer - len(bands), outer))
            self._pages = pages.reshape(-1, math.prod(series.shape[axis] for axis in bands))
        self.count = len(self._pages)
        self.bands = 3 if self.palette else self._first.samplesperpixel * self._pages.shape[1]

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    __del__ = close

    def read(self, number: int, *, indices: bool = False) -> NDArray[Any]:
        first, pages = self._first, self._pages[number].tolist()
        _check_size(self._path, first.imagelength, first.imagewidth, self.bands)
        with _decoding(self._path):
            values = self._values_of(pages).reshape(-1, *first.shaped[2:])
            values = np.moveaxis(values, -1, 1).reshape(-1, first.imagelength, first.imagewidth)
        if first.photometric == _PALETTE and not indices:
            colours = first.colormap
            values = (colours >> 8 * int(colours.max() > 255)).astype(np.uint8)[:, values[0]]
        elif first.photometric == _WHITE_IS_ZERO and first.bitspersample in (1, 8):
            values = ~values
        if values.dtype == bool:
            values = values * np.uint8(255)
        opaque = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
        if any(first.extrasamples[-1:]) and self.count == 1 and (values[-1] == opaque).all():
            values = values[:-1]  # an alpha band that hides nothing
        swaps, down, across = _ORIENTATIONS.get(first.tags.valueof("Orientation"), (0, 1, 1))
        return _tidied((values.swapaxes(1, 2) if swaps else values)[:, ::down, ::across])

    def _values_of(self, pages: list[int]) -> NDArray[Any]:
        series = self._file.series[0]
        if not series.is_truncated:
            return self._file.asarray(key=pages, series=0)
        # ImageJ describes only the first page of a large stack, and the others follow it.
        dtype, size = series.dtype.newbyteorder(self._file.byteorder), self._first.size
        offsets = (self._first.dataoffsets[0] + page * self._first.nbytes for page in pages)
        return np.stack([np.fromfile(self._path, dtype, size, offset=each) for each in offsets])

    @property
    def palette(self) -> bytes | None:
        is_indexed = self._first.photometric == _PALETTE
        return (self._first.colormap.T >> 8).astype(np.uint8).tobytes() if is_indexed else None


def _read_picture(file: Path, start: bytes, indices: bool | None) -> NDArray[Any]:
    from PIL import Image, ImageOps

    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        opened = Image.open(file)
    with opened as image:
        indices = image.info.get("Software") in (PREDICTED, SAVED) if indices is None else indices
        is_plain = image.mode[0] in "IF" or image.mode == "L" or (indices and image.mode == "P")
        _check_size(file, image.height, image.width, 1 if is_plain else 3)
        if image.format == "PNG" and start[_PNG_DEPTH_AND_KIND] in _DEEP_COLOUR:
            from imagecodecs import png_decode  # Pillow would keep only 8 bits

            values = png_decode(file.read_bytes())
            return values.transpose(2, 0, 1)[: 3 if values.shape[2] > 2 else 1]
        ImageOps.exif_transpose(image, in_place=True)
        values = np.asarray(image if is_plain or image.mode == "RGB" else image.convert("RGB"))
    return values.transpose(2, 0, 1) if values.ndim == 3 else values[None]


def _tidied(values: NDArray[Any]) -> NDArray[Any]:
    is_grey = all(np.array_equal(band, values[0]) for band in values[1:])
    return np.ascontiguousarray(values[:1] if is_grey else values, values.dtype.newbyteorder("="))


def _check_size(file: Path, rows: int, columns: int, bands: int) -> None:
    if rows * columns * bands > MOST_SAMPLES:
        raise DataError(
            f"{file} has {rows:,} × {columns:,} × {bands} values, and an image may have "
            f"{MOST_SAMPLES:,}. Cut it into tiles, or convert it to Zarr, which is read in parts."
        )


def _decoding(file: Path) -> AbstractContextManager[None]:
    return reading(f"{file} cannot be read as an image", "Save it again.")
