"""From a model's output to what was asked of it: classes, probabilities or confidence."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livefit.arrays.classes import MOST_CLASSES, UNLABELLED
from livefit.errors import DataError

OUTPUTS = ("raw", "classes", "probabilities", "confidence")


@dataclass(frozen=True)
class Decoding:
    """Tiles and mirror images are averaged after `to_average`, and before `decided`."""

    output: str = "raw"
    mirrored: tuple[int, ...] = ()
    """The axes of a batch to mirror, counted from the end."""
    fills_gaps: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.output == "classes" else np.float32)

    @property
    def flips(self) -> list[tuple[int, ...]]:
        axes = self.mirrored
        return [each for count in range(len(axes) + 1) for each in combinations(axes, count)]

    def to_average(self, outputs: Tensor) -> Tensor:
        if self.output == "raw":
            return outputs
        if outputs.shape[1] == 1:  # the odds of the second of two classes
            outputs = torch.cat([torch.zeros_like(outputs), outputs], 1)
        return outputs.float().softmax(1)

    def decided(self, values: Tensor, unknown: NDArray[np.bool_]) -> NDArray[Any]:
        if self.output == "classes":
            if values.shape[1] > MOST_CLASSES:
                raise DataError(f'{values.shape[1]} classes are too many for bytes. Ask for "raw".')
            best, numbers = values.max(1, keepdim=True)
            unknown = unknown | best.isnan().numpy()
            return np.where(unknown, np.uint8(UNLABELLED), numbers.numpy().astype(np.uint8))
        values = values.amax(1, keepdim=True) if self.output == "confidence" else values
        return np.where(unknown, np.float32(np.nan), values.numpy())

    def in_gaps(self, values: NDArray[Any], gaps: NDArray[np.bool_]) -> NDArray[Any]:
        blank = {"classes": UNLABELLED, "raw": 0}.get(self.output, np.nan)
        return values if self.fills_gaps else np.where(gaps, self.dtype.type(blank), values)
