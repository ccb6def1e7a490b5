"""An array that arrives in blocks, to be written or gathered."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays import lazy
from livefit.arrays.classes import UNLABELLED
from livefit.arrays.lazy import Box, LazyArray


@dataclass(frozen=True)
class Result:
    shape: tuple[int, ...]
    block_shape: tuple[int, ...]
    blocks: Iterable[tuple[Box, NDArray[Any]]]
    """They may come in any order."""
    source: LazyArray
    """The array that provides the result's headers and axes."""
    dtype: np.dtype[Any] = field(default=np.dtype(np.float32))
    classes: list[str] | None = None
    fills_gaps: bool = False
    """Whether it has values where the source has no trace."""
    key: str = "prediction"
    gaps: NDArray[np.bool_] | None = None
    """Missing traces to record, by every axis but the last."""
    given_interval_ms: float | None = None

    @property
    def interval_ms(self) -> float | None:
        return self.given_interval_ms or self.source.interval_ms

    @property
    def has_class_numbers(self) -> bool:
        return self.dtype == np.uint8 and (bool(self.classes) or self.key == "prediction")

    def fill(self, array: Any) -> Any:
        for box, block in self.blocks:
            array[box] = block
        return array

    @property
    def axes(self) -> tuple[str, ...]:
        axes = self.source.axes
        has_one_more = len(self.shape) == len(axes) + 1
        if has_one_more and self.shape[:1] + self.shape[2:] == self.source.shape:
            return (axes[0], "channel", *axes[1:])
        kept = tuple(name for name in axes if name != "channel" or len(self.shape) == len(axes))
        return kept if len(self.shape) == len(kept) else ()

    @property
    def attributes(self) -> dict[str, str | float]:
        source = self.source
        numbers = {
            n: e.tolist()
            for n, e in source.coordinates.items()
            if n in self.axes and e.dtype.kind in "iuf"
        }
        listed: dict[str, object] = {lazy.CLASSES: self.classes, lazy.COORDINATES: numbers}
        if self.gaps is not None:
            listed[lazy.GAPS] = np.flatnonzero(np.diff(self.gaps.ravel(), prepend=False)).tolist()
        if (plane := source.map_plane) is not None:
            listed[lazy.PLANE] = plane.tolist()
        mark = UNLABELLED * self.has_class_numbers
        plain = {lazy.INTERVAL: self.interval_ms, lazy.NO_LABEL: mark}
        return {name: each for name, each in plain.items() if each} | {
            name: json.dumps(each) for name, each in listed.items() if each
        }
