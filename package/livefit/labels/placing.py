"""How a survey, or a part of one, lies in a label volume."""

import numpy as np

from livefit.arrays.images.files import in_order_of
from livefit.arrays.lazy import LazyArray
from livefit.arrays.placing import Placed, placed_on, rearranged, span_text
from livefit.errors import DataError


def label_axes(survey: LazyArray) -> list[int]:
    """Return the axes of a survey that its labels have, which are all but the channels."""
    if not 2 <= survey.ndim <= 4 or not survey.size:
        raise DataError(
            f"Labels are for a section, a cube or images, but the array has shape {survey.shape}."
        )
    return [0, 2, 3] if survey.ndim == 4 else list(range(survey.ndim))


def check_same_grid(labels: LazyArray, survey: LazyArray) -> None:
    in_order_of(labels, survey)
    kept = label_axes(survey)
    remedy = "Labels belong to one survey: choose another path for those of this one."
    shape = tuple(survey.shape[n] for n in kept)
    if shape != labels.shape:
        raise DataError(f"The {labels.describe()} have shape {labels.shape}, not {shape}. {remedy}")
    for axis, theirs in enumerate(kept):
        one, other = labels.numbers_along(axis), survey.numbers_along(theirs)
        if one is not None and other is not None and not np.allclose(one, other, rtol=1e-6):
            raise DataError(
                f"The {labels.describe()} cover {labels.axes[axis]} {span_text(one)}, and the "
                f"survey {span_text(other)}. {remedy}"
            )


def placed_in_labels(source: LazyArray, labels: LazyArray) -> Placed:
    """Place it by line numbers, times or names where both have those, and else by its shape."""
    placed = placed_on(source, labels)
    order: list[int | None] = list(range(placed.ndim))
    if placed.ndim == 4 and placed.shape[1] == 1:  # as the classes of colour images have it
        order.remove(1)
    elif placed.ndim == 2 and labels.shape[:-2] == (1,):
        order.insert(0, None)
    if not (isinstance(placed, Placed) and placed.ndim == len(order)):
        placed = rearranged(placed, order, labels.axes)
    if placed.shape != labels.shape:
        raise DataError(
            f"The source has shape {source.shape}, and the labels {labels.shape}. To put it in a "
            "part of them, write labels[index] = values."
        )
    return placed
