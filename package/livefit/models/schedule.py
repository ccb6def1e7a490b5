"""A learning rate that warms up, holds, and decays to the end of the run."""

import math

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Timer

_WARM_UP, _DECAY = 0.03, 0.5  # fractions of the run
_WARM_UP_STEPS_AT_MOST = 100
_WARM_UP_STEPS_A_SECOND = 2  # per second of max_time, as a short run may have under 100 steps


class WarmUpAndDecay:
    """The rate factor for `LambdaLR`.

    It reaches 0 at the last step or at `max_time`, whichever comes first.
    """

    # LambdaLR checkpoints __dict__, so use slots: an extended run must compute a new total.
    __slots__ = ("__dict__", "_seconds", "_timer", "_total")

    def __init__(self, trainer: Trainer) -> None:
        steps = trainer.estimated_stepping_batches
        self._total = steps if steps > 0 else math.inf
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        timers = (each for each in callbacks if isinstance(each, Timer))
        self._timer = next((each for each in timers if each.time_remaining() is not None), None)
        self._seconds = 0.0
        if self._timer and (left := self._timer.time_remaining()) is not None:
            self._seconds = self._timer.time_elapsed() + left

    def __call__(self, step: int) -> float:
        done = step / self._total
        if self._timer and self._seconds > 0:
            done = max(done, 1 - (self._timer.time_remaining() or 0) / self._seconds)
        in_time = _WARM_UP_STEPS_A_SECOND * self._seconds or math.inf
        warm_up = (step + 1) / min(_WARM_UP * self._total, in_time, _WARM_UP_STEPS_AT_MOST)
        return max(0.0, min(warm_up, 1.0, (1 - done) / _DECAY))
