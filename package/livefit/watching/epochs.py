"""Where a run's epochs lie among its steps."""

import numpy as np

from livefit.runs.series import Series
from livefit.runs.state import Status

Knot = tuple[int, float]
"""A step, and the epochs that had been trained by then."""

_MOST_KNOTS = 200


class EpochScale:
    """Knots between which the epochs grow in a straight line, as they do beyond the last."""

    def __init__(self) -> None:
        self._knots: list[Knot] = []
        self._read, self._revision = 0, -1

    def knots(self, epochs: Series, status: Status) -> list[Knot]:
        """Return fewer than two if the length of an epoch is not known yet."""
        if not epochs:
            return []
        if self._revision != epochs.revision or self._read >= len(epochs):
            self._knots, self._read = [(epochs.steps[0] - 1, epochs.values[0])], 0
            self._revision = epochs.revision
        values = np.frombuffer(epochs.values[self._read :])
        for last in (self._read + np.flatnonzero(np.diff(values) > 0)).tolist():
            self._add((epochs.steps[last], epochs.values[last + 1]))
        self._read = len(epochs) - 1
        knots, (step, done) = self._knots, self._knots[-1]
        if len(knots) == 1 and status.step > step and status.epochs_done > done:
            return [*knots, (status.step, status.epochs_done)]
        return [*knots[: -1 : 1 + len(knots) // _MOST_KNOTS], knots[-1]]

    def _add(self, knot: Knot) -> None:
        if len(self._knots) > 1:
            (step, done), (middle, then) = self._knots[-2:]
            if (then - done) * (knot[0] - middle) == (knot[1] - then) * (middle - step):
                self._knots.pop()
        self._knots.append(knot)
