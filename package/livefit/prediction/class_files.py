"""Probabilities as SEG-Y, which takes a file for each class."""

import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from livefit.arrays.lazy import LazyArray
from livefit.arrays.slabs import slabs
from livefit.arrays.writing.destination import Destination
from livefit.arrays.writing.result import Result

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
        gaps = None if result.gaps is None else result.gaps[:, 0][(0,) * lead]

        def of_class(number: int) -> Result:
            boxes = slabs(shape, _SLAB_VALUES)
            parts = (
                (box, whole.read_once((box[0], slice(number, number + 1), *box[1:]))[:, 0])
                for box in boxes
            )
            blocks = ((box[lead:], part[(0,) * lead]) for box, part in parts)
            return replace(result, shape=shape[lead:], blocks=blocks, classes=None, gaps=gaps)

        return [file.write(of_class(number)) for number, file in enumerate(files)]
