"""Arrays that are read through a memory map: `.npy`, `.npz` and raw binary."""

import math
import mmap
import shutil
import struct
import tempfile
import zipfile
import zlib
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from livefit.arrays.formats.keys import choose_key
from livefit.arrays.lazy import Box, LazyArray, StoredArray
from livefit.arrays.source import reading
from livefit.errors import DataError, OptionError

Order = Literal["C", "F"]
NPY_MAGIC = b"\x93NUMPY"
_ZIP_ENTRY = struct.Struct("<26xHH")  # it ends with the lengths of a name and an extra field


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    """Of the first sample."""
    order: Order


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
    """A `.npy` file, a member of an `.npz` file, or raw binary."""

    def __init__(
        self, path: Path, options: dict[str, Any], header: Header, *, is_compressed: bool = False
    ) -> None:
        super().__init__(path, options)
        self._header, self._is_compressed = header, is_compressed
        self.shape, self.dtype = header.shape, header.dtype.newbyteorder("=")
        if not is_compressed:
            with path.open("rb") as file:
                self._map = FileMap(file)

    @cached_property
    def _map(self) -> FileMap:
        """A compressed member has no random access, so the first read unpacks it."""
        with zipfile.ZipFile(self.path) as archive, tempfile.TemporaryFile() as unpacked:
            try:
                with archive.open(f"{self.options['key']}.npy") as member:
                    shutil.copyfileobj(member, unpacked)
            except (zipfile.BadZipFile, zlib.error) as error:
                raise DataError(f"{self.path} is damaged ({error}). Copy it again.") from error
            unpacked.flush()
            return FileMap(unpacked)

    @cached_property
    def _values(self) -> NDArray[Any]:
        shape, dtype, offset, order = self._header
        return self._map.view(shape, dtype, offset, order=order)

    def details(self) -> dict[str, str]:
        if self._is_compressed:
            return {"Stored as": ".npz, compressed"}
        kind = ".npz" if "key" in self.options else ".npy"
        kind = "raw binary" if "shape" in self.options else kind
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
    expected = offset + math.prod(full) * stored.itemsize
    if expected != actual:
        raise DataError(
            f"Shape {full} of {stored} takes {expected:,} bytes, but {path} has {actual:,}. "
            "Check shape and dtype, and pass the length of any header as offset."
        )
    options = {"shape": full, "dtype": stored.str, "offset": int(offset), "order": order}
    return MappedArray(path, options, Header(full, stored, int(offset), order))


def open_npy(path: Path) -> LazyArray:
    with path.open("rb") as file:
        return MappedArray(path, {}, _read_header(file, str(path), path.stat().st_size))


def open_npz(path: Path, key: str | None = None) -> LazyArray:
    with zipfile.ZipFile(path) as archive:
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}

        def shape_of(name: str) -> tuple[int, ...]:
            with archive.open(members[name]) as file:
                return _parse_header(file, f"{name} in {path}").shape

        key = choose_key({name: shape_of(name) for name in members}, key, str(path))
        member = members[key]
        with archive.open(member) as file:
            header = _read_header(file, f"{key} in {path}", member.file_size)
    if member.compress_type != zipfile.ZIP_STORED:
        return MappedArray(path, {"key": key}, header, is_compressed=True)
    with path.open("rb") as file:
        file.seek(member.header_offset)
        lengths = _ZIP_ENTRY.unpack(file.read(_ZIP_ENTRY.size))
        start = file.tell() + sum(lengths)
    return MappedArray(path, {"key": key}, header._replace(offset=start + header.offset))


def _parse_header(file: IO[bytes], name: str) -> Header:
    with reading(f"{name} has a damaged header", "Save it again."):
        is_first_version = npy_format.read_magic(file) == (1, 0)
        read = getattr(npy_format, f"read_array_header_{1 if is_first_version else 2}_0")
        shape, is_fortran, dtype = read(file)
        if min(shape, default=0) < 0:
            raise ValueError(f"shape {shape}")
    return Header(shape, dtype, file.tell(), "F" if is_fortran else "C")


def _read_header(file: IO[bytes], name: str, actual: int) -> Header:
    shape, dtype, offset, order = _parse_header(file, name)
    if dtype.hasobject:
        raise DataError(
            f"{name} holds pickled Python objects, and loading those can run code. "
            "Save it as one array of numbers."
        )
    expected = offset + math.prod(shape) * dtype.itemsize
    if actual < expected:
        raise DataError(
            f"{name} is cut short: its header describes {expected:,} bytes (shape {shape}, "
            f"{dtype}), but the file has {actual:,}. Copy or save it again."
        )
    return Header(shape, dtype, offset, order)
