"""Noticing that an array is unlike those that a model was trained on."""

from typing import Any

import numpy as np

from livefit.arrays.channels import Channels
from livefit.arrays.lazy import LazyArray
from livefit.arrays.slabs import slabs

_SLAB_VALUES, _SAMPLED_VALUES = 2**16, 2**20
_FACTOR, _SPREADS = 8, 4


def about_times(time: Any, array: LazyArray) -> str:
    if not time.is_fitted or time.axis is None or array.ndim < -time.axis:
        return ""
    trained, samples = time.times.tolist(), round(1 / float(time.steps.max()))
    if trained[1] and (given := array.time_base):
        if np.allclose(given, trained, atol=1e-3):
            return ""
        found = "begin at {:g} ms with a sample every {:g} ms"
        facts = f"traces that {found.format(*trained)}, and these {found.format(*given)}"
    elif array.shape[time.axis] != samples:
        facts = f"traces of {samples} samples, and these have {array.shape[time.axis]}"
    else:
        return ""
    return (
        f"The model was trained with position=True on {facts}. It counts samples from the first, "
        "so crop or resample the array unless both begin at one time with one interval."
    )


def about_amplitudes(scaling: Any, array: LazyArray) -> str:
    is_one = not isinstance(array, Channels)
    if scaling.each_sample or not scaling.is_settled or array.is_computed or not is_one:
        return ""
    boxes = slabs(array.shape, _SLAB_VALUES, _SAMPLED_VALUES)
    parts = (np.where(array.gaps_in(box), np.nan, array.read_once(box)).ravel() for box in boxes)
    values = (values := np.concatenate([*parts]))[np.isfinite(values)].astype(np.float64)
    if not values.size or not (spread := values.std()):
        return ""
    # All channels together, as they were read here.
    scales, offsets = (
        each.double().flatten().cpu().numpy() for each in (scaling.scale, scaling.offset)
    )
    usual, middle = np.sqrt((scales**2).mean() + offsets.var()), offsets.mean()
    if 1 / _FACTOR < spread / usual < _FACTOR and abs(values.mean() - middle) < _SPREADS * usual:
        return ""
    return (
        f"The model was trained on amplitudes of {middle:.3g} ± {usual:.3g}, and these are "
        f"{values.mean():.3g} ± {spread:.3g}, so its classes may be wrong. Scale the array, or "
        'train a UNet with scaling="sample".'
    )
