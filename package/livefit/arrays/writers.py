"""Writing an array block by block, to `.npy`, Zarr, HDF5 or SEG-Y.

No writer uses a memory map, since a full disk would then kill the process instead of raising.
"""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from livefit.arrays.result import Result
from livefit.arrays.segy_writing import write_segy

_MOST_ATTRIBUTE_BYTES = 60_000  # HDF5 takes 64 kB


def write_npy(result: Result, path: Path) -> None:
    shape = result.shape
    with path.open("wb") as file:
        header = {
            "descr": npy_format.dtype_to_descr(result.dtype),
            "fortran_order": False,
            "shape": shape,
        }
        npy_format.write_array_header_1_0(file, header)
        start = file.tell()
        for box, block in result.blocks:
            # Trailing axes that the block spans fully are contiguous with the axis before them.
            outer = max((n for n, size in enumerate(shape) if block.shape[n] < size), default=0)
            corner = [side.start for side in box]
            for index in np.ndindex(block.shape[:outer]):
                place = np.add(corner, (*index, *[0] * (len(shape) - outer)))
                file.seek(
                    start + result.dtype.itemsize * int(np.ravel_multi_index(tuple(place), shape))
                )
                file.write(np.ascontiguousarray(block[index], result.dtype).data)


def write_hdf5(result: Result, path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(result.key, result.shape, result.dtype)
        attributes = result.attributes.items()
        dataset.attrs.update({n: e for n, e in attributes if len(str(e)) < _MOST_ATTRIBUTE_BYTES})
        for axis, name in zip(dataset.dims, result.axes, strict=False):
            axis.label = name
        result.fill(dataset)


def write_zarr(result: Result, path: Path) -> None:
    import zarr
    from zarr.storage import LocalStore

    chunks = list(result.block_shape)
    if math.prod(chunks[-2:]) >= 2**14:  # so that reading one section reads no other
        chunks[:-2] = [1 if len(chunks) > 3 or chunks[0] < 32 else 32] * len(chunks[:-2])
    array = zarr.create_array(
        LocalStore(path),
        shape=result.shape,
        chunks=tuple(chunks),
        dtype=result.dtype,
        dimension_names=result.axes or None,
        attributes=result.attributes,
    )
    result.fill(array)


WRITERS: dict[str, Callable[[Result, Path], None]] = {
    ".npy": write_npy,
    ".zarr": write_zarr,
    ".h5": write_hdf5,
    ".hdf5": write_hdf5,
    ".hdf": write_hdf5,
    ".sgy": write_segy,
    ".segy": write_segy,
}
