"""How far a sweep has come, and how long the rest will take."""

import time
from collections import deque

from livefit.runs.sweep_directory import Budget

_RECENT_TRIALS = 20  # a pruner lets the first trials run longer than the later ones


class Pace:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._read_at = seconds, time.monotonic()
        self._marks: deque[tuple[float, float]] = deque(maxlen=_RECENT_TRIALS)
        self._ended = 0

    def tick(self, *, counts: bool) -> float:
        """Return the sweep's seconds so far, without those in which it was paused or queued."""
        now = time.monotonic()
        self._seconds, self._read_at = self._seconds + counts * (now - self._read_at), now
        return self._seconds

    def progress(self, budget: Budget, ended: int, under_way: float) -> tuple[float, float | None]:
        """Return the fraction that is done and the seconds left, by whichever budget ends first."""
        done, fraction, left = ended + under_way, 0.0, []
        if not self._marks or ended > self._ended:
            self._marks.append((self._seconds, done))
        self._ended = ended
        if budget.trials:
            fraction, (since, before) = done / budget.trials, self._marks[0]
            if done > before + 0.1:
                left.append((budget.trials - done) * (self._seconds - since) / (done - before))
        if budget.seconds:
            fraction = max(fraction, self._seconds / budget.seconds)
            left.append(budget.seconds - self._seconds)
        return min(fraction, 1), max(0, min(left)) if left else None
