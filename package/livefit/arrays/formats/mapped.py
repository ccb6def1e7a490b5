"""Arrays that are stored uncompressed, and so can be memory-mapped."""

import math
import mmap
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.lazy import Box, LazyArray, StoredArray
from livefit.errors import DataError, OptionError

Order = Literal["C", "F"]


class FileMap:
    """A read-only memory map of a whole file. Forked processes and threads may share it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._name, self._length = file.name, len(self._map)

    def check(self) -> None:
        """Raise an error if the file has shrunk, since reading past its end causes SIGBUS."""
        if self._map.size() < self._length:
            raise DataError(f"{self._name} was rewritten after it was opened. Open it again.")

    def view(self, shape: tuple[int, ...], dtype: Any, offset: int, **layout: Any) -> NDArray[Any]:
        return np.ndarray(shape, dtype, self._map, offset, **layout)

    def release(self) -> None:
        """Unmap the pages that were read. They are only cache, but count as process memory."""
        self._map.madvise(mmap.MADV_DONTNEED)


class MappedArray(StoredArray):
    """A `.npy` file, an uncompressed member of an `.npz` file, or raw binary."""

    def __init__(
        self,
        path: Path,
        options: dict[str, Any],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        offset: int,
        order: Order,
    ) -> None:
        super().__init__(path, options)
        self.shape, self.dtype = shape, dtype.newbyteorder("=")
        with path.open("rb") as file:
            self._map = FileMap(file)
        self._values = self._map.view(shape, dtype, offset, order=order)

    def details(self) -> dict[str, str]:
        kind = "raw binary" if "shape" in self.options else ".npz" if self.options else ".npy"
        order = "C" if self._values.flags.c_contiguous else "Fortran"
        return {"Stored as": f"{kind}, {self._values.dtype.str} in {order} order"}

    def read(self, box: Box) -> NDArray[Any]:
        self._map.check()
        return self._values[box]

    def read_once(self, box: Box) -> NDArray[Any]:
        values = self.read(box).astype(self.dtype, order="C")
        self._map.release()
        return values

    def __getitem__(self, index: Any) -> Any:
        self._map.check()
        picked = self._values[index]
        return picked.astype(self.dtype, order="C") if isinstance(picked, np.ndarray) else picked


def open_raw(
    path: Path, shape: Any = None, dtype: Any = None, offset: int = 0, order: Order = "C"
) -> LazyArray:
    """Open raw binary. One size in `shape` may be -1, and is then inferred from the file's size."""
    example = 'as in shape=(651, 951, 462), dtype="<f4"'
    try:
        sizes, stored = np.atleast_1d(shape), np.dtype(dtype)
    except (TypeError, ValueError) as error:
        raise OptionError(f"Raw binary needs a shape and a NumPy dtype, {example}.") from error
    is_shape = sizes.dtype.kind in "iu" and sizes.ndim == 1 and (sizes == -1).sum() <= 1
    if dtype is None or stored.kind not in "biuf" or not is_shape or (sizes[sizes != -1] < 1).any():
        raise OptionError(f"Raw binary needs both a shape and a dtype of real numbers, {example}.")
    if order not in ("C", "F") or not isinstance(offset, int | np.integer) or offset < 0:
        raise OptionError("order must be 'C' or 'F', and offset a number of bytes, 0 or more.")
    actual, given = path.stat().st_size, sizes.tolist()
    rest = max(1, (actual - offset) // (abs(math.prod(given)) * stored.itemsize))
    full = tuple(int(rest) if size == -1 else size for size in given)
    if (expected := offset + math.prod(full) * stored.itemsize) != actual:
        raise DataError(
            f"Shape {full} of {stored} takes {expected:,} bytes, but {path} has {actual:,}. "
            "Check shape and dtype, and pass the length of any header as offset."
        )
    options = {"shape": full, "dtype": stored.str, "offset": int(offset), "order": order}
    return MappedArray(path, options, full, stored, int(offset), order)
