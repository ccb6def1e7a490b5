"""Scores on painted labels that training has not seen."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import nn

from livefit.annotation.label_map import covering
from livefit.annotation.overlay import guess
from livefit.annotation.slices import Slices, traces_of
from livefit.arrays.classes import UNLABELLED
from livefit.labels.volume import Labels

FEWEST_SAMPLES, FEWEST_STROKES = 200, 5
_MOST_SECTIONS, _MOST_STROKES = 16, 20


class Score(NamedTuple):
    mean_iou: float
    samples: int


def held_out_score(
    network: nn.Module, slices: Slices, labels: Labels, traces: NDArray[np.bool_]
) -> Score | None:
    """Return None unless these traces have enough painted samples, of two classes or more."""
    matrix, left = np.zeros((256, 256), np.int64), traces.copy()
    for section in covering(traces, slices.section_axes, _MOST_SECTIONS):
        painted = slices.labels(labels, section)
        is_scored = (painted != UNLABELLED) & left[traces_of(section)]
        left[traces_of(section)] = False
        if is_scored.any():
            predicted = guess(network, slices, slices.amplitudes(section)).classes
            np.add.at(matrix, (painted[is_scored], predicted[is_scored]), 1)
    matrix = matrix[:UNLABELLED, :UNLABELLED]
    if matrix.sum() < FEWEST_SAMPLES or np.count_nonzero(matrix.sum(1)) < 2:
        return None
    unions = matrix.sum(0) + matrix.sum(1) - matrix.diagonal()
    return Score(float((matrix.diagonal()[unions > 0] / unions[unions > 0]).mean()), matrix.sum())


class Foresight:
    """How much of each new stroke the overlay had right before it was painted."""

    def __init__(self) -> None:
        self.shares: deque[float] = deque(maxlen=_MOST_STROKES)

    def note(self, painted: NDArray[Any], predicted: NDArray[Any]) -> None:
        if (known := predicted != UNLABELLED).any():
            self.shares.append(float((painted == predicted)[known].mean()))

    @property
    def accuracy(self) -> float | None:
        return float(np.mean(self.shares)) if len(self.shares) >= FEWEST_STROKES else None
