"""`ReplayChanges`: a run's record of changes, as a callback."""

from collections.abc import Iterable, Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from livefit.arrays.numbers import plain
from livefit.rank.held import Held
from livefit.rank.resume_state import ResumeState


class ReplayChanges(Callback):
    """Make changes at given steps, as `run.set` and `run.set_lr` would, to repeat a steered run.

    It works under livefit's trainers and under a plain `lightning.Trainer`.

    Args:
        changes: Pairs of a step and the values that hold after it, such as `run.changes`.

    Example:
        >>> again = lf.LightningTrainer(lf.UNet(width=4), callbacks=[lf.ReplayChanges(run.changes)])
    """

    def __init__(self, changes: Iterable[tuple[int, Mapping[str, Any]]]) -> None:
        self.changes = sorted(
            ((int(step), plain(dict(each))) for step, each in changes), key=lambda e: e[0]
        )
        self._stored: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"changes": self.changes, "_stored": {}}

    def state_dict(self) -> dict[str, Any]:
        return self._held.state() if hasattr(self, "_held") else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._stored = state_dict

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._held, self._left = Held(ResumeState(**self._stored)), list(self.changes)
        self._held.on_fit_start(trainer, module)

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        self._held.take_due(trainer, self._left)

    def on_before_optimizer_step(self, trainer: Trainer, *args: Any) -> None:
        self._held.on_before_optimizer_step(trainer)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self._held.on_train_batch_end(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._held.rate.release_optimizers()
