"""Handing a training model's weights to the notebook, which draws the overlay with them."""

import time
from contextlib import suppress
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from safetensors.torch import save

from livefit.annotation.patches import PaintedPatches
from livefit.files import appearing_whole

WEIGHTS = "overlay.safetensors"
_SECONDS, _BYTES_A_SECOND = 0.4, 2**23
_MOST_STEPS = 200


class WeightPublisher(Callback):
    """It publishes a running mean, which starts anew with new labels, and then steadies."""

    def __init__(self, patches: PaintedPatches, idle_seconds: float) -> None:
        self.patches, self.idle_seconds = patches, idle_seconds
        self._mean: dict[str, torch.Tensor] = {}
        self._updates = self._steps = 0
        self._changed = self._due = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return WeightPublisher, (self.patches, self.idle_seconds)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._weights = module.state_dict()
        self._mean = {name: each.clone() for name, each in self._weights.items()}
        self._changed = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        now = time.monotonic()
        self.patches.refresh()
        if self.patches.updates != self._updates:
            self._updates, self._steps, self._changed = self.patches.updates, 0, now
        self._steps += 1
        share = max(1 / _MOST_STEPS, min(1, 5 / self._steps))
        for name, each in self._weights.items():
            mean = self._mean[name]
            mean.lerp_(each, share) if each.is_floating_point() else mean.copy_(each)
        if now > self._changed + self.idle_seconds:
            trainer.should_stop = True
        if now > self._due:
            self._publish()

    def on_train_end(self, *_: Any) -> None:
        self._publish()
        self._mean = self._weights = {}  # or the run would store them as a callback's state

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def _publish(self) -> None:
        if self._steps and self._mean:
            content = save({name: each.cpu().contiguous() for name, each in self._mean.items()})
            file = self.patches.inbox.with_name(WEIGHTS)
            with suppress(OSError), appearing_whole(file, sync=False) as draft:
                draft.write_bytes(content)
            self._due = time.monotonic() + max(_SECONDS, len(content) / _BYTES_A_SECOND)
