"""Lightning's trainer, which here also notes who asks it to stop."""

from typing import Any

from lightning.pytorch import Trainer

from livefit.lightning_packages import is_a
from livefit.rank.clock import Clock
from livefit.rank.compat.lightning_internals import has_met_minimums, hook_owner


class RunTrainer(Trainer):
    """The trainer of a run: the one in a rank, or the user's own."""

    _should_stop = False
    _stopped_by: tuple[Any, int] | None = None

    @property
    def should_stop(self) -> bool:
        """As in Lightning, setting it ends the fit. The run notes who has set it."""
        return self._should_stop

    @should_stop.setter
    def should_stop(self, value: bool) -> None:
        if not value:
            self._stopped_by = None
        elif not self._should_stop and not isinstance(who := hook_owner(), Clock):
            self._stopped_by = who, self.current_epoch
        self._should_stop = value

    def _why_it_ended(self) -> str:
        """Say which callback ended the run, or return "" if one of the trainer's limits did."""
        if not (self.should_stop and self._stopped_by and has_met_minimums(self)):
            return ""
        who, epoch = self._stopped_by
        reason = getattr(who, "stopping_reason_message", None) or "It set trainer.should_stop."
        reason = "Its time was up." if is_a(who, "callbacks.Timer") else str(reason)
        name = "A callback" if who is None else type(who).__name__
        advice = " Signaling Trainer to stop."
        return f"{name} ended the run in epoch {epoch + 1}. {reason.removesuffix(advice)}"
