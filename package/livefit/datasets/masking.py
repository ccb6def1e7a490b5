"""Marking the samples that hold no data: missing traces, NaN and infinity."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.indexing import slabs
from livefit.arrays.lazy import Box, LazyArray, MemoryArray, StoredArray
from livefit.arrays.sections import Sections
from livefit.errors import DataError
from livefit.seismic.envelopes import Attribute

_COUNTED_AT_MOST = 2**25
_SLAB_VALUES = 2**18
_FEW_VALUES = 2**13

Values = NDArray[np.float32]


class Masking:
    def __init__(
        self, inputs: Sections, targets: Sections, fill: float, ignore: float | None = None
    ) -> None:
        self._sections = {"inputs": inputs, "targets": targets}
        self._with_gaps = [each for each in (inputs, targets) if each.array.gaps is not None]
        self._fill, self._ignore = fill, ignore
        """NaN as `ignore` says that NaN targets are meant."""
        self.has_warned = False

    def apply(self, inputs: Values, targets: Values, number: int, box: Box, gap: float = 0) -> None:
        """Mask a pair of shape (C, *space) in place. Missing inputs become `gap`."""
        if not _surely_finite(inputs, targets):
            bad_inputs, bad_targets = ~np.isfinite(inputs), ~np.isfinite(targets)
            inputs[bad_inputs] = gap
            targets[bad_targets | bad_inputs.any(axis=0)] = self._fill
            if count := bad_inputs.sum() + bad_targets.sum() * (self._ignore is None):
                self._warn(f"At least {count:,} samples")
        if self._ignore is not None:
            targets[targets == self._ignore] = self._fill
        for sections in self._with_gaps:
            gaps = sections.gaps(slice(number, number + 1), box)[0].any(axis=0)
            np.copyto(targets, self._fill, where=gaps)
            if sections is self._sections["inputs"]:
                np.copyto(inputs, gap, where=gaps)

    def apply_to_batch(
        self, inputs: Values, targets: Values, places: Sequence[tuple[int, Box]]
    ) -> None:
        if self._with_gaps or self._ignore is not None or not _surely_finite(inputs, targets):
            for row, place in enumerate(places):
                self.apply(inputs[row], targets[row], *place)

    def count(self) -> None:
        """Count the values that are not finite and warn now, where the user sees it.

        A large array is only sampled.
        """
        findings: list[str] = []
        seen: list[object] = []
        for name, sections in self._sections.items():
            array = sections.array
            while isinstance(array, Attribute):  # an envelope is NaN exactly where its source is
                array = array.source
            origin = _origin(array)
            if name == "targets" and self._ignore is not None:
                continue
            if array.dtype.kind != "f" or array.is_computed or origin in seen:
                continue
            seen.append(origin)
            bad, looked_at = _count_not_finite(array)
            if bad == array.size:
                raise DataError(f"All the {name} are NaN or infinite. Check how they were made.")
            if bad:
                about = "about " * (looked_at < array.size)
                estimate = round(bad * array.size / looked_at)
                findings.append(f"{about}{estimate:,} of the {array.size:,} samples of the {name}")
        if findings:
            subject = " and ".join(findings)
            self._warn(subject[0].upper() + subject[1:])

    def _warn(self, subject: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            effect = (
                "They are masked: inputs become 0 and targets NaN, which UNet and Supervised keep "
                "out of the loss, the metrics and the scaling."
                if math.isnan(self._fill)
                else f"There, inputs become 0 and targets {self._fill:g}."
            )
            warnings.warn(f"{subject} are NaN or infinite. {effect}", stacklevel=4)


def _origin(array: LazyArray) -> object:
    """Return a key that is equal for two openings of the same array."""
    if isinstance(array, StoredArray):
        return array.path, array.options
    return id(array.values if isinstance(array, MemoryArray) else array)


def _surely_finite(first: Values, second: Values) -> bool:
    """Check quickly that both arrays are finite.

    A dot product is fastest for many samples, but like `all` it has too much overhead for few.
    """
    if first.size <= _FEW_VALUES:
        return 0 not in np.isfinite(first).tobytes() and 0 not in np.isfinite(second).tobytes()
    if first.size == second.size:
        return math.isfinite(np.vdot(first, second))
    return _surely_finite(first, first) and _surely_finite(second, second)


def _count_not_finite(array: LazyArray) -> tuple[int, int]:
    bad = looked_at = 0
    for box in slabs(array.shape, _SLAB_VALUES, spread_over=_COUNTED_AT_MOST):
        values = array.read_once(box)
        bad += values.size - int(np.count_nonzero(np.isfinite(values)))
        looked_at += values.size
    return bad, looked_at
