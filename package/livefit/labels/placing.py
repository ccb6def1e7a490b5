"""How a survey, or a part of one, lies in a label volume."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.images import check_same_images
from livefit.arrays.lazy import Box, LazyArray
from livefit.errors import DataError


def label_axes(survey: LazyArray) -> list[int]:
    """Return the axes of a survey that its labels have, which are all but the channels."""
    if not 2 <= survey.ndim <= 4 or not survey.size:
        raise DataError(
            f"Labels are for a section, a cube or images, but the array has shape {survey.shape}."
        )
    return [0, 2, 3] if survey.ndim == 4 else list(range(survey.ndim))


def numbers_along(array: LazyArray, axis: int) -> NDArray[Any] | None:
    numbers = array.coordinates.get(array.axes[axis]) if array.axes else None
    return numbers if numbers is not None and numbers.dtype.kind in "iuf" else None


def check_same_grid(labels: LazyArray, survey: LazyArray) -> None:
    check_same_images(survey, labels)
    kept = label_axes(survey)
    remedy = "Labels belong to one survey: choose another path for those of this one."
    if (shape := tuple(survey.shape[n] for n in kept)) != labels.shape:
        raise DataError(f"The {labels.describe()} have shape {labels.shape}, not {shape}. {remedy}")
    for axis, theirs in enumerate(kept):
        one, other = numbers_along(labels, axis), numbers_along(survey, theirs)
        if one is not None and other is not None and not np.allclose(one, other, rtol=1e-6):
            raise DataError(
                f"The {labels.describe()} cover {labels.axes[axis]} {_span(one)}, and the survey "
                f"{_span(other)}. {remedy}"
            )


def places_of(source: LazyArray, labels: LazyArray) -> list[tuple[Box, int]]:
    """Return boxes in the labels, each with the source's first position along axis 0."""
    names = source.of_images or getattr(source, "names", ())
    if not (names and labels.of_images and source.ndim == labels.ndim == 3):
        return [(_place_of(source, labels), 0)]
    ours = {name: number for number, name in enumerate(labels.of_images)}
    if strangers := [name for name in names if name not in ours]:
        warnings.warn(
            f"{len(strangers):,} of the source's images, such as {strangers[0]}, have no image of "
            "their name here, and are left out.",
            stacklevel=3,
        )
    space = [slice(0, min(sizes)) for sizes in zip(source.shape[1:], labels.shape[1:], strict=True)]
    return [((slice(ours[e], ours[e] + 1), *space), n) for n, e in enumerate(names) if e in ours]


def _place_of(source: LazyArray, labels: LazyArray) -> Box:
    """Place it by its line numbers and times where both have those, and else by its shape."""
    if source.ndim != labels.ndim:
        raise _misfit(source, labels)
    box = []
    for axis, size in enumerate(source.shape):
        theirs, ours, start = numbers_along(source, axis), numbers_along(labels, axis), 0
        if theirs is not None and ours is not None:
            start = int(np.abs(ours - theirs[0]).argmin())
            part = ours[start : start + size]
            if len(part) < size or not np.allclose(part, theirs, rtol=1e-6):
                raise DataError(
                    f"The source covers {source.axes[axis]} {_span(theirs)}, and the labels "
                    f"{labels.axes[axis]} {_span(ours)}. Crop or resample it. To place it by "
                    "position alone, pass np.asarray of it."
                )
        elif size != labels.shape[axis]:
            raise _misfit(source, labels)
        box.append(slice(start, start + size))
    return tuple(box)


def _misfit(source: LazyArray, labels: LazyArray) -> DataError:
    return DataError(
        f"The source has shape {source.shape}, and the labels {labels.shape}. To put it in a part "
        "of them, write labels[index] = values."
    )


def _span(numbers: NDArray[Any]) -> str:
    return f"{numbers[0]:g} to {numbers[-1]:g} in {len(numbers)} steps"
