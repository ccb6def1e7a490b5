"""Results of classes that take several files: SEG-Y of probabilities, and masks."""

import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.destination import Destination
from livefit.arrays.images import ImageFiles
from livefit.arrays.lazy import LazyArray
from livefit.arrays.masks import open_masks
from livefit.arrays.result import Result
from livefit.arrays.slabs import slabs
from livefit.colours import class_colours
from livefit.errors import ExistingFileError
from livefit.files import PathLike, absolute, appearing_whole

_SLAB_VALUES = 2**20


def write_each_class(result: Result, path: Path, overwrite: bool) -> list[LazyArray]:
    """`p.sgy` becomes `p-0-shale.sgy` and so on. The model runs once, into a temporary file."""
    source, count = result.source, result.shape[1]
    names = [
        re.sub(r"[^\w-]+", "_", name)[:40] for name in result.classes or map(str, range(count))
    ]
    stems = [f"{path.stem}-{n}" + f"-{name}" * (name != str(n)) for n, name in enumerate(names)]
    files = [Destination(path.with_stem(stem), source, overwrite) for stem in stems]
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        whole = Destination(Path(folder, "all.npy"), source, False).write(result)
        shape = result.shape[:1] + result.shape[2:]
        lead = len(shape) - min(len(shape), source.ndim)  # the axis of sections that it lacks

        def of_class(number: int) -> Result:
            boxes = slabs(shape, _SLAB_VALUES)
            parts = (
                (box, whole.read_once((box[0], slice(number, number + 1), *box[1:]))[:, 0])
                for box in boxes
            )
            blocks = ((box[lead:], part[(0,) * lead]) for box, part in parts)
            return replace(result, shape=shape[lead:], blocks=blocks, classes=None)

        return [file.write(of_class(number)) for number, file in enumerate(files)]


def mask_folder(
    out: PathLike | None, source: LazyArray, overwrite: bool, output: Any
) -> Path | None:
    """Return `out` if it names a folder for the classes of images."""
    if out is None or Path(out).suffix or output != "classes" or not isinstance(source, ImageFiles):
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
    for number, values in enumerate(classes.reshape(-1, *classes.shape[-2:])):
        rows, columns = source.size_of(number)
        (image := Image.fromarray(values[:rows, :columns])).putpalette(palette)
        with appearing_whole(folder / f"{source.names[number]}.png", sync=False) as draft:
            image.save(draft, "png")
    numbers = range(int(classes[classes != UNLABELLED].max(initial=0)) + 1)
    return open_masks(folder, source.names, {n: n for n in numbers} | {UNLABELLED: None})
