"""The training data of a run that is painted for: patches around the labels in its inbox."""

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from livefit.arrays.classes import UNLABELLED

_EPOCH, _POLL_SECONDS = 2000, 0.1
_PLACES = 512
_FRESH_DRAWS, _FRESH_SHARE = 160, 0.5
# How far a patch is distorted: its height and width by factors, its traces by samples.
_SHIFT, _DIP, _FOLD, _TALLER, _WIDER = 0.04, 0.3, 4, 1.15, 1.5

Stamp = tuple[int, int, int]


class _Group(NamedTuple):
    """Some places of one class in one section, and how many it has in all."""

    file: Path
    stamp: Stamp
    places: NDArray[np.intp]
    size: int


class PaintedPatches(Dataset[tuple[Tensor, Tensor]]):
    """Its samples are random, and change as labels arrive. New ones are drawn more often."""

    def __init__(self, size: tuple[int, int], channels: int, time_is_last: bool) -> None:
        self.size, self.channels, self.time_is_last = size, channels, time_is_last
        """The size is along time, and then across it."""
        self.fill: Callable[[Path], None] | None = None
        self.inbox = Path()
        self.updates = 0
        self._groups: dict[Path, tuple[Stamp, list[_Group]]] = {}
        self._all: list[_Group] = []
        self._odds: NDArray[Any] = np.zeros(0)
        self._fresh: list[_Group] = []
        self._fresh_draws, self._polled = 0, 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return PaintedPatches, (self.size, self.channels, self.time_is_last)

    def livefit_inbox(self, folder: Path) -> None:
        self.inbox = folder
        if self.fill:
            self.fill(folder)

    def livefit_axes(self) -> dict[str, Any]:
        order = slice(None, None, -1 if self.time_is_last else 1)
        return {"names": ["batch", "channel", *["time", "space"][order]], "patch": self.size[order]}

    def __len__(self) -> int:
        return _EPOCH

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        self.refresh()
        if self._all:
            inputs, target = self._patch(self._choose())
        else:
            inputs, target = np.zeros((self.channels, *self.size)), np.full((1, *self.size), np.nan)
        pair = (each.swapaxes(1, 2) if self.time_is_last else each for each in (inputs, target))
        first, second = (torch.from_numpy(np.ascontiguousarray(e, np.float32)) for e in pair)
        return first, second

    def refresh(self) -> None:
        if (now := time.monotonic()) < self._polled:
            return
        before = self.updates
        for file in sorted(self.inbox.glob("section-*.npz")):
            stat = file.stat()
            stamp = stat.st_ino, stat.st_mtime_ns, stat.st_size
            is_new = file not in self._groups or self._groups[file][0] != stamp
            if is_new and file.with_suffix(".npy").exists():  # a replica gets small files first
                self._take(file, stamp)
        if self.updates > before:
            self._all = [group for _, groups in self._groups.values() for group in groups]
            # By the root, a small stroke still counts beside a large polygon.
            self._odds = np.sqrt([group.size for group in self._all]).cumsum()
            self._polled = time.monotonic() + _POLL_SECONDS
        else:
            self._polled = now + max(_POLL_SECONDS, 50 * (time.monotonic() - now))

    def _take(self, file: Path, stamp: Stamp) -> None:
        def groups(where: NDArray[np.bool_]) -> list[_Group]:
            found = (np.flatnonzero(where & (labels == n)) for n in np.unique(labels[where]))
            return [_Group(file, stamp, e[:: -(-len(e) // _PLACES)].copy(), len(e)) for e in found]

        labels, fresh = _read(file, stamp)
        self._groups[file] = stamp, groups(labels != UNLABELLED)
        self.updates += 1
        if self._polled and (new := groups(fresh)):
            self._fresh = [*self._fresh[-2:] * bool(self._fresh_draws), *new]
            self._fresh_draws = _FRESH_DRAWS

    def _choose(self) -> _Group:
        if self._fresh_draws and np.random.random() < _FRESH_SHARE:
            self._fresh_draws -= 1
            return self._fresh[np.random.randint(len(self._fresh))]
        return self._all[self._odds.searchsorted(np.random.random() * self._odds[-1])]

    def _patch(self, group: _Group) -> tuple[NDArray[Any], NDArray[Any]]:
        labels = _read(group.file, self._groups[group.file][0])[0]
        amplitudes = np.load(group.file.with_suffix(".npy"), mmap_mode="r")
        row, column = divmod(int(np.random.choice(group.places)), labels.shape[1])
        rows, columns = self._distorted_grid(row, column, labels.shape)
        inside = rows.clip(0, len(labels) - 1), columns.clip(0, labels.shape[1] - 1)
        inputs, target = np.asarray(amplitudes[:, inside[0], inside[1]]), labels[inside]
        is_known = (target != UNLABELLED) & (rows == inside[0]) & (columns == inside[1])
        is_known &= np.isfinite(inputs).all(0)
        inputs = np.nan_to_num(inputs, posinf=0, neginf=0)
        return inputs, np.where(is_known, target, np.float32(np.nan))[None]

    def _distorted_grid(self, row: int, column: int, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """Bend the layers around a sample, so that few labels teach to follow the reflectors."""
        (height, width), draw = self.size, lambda: np.random.uniform(-1, 1)
        top, left = (
            min(max(0, at - np.random.randint(size)), max(0, end - size))
            for at, size, end in zip((row, column), self.size, shape, strict=True)
        )
        # Even in a narrow section, a trace must meet each phase of the network's strides.
        across = np.arange(width) - np.clip(column - left + np.random.randint(-2, 2), 0, width - 1)
        across = across[::-1] if draw() < 0 else across
        wave = np.sin(across / np.random.uniform(4, 16) + np.pi * draw())
        bend = _SHIFT * height * draw() + _DIP * draw() * across + _FOLD * draw() * wave
        down = (np.arange(height) - (row - top)) * _TALLER ** draw()
        rows, columns = row + down[:, None] + bend, column + across * _WIDER ** draw()
        return np.rint(rows).astype(int), np.rint(columns).astype(int)[None]


@lru_cache(64)
def _read(file: Path, stamp: Stamp) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    with np.load(file) as stored:
        return stored["labels"], stored["fresh"]
