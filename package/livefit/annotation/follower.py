"""The thread that keeps the run, the overlay and the score in step with the labels."""

import threading
import time
from collections.abc import Callable

import numpy as np

from livefit.annotation.learner import Learner
from livefit.annotation.overlay import Judge, Overlay, Score, held_out_score
from livefit.annotation.slices import Slice, Slices
from livefit.labels.volume import Labels
from livefit.widgets import kernel

_LIVE_SECONDS, _IDLE_SECONDS = 0.05, 0.5
_SCORE_SECONDS, _WATCHED_SECONDS = 2, 20
_newest: dict[object, "Follower"] = {}


class Follower:
    """It runs while a widget shows it, or while the run is live and no newer one feeds that."""

    def __init__(
        self, slices: Slices, labels: Labels, learner: Learner, on_change: Callable[[], None]
    ) -> None:
        self._slices, self._labels, self._learner = slices, labels, learner
        self._on_change = on_change
        self.lock = threading.RLock()
        """Whoever calls the learner holds this."""
        self.wanted: Slice | None = None
        self.overlay: Overlay | None = None
        self.score: Score | None = None
        self.trouble, self._is_live = "", False
        self._scored: object = None
        self._overlay_due = self._score_due = self._touched = 0.0
        self._woken, self._starting, self._is_running = threading.Event(), threading.Lock(), False
        _newest[labels.path] = self

    def wake(self) -> None:
        with self._starting:
            self._touched, self._overlay_due = time.monotonic(), 0
            self._woken.set()
            if not self._is_running:
                self._is_running = True
                kernel.in_background("livefit-annotate", self._follow)

    def rescore(self) -> Score | None:
        with self.lock:
            learner = self._learner
            learner.keep_up()
            network, label_map, feed = learner.network, learner.map, learner.feed
            if not (network and feed):
                return None
            traces, stamp = label_map.labelled & label_map.held_out & ~feed.seen, label_map.revision
        if self._scored != (network, stamp):
            self.score = held_out_score(
                Judge(network, learner.gpu), self._slices, self._labels, traces
            )
            self._scored = network, stamp
        return self.score

    def _follow(self) -> None:
        while True:
            self._woken.clear()
            before = self._shown()
            with np.errstate(all="ignore"):
                error = kernel.attempt(self._step).error
            self.trouble = f"{type(error).__name__}: {error}" if error else ""
            if error:  # such as a full disk, which may pass
                self._is_live = self._labels.path.exists()
                self._woken.wait(_IDLE_SECONDS)
            if any(old is not new for old, new in zip(before, self._shown(), strict=True)):
                self._on_change()
            is_feeding = self._is_live and _newest[self._labels.path] is self
            with self._starting:
                if not (self.wanted or is_feeding or self._woken.is_set()):
                    self._is_running = False
                    return
            is_behind = self.overlay and self.overlay.share < 1 and self._learner.network
            self._woken.wait(_LIVE_SECONDS if self._is_live or is_behind else _IDLE_SECONDS)

    def _shown(self) -> tuple[object, ...]:
        return self.overlay and self.overlay.shown, self.score, self._learner.map.revision

    def _step(self) -> None:
        learner, wanted = self._learner, self.wanted
        with self.lock:
            revision = learner.map.revision
            learner.keep_up()
            self._is_live = bool(learner.run and not learner.run.state.has_ended)
            if not self._is_live:  # it may have ended just now, and this may be the last look
                learner.gpu.follow(None)
            if self._is_live and learner.is_outgrown and _newest[self._labels.path] is self:
                learner.start()
        if revision != learner.map.revision:
            self._touched = time.monotonic()
        network = learner.network
        if not (wanted and network):
            return
        if not (self.overlay and self.overlay.where == wanted):
            self.overlay, self._overlay_due = Overlay(self._slices, wanted), 0
        began, judge = time.monotonic(), Judge(network, learner.gpu)
        if self.overlay.is_behind(judge) and began > self._overlay_due:
            self.overlay.advance(judge)
            # The overlay takes its time from training, so it slows while nobody paints.
            rest = 1 if began < self._touched + _WATCHED_SECONDS else 15
            if self.overlay.share < 1 or not self._is_live:
                rest = 0
            self._overlay_due = began + (1 + rest) * (time.monotonic() - began)
        elif began > self._score_due:
            self.rescore()
            self._score_due = began + max(_SCORE_SECONDS, 15 * (time.monotonic() - began))
