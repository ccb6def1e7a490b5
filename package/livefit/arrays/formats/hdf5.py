"""HDF5 files, which include NetCDF-4 and MATLAB 7.3."""

import os
import re
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from livefit.arrays.formats.keys import choose_key
from livefit.arrays.formats.mapped import Header, MappedArray
from livefit.arrays.lazy import Box, StoredArray, label
from livefit.errors import DataError

_MAGIC = b"\x89HDF\r\n\x1a\n"


def is_hdf5(path: Path) -> bool:
    """Look for the signature, which may follow a user block of 512 bytes times a power of two."""
    size = path.stat().st_size
    with path.open("rb") as file:
        offsets = (0, *(2**n for n in range(9, size.bit_length())))
        return any(os.pread(file.fileno(), len(_MAGIC), at) == _MAGIC for at in offsets)


class Hdf5Array(StoredArray):
    def __init__(self, path: Path, key: str | None = None) -> None:
        file = _open(path)
        try:
            key = find_dataset(file, key, str(path))
        except DataError:
            file.close()  # otherwise a notebook's traceback would keep it open and locked
            raise
        super().__init__(path, {"key": key})
        self._dataset, self._pid = file[key], os.getpid()
        self.shape, self.dtype = self._dataset.shape or (), self._dataset.dtype.newbyteorder("=")
        self._is_native = self._dataset.dtype.isnative
        self._mapped = _mapped(self._dataset, path)
        axes = self._dataset.dims if self.shape else []
        names = [e.label or (e[0].name.rpartition("/")[2] if len(e) else "") for e in axes]
        label(self, names, self._dataset.attrs)
        self._pieces = f"chunks of {self._dataset.chunks}" if self._dataset.chunks else "one piece"
        if self._mapped is not None:  # h5py blocks writers while the file is open
            file.close()

    def details(self) -> dict[str, str]:
        return {"Stored as": f"HDF5, in {self._pieces}"}

    def read(self, box: Box) -> NDArray[Any]:
        if self._mapped is not None:
            return self._mapped.read(box)
        if self._pid != os.getpid():  # HDF5's handles do not survive a fork
            self._dataset, self._pid = _open(self.path)[self.options["key"]], os.getpid()
        try:
            return self._dataset[box]
        except OSError as error:
            raise DataError(
                f"HDF5 cannot read {self.path}: {error}. The file is damaged, or needs a "
                "compression filter, which `import hdf5plugin` may give."
            ) from error

    def read_once(self, box: Box) -> NDArray[Any]:
        return self.read(box) if self._mapped is None else self._mapped.read_once(box)

    def __getitem__(self, index: Any) -> Any:
        if self._mapped is not None:
            return self._mapped[index]
        items = index if type(index) is tuple else (index,)
        is_plain = all(type(i) is int or (type(i) is slice and i.step is None) for i in items)
        if is_plain and len(items) <= self.ndim and self._is_native:
            return self.read(items)  # h5py takes these as NumPy does
        return super().__getitem__(index)


def find_dataset(group: Any, key: str | None, container: str) -> str:
    import h5py

    if key and isinstance(group.get(str(key)), h5py.Dataset):  # avoids a walk, and follows links
        return str(key).strip("/")
    shapes, labels = {}, []

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            shapes[name] = item.shape or ()
            if item.is_scale or item.dtype.kind not in "biuf":
                labels.append(name)

    group.visititems(note)
    if not any(shape for name, shape in shapes.items() if name not in labels):
        for name, item in _external_members(group, container).items():
            note(name, item)
            if isinstance(item, h5py.Group):
                item.visititems(lambda inner, each, name=name: note(f"{name}/{inner}", each))
    return choose_key(shapes, key, container, labels)


def _external_members(group: Any, container: str) -> dict[str, Any]:
    """Return the group's external links, which `visititems` skips."""
    import h5py

    links: dict[str, Any] = {}
    group.visititems_links(links.__setitem__)
    external = {name: link for name, link in links.items() if isinstance(link, h5py.ExternalLink)}
    for name, link in external.items():
        if group.get(name) is None:
            raise DataError(
                f"{name!r} in {container} links to {link.path!r} in {link.filename}, which cannot "
                "be opened. Copy that file too, or pass the key of another array."
            )
    return {name: group[name] for name in external}


def _mapped(dataset: Any, path: Path) -> MappedArray | None:
    """Memory-map a dataset that is contiguous in this file, which is faster than h5py."""
    import h5py

    offset, stored = dataset.id.get_offset(), dataset.dtype
    is_plain = stored.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(stored)
    is_here = dataset.file.filename == str(path) and not dataset.external
    is_whole = is_plain and dataset.shape and dataset.id.get_storage_size() == dataset.nbytes > 0
    fits_in_file = offset is not None and offset + dataset.nbytes <= path.stat().st_size
    if not (is_here and is_whole and fits_in_file):
        return None
    return MappedArray(path, {}, Header(dataset.shape, stored, offset, "C"))


def _open(path: Path) -> Any:
    import h5py

    try:
        try:
            return h5py.File(path, "r")
        except OSError:  # another process holds it open for writing, or locks do not work here
            return h5py.File(path, "r", locking=False)
    except OSError as error:
        if sizes := re.search(r"stored_eof = (\d+)", str(error)):
            raise DataError(
                f"{path} is cut short: its header describes {int(sizes[1]):,} bytes, but the "
                f"file has {path.stat().st_size:,}. Copy or save it again."
            ) from error
        raise DataError(
            f"HDF5 cannot open {path}: {error}. Close the program that writes it, or copy it again."
        ) from error
