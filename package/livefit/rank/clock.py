"""Training time, which does not count pauses."""

from datetime import timedelta
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.trainer.states import RunningStage


class Clock(Timer):
    """A timer that also ends the run at `max_time`, which may be a number of seconds here."""

    def __init__(self, max_time: Any, *, is_lightnings: bool = False) -> None:
        """With `is_lightnings`, the user's checkpoints hold its state as they do a `Timer`'s."""
        is_seconds = isinstance(max_time, int | float)
        super().__init__(timedelta(seconds=max_time) if is_seconds else max_time, verbose=False)
        self._paused, self._is_stored = 0.0, is_lightnings and max_time is not None
        self._limit = super().time_remaining()
        self.agreed: float | None = None
        """Rank 0's time as the ranks last heard it, so that they all decay and end together."""

    def discount(self, seconds: float) -> None:
        self._paused += seconds

    def readings(self) -> dict[str, Any]:
        return super().state_dict()

    @property
    def state_key(self) -> str:
        return "Timer" if self._is_stored else "Clock"

    def state_dict(self) -> dict[str, Any]:
        """The user's own checkpoint files must not need livefit."""
        return self.readings() if self._is_stored else {}

    def time_elapsed(self, stage: str = RunningStage.TRAINING) -> float:
        return super().time_elapsed(stage) - self._paused * (stage == RunningStage.TRAINING)

    def time_remaining(self, stage: str = RunningStage.TRAINING) -> float | None:
        if self.agreed is None or self._limit is None:
            return super().time_remaining(stage)
        return self._limit - self.agreed

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.agreed = self.time_elapsed() if trainer.world_size > 1 else None
        super().on_train_start(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        """Lightning's own check would broadcast at each step, which makes a GPU synchronise."""
        if self._limit is not None:
            trainer.should_stop |= (self.time_remaining() or 0) <= 0

    on_fit_start = on_train_batch_end
