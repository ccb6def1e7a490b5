"""The model's prediction for a slice."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from livefit.annotation.slices import Slice, Slices
from livefit.arrays.classes import UNLABELLED
from livefit.labels.chunks import Bytes
from livefit.prediction.streaming import probabilities_of

DOUBT_LEVELS = 15
_TURN_SECONDS = 0.4


@dataclass(eq=False)
class Guess:
    classes: Bytes
    doubt: NDArray[Any]
    """0 where the model is sure, and 1 where its best class has even odds or less."""


def guess(network: nn.Module, slices: Slices, amplitudes: NDArray[Any]) -> Guess:
    section = slices.turned(amplitudes)[None]
    odds = probabilities_of(network, section)[0]
    best, classes = (slices.turned(each.numpy()) for each in torch.from_numpy(odds).max(0))
    return Guess(
        np.where(np.isnan(best), UNLABELLED, classes).astype(np.uint8),
        np.nan_to_num(2 - 2 * best).clip(0, 1),
    )


class Overlay:
    """A slice that the network cannot take is put together from inlines, from coarse to fine."""

    def __init__(self, slices: Slices, where: Slice) -> None:
        self._slices, self.where = slices, where
        self.shown: Guess | None = None
        self._network: object = None
        self._amplitudes: NDArray[Any] | None = None
        count = 1 if where.axis in slices.section_axes else slices.shape[0]
        self._order = sorted(range(count), key=lambda n: -(n & -n or count))
        self._turns = self._due = 0
        self._parts = [np.zeros(slices.size(where.axis), e) for e in (np.uint8, np.float32)]

    @property
    def share(self) -> float:
        """How many of its inlines have been predicted, and are not copies of a neighbour."""
        return min(1, self._turns / len(self._order))

    def is_behind(self, network: nn.Module) -> bool:
        return network is not self._network or self._turns < self._due

    def advance(self, network: nn.Module) -> None:
        slices, (axis, position), count = self._slices, self.where, len(self._order)
        if network is not self._network:
            self._network, self._due = network, self._turns + count
        if axis in slices.section_axes:
            if self._amplitudes is None:
                self._amplitudes = slices.amplitudes(self.where)
            self.shown, self._turns = guess(network, slices, self._amplitudes), self._due
            return
        end = time.monotonic() + _TURN_SECONDS
        while self._turns < self._due and time.monotonic() < end:
            inline = self._order[self._turns % count]
            found = guess(network, slices, slices.amplitudes(Slice(0, inline)))
            for part, values in zip(self._parts, (found.classes, found.doubt), strict=True):
                part[:, inline] = values[position] if axis == 2 else values[:, position]
            self._turns += 1
        done = np.sort(self._order[: self._turns])
        nearest = done[np.searchsorted((done[:-1] + done[1:]) / 2, np.arange(count))]
        self.shown = Guess(*(part[:, nearest] for part in self._parts))
