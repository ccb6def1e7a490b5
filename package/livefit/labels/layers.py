"""The painted and the accepted labels as arrays, and how a survey lies in them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.classes import UNLABELLED
from livefit.arrays.images.files import in_order_of
from livefit.arrays.indexing import slabs
from livefit.arrays.lazy import Box, LazyArray, label
from livefit.arrays.placing import Placed, placed_on, rearranged, span_text
from livefit.errors import DataError
from livefit.labels.chunks import Bytes
from livefit.labels.folder import ACCEPTED, PAINTED, LabelFolder

_AT_ONCE = 2**21


class LabelArray(LazyArray):
    """Painted labels, with accepted ones where there are none."""

    path: Any

    def __init__(self, folder: LabelFolder, name: str, owner: Any = None) -> None:
        self._folder, self._name, self._owner = folder, name, owner
        described = folder.description
        self.path, self.shape, self.dtype = folder.path, tuple(described.shape), np.dtype(np.uint8)
        self.survey_checksum = described.survey
        label(self, described.axes, {n: e for n, e in folder.attributes.items() if n != "classes"})

    @property
    def classes(self) -> list[str]:  # type: ignore[override]
        """The names of the classes, in the order of their numbers."""
        return self._folder.description.classes

    def read(self, box: Box) -> NDArray[Any]:
        painted, accepted = (self._folder.layers[name].read(box) for name in (PAINTED, ACCEPTED))
        return np.where(painted == UNLABELLED, accepted, painted)

    def __getitem__(self, index: Any) -> Any:
        """The result is read-only, since `labels[3][0] = 1` would change only a copy."""
        values = super().__getitem__(index)
        if isinstance(values, np.ndarray):
            values.flags.writeable = False
        return values

    def export_note(self) -> str:
        has_accepted = any(self._folder.layers[ACCEPTED].path.glob("c.*"))
        if self._name == PAINTED and has_accepted:
            return "holds the painted labels, and not the accepted ones. labels.merged has both."
        if self._name == ACCEPTED:
            return "holds accepted predictions, and no painted labels."
        return "holds accepted predictions too, besides the painted labels." * has_accepted

    def describe(self) -> str:
        return f"{self._name} labels in {self.path.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._owner, self._name)


class Layer(LabelArray):
    """One kind of labels, which can be written."""

    def read(self, box: Box) -> NDArray[Any]:
        return self._folder.layers[self._name].read(box)

    def __setitem__(self, index: Any, values: Any) -> None:
        grid = np.indices(self.shape, sparse=True)
        positions = [np.atleast_1d(np.broadcast_to(each, self.shape)[index]) for each in grid]
        given, wanted = np.asarray(values), positions[0].shape
        try:
            given = np.broadcast_to(given, wanted)
        except ValueError:
            raise DataError(
                f"The values have shape {given.shape}, but the index selects {wanted}."
            ) from None
        with self._folder.changing() as changes:
            count, chunks = len(self.classes), self._folder.layers[self._name]
            for box in slabs(wanted, _AT_ONCE):
                points = tuple(each[box].ravel() for each in positions)
                changes.put(chunks, points, as_labels(given[box].ravel(), count))


def as_labels(values: NDArray[Any], count: int) -> Bytes:
    """Check class numbers, and make NaN unlabelled."""
    if values.dtype.kind not in "biuf":
        raise DataError(
            f"Labels are class numbers, not {values.dtype}. labels.classes.index(name) gives one."
        )
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), UNLABELLED, values)
    is_class = (values >= 0) & (values < count)
    is_class &= values == np.floor(values) if values.dtype.kind == "f" else True
    wrong = values[~is_class & (values != UNLABELLED)]
    if len(wrong):
        known = "classes are" if count == UNLABELLED else f"there are {count} classes,"
        raise DataError(
            f"A label is {wrong[0]:g}, but {known} numbered from 0, and "
            f"{UNLABELLED} is unlabelled. Add a class, or in an import pass ignore={wrong[0]:g}. "
            "Nothing was written."
        )
    return values.astype(np.uint8)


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
