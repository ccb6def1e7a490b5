"""ZGY cubes, through the reader that pyzgy brings."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.lazy import Box, StoredArray
from livefit.arrays.source import fit_plane, reading
from livefit.errors import OptionError

MAGIC = b"VBS\0"
_MS_IN = {"ms": 1, "s": 1000, "": 1}


class ZgyArray(StoredArray):
    def __init__(self, path: Path) -> None:
        super().__init__(path, {})
        reader = self._reader = _open(path)
        self._pid, self.shape, self.dtype = os.getpid(), tuple(reader.size), np.dtype(np.float32)
        unit = str(reader.zunitname).lower()
        factor = None if reader.zunitdim.name == "length" else _MS_IN.get(unit)
        self.axes = "inline", "crossline", "time" if factor else "depth"
        starts, steps = (*reader.annotstart, reader.zstart), (*reader.annotinc, reader.zinc)
        numbers = [
            start + (step or 1) * np.arange(n)
            for start, step, n in zip(starts, steps, self.shape, strict=True)
        ]
        lines = [each.astype(int) if (each % 1 == 0).all() else each for each in numbers[:2]]
        self.coordinates = dict(zip(self.axes, [*lines, numbers[2] * (factor or 1)], strict=True))
        self.interval_ms = (reader.zinc * factor or None) if factor else None
        self._stored = f"ZGY, {reader.datatype.name}" + f", in {unit}" * bool(unit and not factor)
        self.map_plane = fit_plane(np.array(reader.annotcorners), np.array(reader.corners))

    def read(self, box: Box) -> NDArray[Any]:
        if self._pid != os.getpid():  # a fork would share the position in the file
            self._reader, self._pid = _open(self.path), os.getpid()
        values = np.empty([side.stop - side.start for side in box], self.dtype)
        with reading(f"{self.path} is cut short or damaged", "Copy it again."):
            self._reader.read(tuple(side.start for side in box), values)
        return values

    def details(self) -> dict[str, str]:
        return {"Stored as": self._stored}

    def __del__(self) -> None:
        if hasattr(self, "_reader"):
            self._reader.close()


def _open(path: Path) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "seismic store")  # a cloud service that is not used
            from openzgy.api import ZgyReader
    except ImportError as error:
        raise OptionError(
            f'{path.name} is ZGY, which needs pyzgy: pip install "livefit[zgy]"'
        ) from error
    with reading(f"{path} begins like ZGY, but cannot be read", "Copy it again."):
        return ZgyReader(str(path))
