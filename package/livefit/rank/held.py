"""All that is held by hand, as one callback."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from livefit.rank.held_rate import HeldRate
from livefit.rank.held_values import HeldValues
from livefit.rank.resume_state import ResumeState
from livefit.runs.changes import RATE, RATE_SCALE


class Held(Callback):
    """It puts the rate and the values back wherever a scheduler or a hook may have set them."""

    def __init__(self, stored: ResumeState) -> None:
        self.rate, self.values = HeldRate(stored), HeldValues(stored.adopted)

    def state(self) -> dict[str, Any]:
        values = {"values": dict(self.values.values), "adopted": list(self.values.adopted)}
        return self.rate.state() | values

    def take_due(self, trainer: Trainer, changes: list[Any]) -> None:
        """Take those of `run.changes` whose step has come, and remove them from the list."""
        while changes and changes[0][0] <= trainer.global_step:
            values = dict(changes.pop(0)[1])
            self.rate.rate = values.pop(RATE, self.rate.rate)
            self.rate.scale = values.pop(RATE_SCALE, self.rate.scale)
            self.values.take(trainer, values)
        self.on_train_batch_start(trainer)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.rate.note_first_rates(trainer)
        self.values.prepare(trainer)

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        self.rate.apply(trainer)
        if self.values.values:
            self.values.apply(trainer)

    def on_before_optimizer_step(self, trainer: Trainer, *args: Any) -> None:
        self.rate.apply(trainer)  # a module may set the rate within its step
        if self.values.values:
            self.values.before_optimizer_step()

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self.rate.apply(trainer)  # schedulers have just stepped, and others may look
