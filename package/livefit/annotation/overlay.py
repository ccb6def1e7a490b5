"""The model's prediction for a slice, where it is least sure, and its score on held-out labels."""

import threading
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter, uniform_filter
from torch import nn

from livefit.annotation.label_map import covering
from livefit.annotation.slices import Slice, Slices, traces_of
from livefit.arrays.classes import UNLABELLED
from livefit.errors import ClusterError
from livefit.labels.chunks import Bytes
from livefit.labels.volume import Labels
from livefit.prediction.predictor import Values
from livefit.prediction.spreading import Spreader, beside
from livefit.prediction.streaming import probabilities_of
from livefit.run.run import Run
from livefit.runs.state import State

DOUBT_LEVELS = 15
_TURN_SECONDS = 0.4
_SECTIONS = 16  # the most that a suggestion or a score looks at
_FEWEST_SAMPLES = 200
_GOLDEN = (5**0.5 - 1) / 2


class SharedGpu:
    """A process on the GPU of a run, for as long as that trains. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run: Run | None = None
        self._spreader: Spreader | None = None

    def follow(self, run: Run | None) -> None:
        training = run if run and run.state in (State.RUNNING, State.PAUSED) else None
        if training != self._run:
            with self._lock:
                self._close()
                self._run = training
                self._spreader = self.another()

    def another(self) -> Spreader | None:
        """Work that would hold up the overlay for long takes a process of its own."""
        return beside(self._run._directory) if self._run else None

    def probabilities(self, network: nn.Module, values: Any) -> Values:
        with self._lock:
            if self._spreader:
                try:
                    return probabilities_of(network, values, self._spreader)
                except (ClusterError, torch.OutOfMemoryError):  # the run needs that GPU more
                    self._close()
        return probabilities_of(network, values, None)

    def _close(self) -> None:
        if self._spreader:
            self._spreader.close()
        self._spreader = None


class Judge(NamedTuple):
    """Calling it gives the probabilities of the classes."""

    network: nn.Module
    gpu: SharedGpu

    def __call__(self, values: Any) -> Values:
        return self.gpu.probabilities(self.network, values)


@dataclass(eq=False)
class Guess:
    classes: Bytes
    doubt: NDArray[Any]
    """0 where the model is sure, and 1 where its best class has even odds or less."""


def guess(judge: Judge, slices: Slices, amplitudes: NDArray[Any]) -> Guess:
    section = slices.turned(amplitudes)[None]
    odds = judge(section)[0]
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
        self._judge: object = None
        self._amplitudes: NDArray[Any] | None = None
        count = 1 if where.axis in slices.section_axes else slices.shape[0]
        self._order = sorted(range(count), key=lambda n: -(n & -n or count))
        self._turns = self._due = 0
        self._parts = [np.zeros(slices.size(where.axis), e) for e in (np.uint8, np.float32)]

    @property
    def share(self) -> float:
        """How many of its inlines have been predicted, and are not copies of a neighbour."""
        return min(1, self._turns / len(self._order))

    def is_behind(self, judge: Judge) -> bool:
        return judge != self._judge or self._turns < self._due

    def advance(self, judge: Judge) -> None:
        slices, (axis, position), count = self._slices, self.where, len(self._order)
        if judge != self._judge:
            self._judge, self._due = judge, self._turns + count
        if axis in slices.section_axes:
            if self._amplitudes is None:
                self._amplitudes = slices.amplitudes(self.where)
            self.shown, self._turns = guess(judge, slices, self._amplitudes), self._due
            return
        end = time.monotonic() + _TURN_SECONDS
        while self._turns < self._due and time.monotonic() < end:
            inline = self._order[self._turns % count]
            found = guess(judge, slices, slices.amplitudes(Slice(0, inline)))
            for part, values in zip(self._parts, (found.classes, found.doubt), strict=True):
                part[:, inline] = values[position] if axis == 2 else values[:, position]
            self._turns += 1
        done = np.sort(self._order[: self._turns])
        nearest = done[np.searchsorted((done[:-1] + done[1:]) / 2, np.arange(count))]
        self.shown = Guess(*(part[:, nearest] for part in self._parts))


class Place(NamedTuple):
    section: Slice
    rows: slice
    columns: slice


def suggest(
    judge: Judge, slices: Slices, labels: Labels, held_out: Any, count: int, turn: int
) -> list[Place]:
    """Look at some inlines, which are others at each `turn`. Labelled places are left out."""
    positions = np.flatnonzero(~held_out.all(1))
    spread = (np.arange(_SECTIONS) + (0.5 + turn * _GOLDEN) % 1) * len(positions) / _SECTIONS
    positions = positions[np.unique(spread.astype(int))] if len(positions) else positions
    shape = slices.size(0)
    size = [min(side, max(8, side // parts)) for side, parts in zip(shape, (6, 12), strict=True)]
    found = []
    for section in (Slice(0, int(position)) for position in positions):
        doubt = guess(judge, slices, slices.amplitudes(section)).doubt
        is_taken = (slices.labels(labels, section) != UNLABELLED) | held_out[section.position]
        merit = uniform_filter(doubt, size, mode="constant") * ~maximum_filter(is_taken, size)
        for _ in range(count):
            if (best := float(merit.max())) > 0:
                centre = np.unravel_index(merit.argmax(), shape)
                sides = list(zip(map(int, centre), size, shape, strict=True))
                starts = [(min(max(0, at - n // 2), end - n), n) for at, n, end in sides]
                found.append((best, Place(section, *(slice(at, at + n) for at, n in starts))))
                merit[tuple(slice(max(0, at - n), at + n) for at, n, _ in sides)] = 0
    return [place for _, place in sorted(found, key=lambda each: -each[0])[:count]]


class Score(NamedTuple):
    mean_iou: float
    samples: int


def held_out_score(
    judge: Judge, slices: Slices, labels: Labels, traces: NDArray[np.bool_]
) -> Score | None:
    """Return None unless these traces have enough painted samples, of two classes or more."""
    matrix, left = np.zeros((256, 256), np.int64), traces.copy()
    for section in covering(traces, slices.section_axes, _SECTIONS):
        painted = slices.labels(labels, section)
        is_scored = (painted != UNLABELLED) & left[traces_of(section)]
        left[traces_of(section)] = False
        if is_scored.any():
            predicted = guess(judge, slices, slices.amplitudes(section)).classes
            np.add.at(matrix, (painted[is_scored], predicted[is_scored]), 1)
    matrix = matrix[:UNLABELLED, :UNLABELLED]
    if matrix.sum() < _FEWEST_SAMPLES or np.count_nonzero(matrix.sum(1)) < 2:
        return None
    unions = matrix.sum(0) + matrix.sum(1) - matrix.diagonal()
    return Score(float((matrix.diagonal()[unions > 0] / unions[unions > 0]).mean()), matrix.sum())
