"""The arrays and containers of other libraries, behind the lazy interface."""

import mmap
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.formats import hdf5, zarr_store
from livefit.arrays.formats.keys import choose_key
from livefit.arrays.formats.mapped import open_raw
from livefit.arrays.lazy import Box, LazyArray, MemoryArray, label
from livefit.errors import DataError, OptionError
from livefit.files import absolute


def wrap(source: Any, key: str | None) -> LazyArray:
    """Wrap another library's array.

    One that is stored in a file is opened by its path, so that other processes can read it.
    """
    source = _member(source, key)
    if isinstance(source, LazyArray):
        return source
    inner = getattr(source, "_array", None)
    if isinstance(inner, LazyArray):  # a DatasetArray
        return inner
    if _is_a(source, "h5py", "Dataset"):
        if not source:
            raise DataError("That HDF5 dataset's file is closed. Pass the file's path, and a key.")
        if not Path(source.file.filename).is_file() or source.file.driver == "core":
            return MemoryArray(source[...])
        source.file.flush()
        return hdf5.Hdf5Array(absolute(source.file.filename), source.name)
    if _is_a(source, "zarr", "Array") and _is_a(source.store, "zarr.storage", "LocalStore"):
        return zarr_store.ZarrArray(absolute(source.store.root / source.path))
    if _is_whole_file(source):
        order: Any = "C" if source.flags.c_contiguous else "F"
        return open_raw(absolute(source.filename), source.shape, source.dtype, source.offset, order)
    is_sliceable = hasattr(source, "shape") and isinstance(getattr(source, "dtype", None), np.dtype)
    if is_sliceable and not isinstance(source, np.ndarray | np.generic):
        return ForeignArray(source)
    return MemoryArray(_to_numpy(source))


class ForeignArray(LazyArray):
    """Anything with a shape, a NumPy dtype and slicing: Dask, xarray, CuPy, a Zarr in the cloud."""

    def __init__(self, source: Any) -> None:
        if any(size != size for size in source.shape):
            raise DataError("That Dask array's size is unknown. Call its compute_chunk_sizes().")
        self._source = source
        self.shape, self.dtype = tuple(map(int, source.shape)), source.dtype.newbyteorder("=")
        self._samples = source
        if _is_a(source, "xarray", "DataArray"):
            label(self, source.dims, source.attrs)
            self.coordinates = {str(n): source[n].values for n in source.dims if n in source.coords}
            self._samples = source.data if source.chunks else source.variable
        self.is_computed = _is_a(self._samples, "dask.array", "Array")
        # Chunks that a cluster holds are fetched from it. Any other graph runs in this thread,
        # which is safe in a forked loader worker and on a Dask worker that our task occupies.
        is_held = self.is_computed and "distributed" in sys.modules
        is_held = is_held and bool(sys.modules["distributed"].futures_of(self._samples))
        self._scheduler = None if is_held else "synchronous"

    def read(self, box: Box) -> NDArray[Any]:
        part = self._samples[box]
        if self.is_computed:
            part = part.compute(scheduler=self._scheduler)
        values = _to_numpy(part).view()
        values.flags.writeable = False
        return values

    def describe(self) -> str:
        return f"from {type(self._source).__module__.partition('.')[0]}"

    def opened_from(self) -> tuple[Any, dict[str, Any]]:
        return self._source, {}


def _member(source: Any, key: str | None) -> Any:
    name = f"The {type(source).__name__}"
    if _is_a(source, "h5py", "Group"):
        return source[hdf5.find_dataset(source, key, name)]
    if _is_a(source, "zarr", "Group"):
        return source[zarr_store.find_array(source, key, name)]
    if isinstance(source, Mapping):  # a dict, what np.load gives for .npz, an xarray Dataset
        members = {str(member): source[member] for member in source}
        return members[choose_key({n: np.shape(each) for n, each in members.items()}, key, name)]
    if key is not None:
        raise OptionError(f"{name} is one array, with no {key!r} inside. Leave key out.")
    return source


def _to_numpy(values: Any) -> NDArray[Any]:
    if _is_a(values, "torch", "Tensor"):
        has_numpy_dtype = values.dtype != sys.modules["torch"].bfloat16
        return (values if has_numpy_dtype else values.float()).numpy(force=True)
    if _is_a(values, "cupy", "ndarray"):
        return values.get()
    if np.ma.is_masked(values):
        return values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise DataError(f"Expected an array, but its rows differ in length: {error}") from error


def _is_whole_file(source: Any) -> bool:
    """Whether `source` maps a file up to its end, and is not a copy-on-write map."""
    if not isinstance(source, np.memmap) or not isinstance(source.base, mmap.mmap):
        return False
    path = Path(source.filename or "")
    is_stored = source.mode != "c" and source.size > 0 and source.ndim > 0 and path.is_file()
    return is_stored and source.offset + source.nbytes == path.stat().st_size


def _is_a(item: Any, module: str, name: str) -> bool:
    """Check a type without importing its library, since no instance can exist before that."""
    return isinstance(item, getattr(sys.modules.get(module), name, ()))
