"""An image file, or a folder of them, as an array."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.lazy import Box, StoredArray
from livefit.errors import DataError, OptionError

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
MAGIC = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*")
_CACHED_BYTES = 2**28


def images_in(folder: Path) -> dict[str, Path]:
    """Return the images by their names without suffix, in order."""
    found: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() in SUFFIXES and not file.name.startswith("."):
            if file.stem in found:
                raise DataError(f"{found[file.stem]} and {file.name} have one name. Remove one.")
            found[file.stem] = file
    return found


def read_image(file: Path, *, indices: bool = False) -> NDArray[Any]:
    """Return (channel, row, column), as a viewer shows it. Grey that is stored as RGB is grey."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as opened:
            if opened.format == "TIFF" and getattr(opened, "n_frames", 1) > 1:
                raise DataError(f"{file} has several pages. Save each as a file of its own.")
            image = ImageOps.exif_transpose(opened)
            is_plain = image.mode[0] in "IF" or image.mode == "L" or (indices and image.mode == "P")
            values = np.asarray(image if is_plain else image.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{file} cannot be read as an image ({error}). Save it again.") from error
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    values = values.transpose(2, 0, 1) if values.ndim == 3 else values[None]
    return np.ascontiguousarray(values[:1] if (values == values[:1]).all() else values)


class ImageFiles(StoredArray):
    """Images as (image, row, column), with a channel axis if any is in colour.

    Smaller images lie in the top left corner, on `background`.
    """

    background = 0

    def __init__(self, path: Path, options: dict[str, Any]) -> None:
        super().__init__(path, options)
        found = images_in(path) if path.is_dir() else {path.stem: path}
        self.names: list[str] = list(options.get("names") or found)
        if missing := [name for name in self.names if name not in found]:
            raise DataError(f"{path} has no image called {missing[0]}. Check the names.")
        self.files = [found[name] for name in self.names]
        self._cache: dict[int, NDArray[Any]] = {}
        self._cached_bytes = 0
        if "layout" not in options:  # it is kept, so that no rank has to read every file for it
            self.options = options | {"names": self.names, "layout": self._measure()}
        channels, rows, columns, dtype, self.sizes_differ = self.options["layout"]
        sizes = {"image": len(self.files), "channel": channels, "row": rows, "column": columns}
        kept = [
            e
            for e in sizes
            if sizes[e] > 1
            or e in ("row", "column")
            or (e == "image" and (path.is_dir() or channels > 1))
        ]
        self.axes, self.shape, self.dtype = (
            tuple(kept),
            tuple(map(sizes.__getitem__, kept)),
            np.dtype(dtype),
        )

    def read(self, box: Box) -> NDArray[Any]:
        sides = dict(zip(self.axes, box, strict=True))
        numbers, channels = (sides.get(name, slice(0, 1)) for name in ("image", "channel"))
        shape = [side.stop - side.start for side in (numbers, channels, *box[-2:])]
        values = np.full(shape, self.background, self.dtype)
        for row, number in enumerate(range(numbers.start, numbers.stop)):
            image = self._image(number)
            part = image[(channels if len(image) > 1 else slice(None), *box[-2:])]
            values[row, :, : part.shape[1], : part.shape[2]] = part
        return values.reshape([side.stop - side.start for side in box])

    def details(self) -> dict[str, str]:
        return {
            "Stored as": f"{len(self.files):,} images"
            + ", padded to the largest" * self.sizes_differ
        }

    def decode(self, file: Path) -> NDArray[Any]:
        return read_image(file)

    def size_of(self, number: int) -> tuple[int, ...]:
        return self._image(number).shape[1:]

    def _image(self, number: int) -> NDArray[Any]:
        if (image := self._cache.get(number)) is None:
            image = self.decode(self.files[number])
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
        return [*np.max(shapes, 0).tolist(), dtypes[0].str, len({each[1:] for each in shapes}) > 1]


def open_images(path: Path, names: Sequence[str] | None = None, layout: Any = None) -> ImageFiles:
    if isinstance(names, str):
        raise OptionError(f"names is a list of files without their suffix, as in [{names!r}].")
    given = {"names": names and list(map(str, names)), "layout": layout}
    return ImageFiles(path, {name: value for name, value in given.items() if value is not None})


def check_same_images(images: Any, labels: Any) -> None:
    """Labels are stored by position, so they fit only the very images that they were made for."""
    now, then = getattr(images, "names", None), list(labels.of_images)
    if isinstance(images, ImageFiles) and then and now != then:
        odd = sorted({*images.names} ^ {*then})
        change = (
            f"{odd[0]} was {'removed' if odd[0] in then else 'added'}"
            if odd
            else "their order differs"
        )
        raise DataError(
            f"The images are not those that {labels.path.name} was made for: {change}. To take its "
            f'labels over by name, call Labels("new.zarr", like=...).import_array(Labels(...)).'
        )
