"""`save`: any array to any format that livefit writes."""

import warnings
from typing import Any

import numpy as np

from livefit.arrays.destination import Destination
from livefit.arrays.images import check_same_images
from livefit.arrays.lazy import LazyArray
from livefit.arrays.mask_folder import mask_folder, write_masks
from livefit.arrays.opening import open_array
from livefit.arrays.result import Result
from livefit.arrays.slabs import slabs
from livefit.errors import DataError
from livefit.files import PathLike

_SLAB_VALUES = 2**20


def save(array: Any, path: PathLike, like: Any = None, *, overwrite: bool = False) -> LazyArray:
    """Write an array of any size to a file, a part at a time.

    Args:
        array: The values, as an array or a path.
        path: The file to write: `.npy`, `.zarr`, `.h5` or `.sgy`. SEG-Y holds float32, and the
            others keep the array's dtype. Bytes that are `like` images may go to a folder of PNG.
        like: An array or a path of the same shape, whose SEG-Y headers, axes and line numbers the
            file gets. By default they are those of `array`, or of what it is computed from.
        overwrite: Whether to replace an existing file. An input is never replaced.

    Returns:
        A lazy array of the file.

    Example:
        >>> lf.save(lf.envelope(original), "envelope.sgy", like=original).shape
        (10, 16, 32)
    """
    values = open_array(array)
    model = values if like is None else open_array(like)
    check_same_images(model, values)
    fits = values.dtype == np.uint8 and values.ndim < 4 and values.shape[-2:] == model.shape[-2:]
    if fits and len(values) == len(model) and (folder := mask_folder(path, model, overwrite)):
        return write_masks(values, model, folder)
    if model.shape != values.shape or not values.size:
        raise DataError(
            f"The array has shape {values.shape}, and like has {model.shape}. They must be equal, "
            "and not empty. Crop or transpose the array, or leave like out."
        )
    destination = Destination(path, model, overwrite, filter(None, [values.path]))
    first = next(slabs(values.shape, _SLAB_VALUES))
    blocks = ((box, values.read_once(box)) for box in slabs(values.shape, _SLAB_VALUES))
    block_shape = tuple(side.stop for side in first)
    dtype = np.dtype(values.dtype).newbyteorder("=")
    gaps = None if values.gaps is None else np.broadcast_to(values.gaps.all(-1), values.shape[:-1])
    written = destination.write(
        Result(
            values.shape, block_shape, blocks, model, dtype, values.classes, key="data", gaps=gaps
        )
    )
    if gaps is not None and gaps.any() and written.gaps is None:
        warnings.warn(
            f"In {destination.path.name}, the {gaps.sum():,} missing traces read as data. "
            "A .zarr file keeps them marked.",
            stacklevel=2,
        )
    return written
