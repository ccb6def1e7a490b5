"""Writing the classes of images as a folder of PNG masks."""

from pathlib import Path
from typing import Any

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.images import ImageFiles
from livefit.arrays.lazy import LazyArray
from livefit.arrays.masks import open_masks
from livefit.colours import class_colours
from livefit.errors import ExistingFileError
from livefit.files import PathLike, absolute, appearing_whole


def mask_folder(out: PathLike | None, source: LazyArray, overwrite: bool) -> Path | None:
    """Return `out` if it names a folder for the classes of images."""
    if out is None or Path(out).suffix or not isinstance(source, ImageFiles):
        return None
    if (folder := absolute(out)) == source.files[0].parent:
        raise ExistingFileError(f"{folder} holds the inputs. Choose another folder for the masks.")
    if folder.is_file() or (not overwrite and any(folder.glob("*"))):
        raise ExistingFileError(
            f"{folder} exists. Choose another name, or pass overwrite=True (--overwrite)."
        )
    return folder


def write_masks(classes: Any, source: Any, folder: Path) -> LazyArray:
    """Each has its image's name and size, and a palette that shows the class numbers."""
    from PIL import Image

    folder.mkdir(parents=True, exist_ok=True)
    palette = bytes(3) + bytes.fromhex("".join(each[1:] for each in class_colours(256)[1:]))
    highest = 0
    for number in range(len(source.names)):
        values = classes[number] if classes.ndim == 3 else classes[...]
        highest = max(highest, int(values[values != UNLABELLED].max(initial=0)))
        rows, columns = source.size_of(number)
        (image := Image.fromarray(values[:rows, :columns])).putpalette(palette)
        with appearing_whole(folder / f"{source.names[number]}.png", sync=False) as draft:
            image.save(draft, "png")
    mapping = {number: number for number in range(highest + 1)} | {UNLABELLED: None}
    return open_masks(folder, source.names, mapping)
