"""Keeping a run's inbox up to date with the labelled sections. Its ranks read nothing else."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.annotation.label_map import LabelMap, covering
from livefit.annotation.slices import Slice, Slices, traces_of
from livefit.arrays.classes import UNLABELLED
from livefit.files import appearing_whole
from livefit.labels.volume import Labels
from livefit.records import Record

PURPOSE = "purpose.json"
_SEEN = "seen.npz"
_AT_FIRST, _AT_A_CHANGE, _FEWEST_SECTIONS = 2**25, 2**22, 4


class Purpose(Record):
    """What a run was started for, so that the same call finds it again."""

    labels: str
    survey: int
    recipe: int
    classes: int


class Feed:
    def __init__(
        self, inbox: Path, slices: Slices, labels: Labels, label_map: LabelMap, classes: int
    ) -> None:
        self._inbox, self._slices, self._labels, self._map = inbox, slices, labels, label_map
        self._classes = classes
        self.seen: NDArray[np.bool_] = slices.no_traces()
        """The traces whose labels the run, or the run that it goes on from, has been given."""
        if (inbox / _SEEN).exists():
            with np.load(inbox / _SEEN) as stored:
                self.seen = stored["traces"]
        names = (file.stem.split("-")[1:] for file in inbox.glob("section-*.npy"))
        self._sections = [Slice(*map(int, name)) for name in names]
        self._sent: NDArray[Any] | None = None
        self._revision: bytes | None = None
        self.share = 1.0
        """How many of the labelled traces lie in those sections."""

    def update(self) -> None:
        label_map, slices = self._map, self._slices
        if label_map.revision == self._revision:
            return
        wanted = label_map.labelled & ~label_map.held_out
        now = label_map.checksums * wanted
        changed = np.ones_like(wanted) if self._sent is None else now != self._sent
        budget = _AT_A_CHANGE if self._sections else _AT_FIRST
        most = max(_FEWEST_SECTIONS, budget // (slices.channels * math.prod(slices.size(0))))
        for section in covering(wanted & changed & ~self._covered(), slices.section_axes, most):
            with appearing_whole(self._file(section, "npy")) as draft, draft.open("wb") as file:
                np.save(file, slices.amplitudes(section))
            self._sections.append(section)
        given = wanted & self._covered()
        if self._sent is None or (given & ~self.seen).any():
            _save(self._inbox / _SEEN, traces=self.seen | given)
            self.seen = self.seen | given
        for section in self._sections:
            if changed[traces_of(section)].any():
                self._send_labels(section)
        self._sent, self._revision = now, label_map.revision
        self.share = float(given.sum() / wanted.sum()) if wanted.any() else 1

    def _send_labels(self, section: Slice) -> None:
        labels = self._slices.labels(self._labels.merged, section)
        is_used = (labels < self._classes) & ~self._map.held_out[traces_of(section)]
        labels = before = np.where(is_used, labels, np.uint8(UNLABELLED))
        file = self._file(section, "npz")
        if file.exists():
            with np.load(file) as stored:
                before = stored["labels"]
            if np.array_equal(before, labels):
                return
        elif self._sent is not None:
            before = np.full_like(labels, UNLABELLED)
        _save(file, labels=labels, fresh=is_used & (labels != before))

    def _covered(self) -> NDArray[np.bool_]:
        covered = self._slices.no_traces()
        for section in self._sections:
            covered[traces_of(section)] = True
        return covered

    def _file(self, section: Slice, suffix: str) -> Path:
        return self._inbox / f"section-{section.axis}-{section.position}.{suffix}"


def _save(file: Path, **arrays: Any) -> None:
    with appearing_whole(file) as draft, draft.open("wb") as opened:
        np.savez_compressed(opened, **arrays)
