"""Holding the learning rate at a value that was set by hand."""

from typing import Any

from lightning.pytorch import Trainer

from livefit.rank.resume_state import ResumeState


class HeldRate:
    """Hold a learning rate, and remember the rates that it overrules, to restore them later."""

    def __init__(self, stored: ResumeState) -> None:
        self.rate, self._overruled = stored.hand_rate, dict(stored.overruled_rates)
        self.scale = stored.rate_scale
        """A factor on any rate, held or not, with which a rewind has lowered it."""
        self._unscaled: list[Any] = []
        self._hooks: list[Any] = []
        is_format_1 = "applied_rate" not in stored.model_fields_set
        self._applied = self.rate if is_format_1 else stored.applied_rate

    def state(self) -> dict[str, Any]:
        overruled = dict(self._overruled)
        rates = {"hand_rate": self.rate, "applied_rate": self._applied, "rate_scale": self.scale}
        return rates | {"overruled_rates": overruled}

    def hold(self, rate: float | None) -> None:
        self.rate, self.scale = rate, 1

    def factor_within_step(self) -> float:
        """A scheduler's rate is scaled only within the step, as it builds on the last one."""
        return self.scale if self.rate is None else 1

    def note_first_rates(self, trainer: Trainer) -> None:
        """Note the rates before a checkpoint replaces them, since format 1 did not store them."""
        if self._applied is not None and not self._overruled and not trainer.lr_scheduler_configs:
            self._overruled = {key: float(group["lr"]) for key, group in _groups(trainer).items()}

    def apply(self, trainer: Trainer) -> None:
        if self.scale != 1 and not self._hooks:
            for optimizer in trainer.optimizers:
                self._hooks.append(optimizer.register_step_pre_hook(self._scale_down))
                self._hooks.append(optimizer.register_step_post_hook(self._scale_back))
        if self.rate is None and self._applied is None:
            return
        held = None if self.rate is None else self.rate * self.scale
        for key, group in _groups(trainer).items():
            if group["lr"] != self._applied:  # a scheduler or a hook has set it since
                self._overruled[key] = float(group["lr"])
            group["lr"] = self._overruled.get(key, group["lr"]) if held is None else held
        self._applied = held
        if held is None:
            self._overruled = {}

    def release_optimizers(self) -> None:
        self._scale_back()
        while self._hooks:
            self._hooks.pop().remove()

    def _scale_down(self, optimizer: Any, *call: Any) -> None:
        if (factor := self.factor_within_step()) != 1 and not self._unscaled:
            groups = [each for each in optimizer.param_groups if each.get("lr") is not None]
            self._unscaled = [(group, group["lr"]) for group in groups]
            for group in groups:
                group["lr"] = group["lr"] * factor

    def _scale_back(self, *call: Any) -> None:
        for group, rate in self._unscaled:
            group["lr"] = rate
        self._unscaled = []


def _groups(trainer: Trainer) -> dict[str, dict[str, Any]]:
    return {
        f"{number}.{place}": group
        for number, optimizer in enumerate(trainer.optimizers)
        for place, group in enumerate(optimizer.param_groups)
        if group.get("lr") is not None
    }
