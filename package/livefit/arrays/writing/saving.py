"""`save`: any array to any format that livefit writes."""

import math
import warnings
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from livefit.arrays.images.files import in_order_of
from livefit.arrays.indexing import slabs
from livefit.arrays.lazy import LazyArray
from livefit.arrays.opening import open_array
from livefit.arrays.placing import span_text
from livefit.arrays.summary import checksum_of
from livefit.arrays.writing.destination import destination_for
from livefit.arrays.writing.result import Result
from livefit.errors import DataError, LivefitError, OptionError
from livefit.files import PathLike, absolute

_SLAB_VALUES = 2**20


def save(
    array: Any,
    path: PathLike,
    like: Any = None,
    *,
    overwrite: bool = False,
    interval_ms: float | None = None,
) -> LazyArray:
    """Write an array of any size to a file, a part at a time.

    Args:
        array: The values, as an array or a path.
        path: The file to write: `.npy`, `.zarr`, `.h5` or `.sgy`. SEG-Y holds float32, and the
            others keep the array's dtype. What is `like` images may go to a folder of images.
        like: An array or a path of the same shape, whose SEG-Y headers, axes and line numbers the
            file gets. By default they are those of `array`, or of what it is computed from.
        overwrite: Whether to replace an existing file. An input is never replaced.
        interval_ms: The time between samples, for an array that does not know it.

    Returns:
        A lazy array of the file.

    Example:
        >>> lf.save(lf.envelope(original), "envelope.sgy", like=original).shape
        (10, 16, 32)
    """
    values = open_array(array)
    model = values if like is None else in_order_of(values, open_array(like))
    if interval_ms is not None:
        is_valid = isinstance(interval_ms, Real) and 0 < interval_ms < math.inf
        if not is_valid or model.interval_ms not in (None, interval_ms):
            known = f", and its own is {model.interval_ms:g}" if model.interval_ms else ""
            raise OptionError(f"interval_ms is {interval_ms!r}. It must be above 0{known}.")
    sizes = [(e.shape[0] if e.ndim > 2 else 1, *e.shape[-2:]) for e in (model, values)]
    fits = sizes[0] == sizes[1] if "row" in model.axes else model.shape == values.shape
    if not (fits and values.size):
        raise DataError(
            f"The array has shape {values.shape}, and like has {model.shape}. They must be equal, "
            "and not empty. Crop or transpose the array, or leave like out."
        )
    _warn_if_moved(values, model)
    file = absolute(path)
    inputs = [values.path, file if _is_survey_of(values, file) else None]
    destination = destination_for(path, model, overwrite, filter(None, inputs), is_saved=True)
    first = next(slabs(values.shape, _SLAB_VALUES))
    blocks = ((box, values.read_once(box)) for box in slabs(values.shape, _SLAB_VALUES))
    block_shape = tuple(side.stop for side in first)
    dtype = np.dtype(values.dtype).newbyteorder("=")
    gaps = None if values.gaps is None else np.broadcast_to(values.gaps.all(-1), values.shape[:-1])
    result = Result(values.shape, block_shape, blocks, model, dtype, values.classes, key="data")
    written = destination.write(replace(result, gaps=gaps, given_interval_ms=interval_ms))
    if note := values.export_note():
        print(f"{destination.path.name} {note}")
    if gaps is not None and gaps.any() and written.gaps is None:
        warnings.warn(
            f"In {destination.path.name}, the {gaps.sum():,} missing traces read as data. "
            "A .zarr file keeps them marked.",
            stacklevel=2,
        )
    return written


def _is_survey_of(labels: LazyArray, file: Path) -> bool:
    if labels.survey_checksum is None:
        return False
    try:
        return checksum_of(open_array(file)) == labels.survey_checksum
    except LivefitError:  # there is no such array
        return False


def _warn_if_moved(values: LazyArray, model: LazyArray) -> None:
    for name, own in () if values.has_counted_lines else values.coordinates.items():
        given = model.coordinates.get(name, own)
        if own.dtype.kind in "iuf" and own.shape == given.shape and not np.allclose(own, given):
            warnings.warn(
                f"The array has {name} {span_text(own)}, and gets {span_text(given)} from like.",
                stacklevel=3,
            )
