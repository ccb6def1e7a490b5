"""Lightning's trainer, which here also notes who asks it to stop."""

import inspect
from typing import Any

from lightning.pytorch import Trainer

from livefit.lightning_packages import classes, is_a
from livefit.rank.clock import Clock
from livefit.rank.compat.lightning_internals import has_met_minimums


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
        elif not self._should_stop and not isinstance(who := _caller(), Clock):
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


def _caller() -> Any:
    """The callback or module whose hook is running."""
    frame, owners = inspect.currentframe(), classes("Callback") + classes("LightningModule")
    while frame := frame and frame.f_back:
        for name in ("self", "callback"):  # the latter in Lightning's loop over the callbacks
            if isinstance(found := frame.f_locals.get(name), owners):
                return found
    return None
