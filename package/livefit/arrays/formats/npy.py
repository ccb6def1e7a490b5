"""NumPy's `.npy` and `.npz` files."""

import math
import shutil
import struct
import tempfile
import zipfile
import zlib
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from livefit.arrays.formats.keys import choose_key
from livefit.arrays.formats.mapped import FileMap, MappedArray, Order
from livefit.arrays.lazy import Box, LazyArray, StoredArray
from livefit.errors import DataError

MAGIC = b"\x93NUMPY"
_ZIP_ENTRY = struct.Struct("<26xHH")  # it ends with the lengths of a name and an extra field

Header = tuple[tuple[int, ...], np.dtype[Any], int, Order]
"""Shape, dtype, the offset of the first sample, and order."""


def open_npy(path: Path) -> LazyArray:
    with path.open("rb") as file:
        return MappedArray(path, {}, *_read_header(file, str(path), path.stat().st_size))


def open_npz(path: Path, key: str | None = None) -> LazyArray:
    with zipfile.ZipFile(path) as archive:
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}

        def shape_of(name: str) -> tuple[int, ...]:
            with archive.open(members[name]) as file:
                return _parse_header(file, f"{name} in {path}")[0]

        key = choose_key({name: shape_of(name) for name in members}, key, str(path))
        member = members[key]
        with archive.open(member) as file:
            header = _read_header(file, f"{key} in {path}", member.file_size)
    if member.compress_type != zipfile.ZIP_STORED:
        return _CompressedArray(path, key, header)
    with path.open("rb") as file:
        file.seek(member.header_offset)
        lengths = _ZIP_ENTRY.unpack(file.read(_ZIP_ENTRY.size))
        start = file.tell() + sum(lengths)
    shape, dtype, offset, order = header
    return MappedArray(path, {"key": key}, shape, dtype, start + offset, order)


class _CompressedArray(StoredArray):
    """A compressed `.npz` member.

    It has no random access, so the first read unpacks it into a temporary file.
    """

    def __init__(self, path: Path, key: str, header: Header) -> None:
        super().__init__(path, {"key": key})
        self._header = header
        self.shape, self.dtype = header[0], header[1].newbyteorder("=")

    def details(self) -> dict[str, str]:
        return {"Stored as": ".npz, compressed"}

    def read(self, box: Box) -> NDArray[Any]:
        shape, dtype, offset, order = self._header
        return self._map.view(shape, dtype, offset, order=order)[box]

    def read_once(self, box: Box) -> NDArray[Any]:
        values = self.read(box).copy()
        self._map.release()
        return values

    @cached_property
    def _map(self) -> FileMap:
        with zipfile.ZipFile(self.path) as archive, tempfile.TemporaryFile() as unpacked:
            try:
                with archive.open(f"{self.options['key']}.npy") as member:
                    shutil.copyfileobj(member, unpacked)
            except (zipfile.BadZipFile, zlib.error) as error:
                raise DataError(f"{self.path} is damaged ({error}). Copy it again.") from error
            unpacked.flush()
            return FileMap(unpacked)


def _parse_header(file: IO[bytes], name: str) -> Header:
    try:
        is_first_version = npy_format.read_magic(file) == (1, 0)
        read = getattr(npy_format, f"read_array_header_{1 if is_first_version else 2}_0")
        shape, is_fortran, dtype = read(file)
        if min(shape, default=0) < 0:
            raise ValueError(f"shape {shape}")
    except Exception as error:  # NumPy lets its tokenizer's and parser's errors through
        raise DataError(f"{name} has a damaged header ({error}). Save it again.") from error
    return shape, dtype, file.tell(), "F" if is_fortran else "C"


def _read_header(file: IO[bytes], name: str, actual: int) -> Header:
    shape, dtype, offset, order = _parse_header(file, name)
    if dtype.hasobject:
        raise DataError(
            f"{name} holds pickled Python objects, and loading those can run code. "
            "Save it as one array of numbers."
        )
    if actual < (expected := offset + math.prod(shape) * dtype.itemsize):
        raise DataError(
            f"{name} is cut short: its header describes {expected:,} bytes (shape {shape}, "
            f"{dtype}), but the file has {actual:,}. Copy or save it again."
        )
    return shape, dtype, offset, order
