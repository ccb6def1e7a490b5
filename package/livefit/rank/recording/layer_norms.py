"""Measuring each layer's gradients, weights and updates now and then, on rank 0."""

import math
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from livefit.rank.compat.torch_internals import norms_of, unscales_by_itself
from livefit.rank.held import HeldValues
from livefit.runs.recorded.layer_log import Norms, append_sample

_SHARE_OF_TIME, _INTERVAL_SECONDS = 0.003, 0.5
_FIRST_STEPS = (0, 10, 30)  # so that even a short run has enough for a hint
_SURGE = 4  # a loss so many times the highest before the last measurement is worth another
_MOST_COPIED = 2**14  # of each weight's values, to see its update without doubling the memory


class _LossPeak:
    """The largest size of a loss. One on a GPU counts once it has arrived, so no step waits."""

    def __init__(self) -> None:
        self.peak = 0.0
        self._coming: deque[tuple[Tensor, torch.cuda.Event | None]] = deque()

    def add(self, loss: Tensor) -> None:
        if loss.numel() != 1:
            return
        copy = loss.detach().to("cpu", non_blocking=loss.is_cuda)
        event = torch.cuda.current_stream(loss.device).record_event() if loss.is_cuda else None
        self._coming.append((copy, event))
        while self._coming and (self._coming[0][1] is None or self._coming[0][1].query()):
            size = abs(self._coming.popleft()[0].item())
            self.peak = math.inf if math.isnan(size) else max(self.peak, size)


class LayerNorms(Callback):
    def __init__(self, log: Path, held: HeldValues, on_delay: Callable[[float], None]) -> None:
        self._log, self._held, self._on_delay = log, held, on_delay
        self._due, self._began, self._cost = 0.0, time.monotonic(), 0.0
        self._early = list(_FIRST_STEPS)
        self._taken: dict[int, tuple[list[Tensor], list[Tensor], Tensor]] = {}
        """For each optimizer: its weights, samples of them, and their gradients' norms."""
        self._losses = _LossPeak()
        self._usual_loss = math.inf

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        append_sample(self._log, trainer.global_step, {})
        self._early = [step for step in self._early if step >= trainer.global_step]

    def is_due(self, trainer: Trainer) -> bool:
        is_early = bool(self._early) and trainer.global_step >= self._early[0]
        is_surging = self._losses.peak > _SURGE * self._usual_loss and self._due < math.inf
        return is_early or is_surging or time.monotonic() >= self._due

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        self._losses.add(loss)

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Any) -> None:
        if self._taken or self.is_due(trainer):
            start = time.monotonic()
            self._early = [step for step in self._early if step > trainer.global_step]
            self._guarded(self._before_step, trainer, optimizer)
            self._cost += time.monotonic() - start

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        if self._taken:
            start = time.monotonic()
            self._guarded(self._after_step, trainer, module)
            cost, now = self._cost + time.monotonic() - start, time.monotonic()
            idle = (now - self._began) / 50  # a long run changes slowly
            self._due = max(self._due, now + max(_INTERVAL_SECONDS, idle, cost / _SHARE_OF_TIME))
            self._taken, self._cost = {}, 0
            self._usual_loss, self._losses.peak = self._losses.peak or math.inf, 0
            self._on_delay(cost)

    def _guarded(self, measure: Callable[..., None], *arguments: Any) -> None:
        try:
            with torch.no_grad():
                measure(*arguments)
        except (RuntimeError, TypeError, ValueError) as error:  # an exotic tensor, or no memory
            print(f"livefit cannot measure this model's layers: {error}")
            self._due, self._early, self._taken = math.inf, [], {}

    def _before_step(self, trainer: Trainer, optimizer: Any) -> None:
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        if weights and id(optimizer) not in self._taken:
            zero = weights[0].new_zeros(1)
            gradients = [zero if each.grad is None else each.grad for each in weights]
            norms = norms_of([e.coalesce().values() if e.is_sparse else e for e in gradients])
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            if scaler is not None and unscales_by_itself(optimizer):
                norms = norms / scaler.get_scale()
            self._taken[id(optimizer)] = weights, [_sample(e).clone() for e in weights], norms

    def _after_step(self, trainer: Trainer, module: LightningModule) -> None:
        names = {id(weight): name for name, weight in module.named_parameters()}
        squares: dict[str, list[float]] = {}
        trained = set()
        for weights, before, gradients in self._taken.values():
            updates = norms_of([_sample(e) - old for e, old in zip(weights, before, strict=True)])
            rows = torch.stack([gradients, norms_of(weights), updates], 1).cpu().double().square()
            for weight, old, row in zip(weights, before, rows.tolist(), strict=True):
                if (name := names.get(id(weight))) is None:
                    continue
                row[2] *= weight.numel() / max(1, old.numel())
                layer = name.rpartition(".")[0] or name
                squares[layer] = [
                    a + b for a, b in zip(squares.get(layer, [0] * 3), row, strict=True)
                ]
                if weight.requires_grad and name not in self._held.frozen:
                    trained.add(layer)
        layers = {name: _norms(row, name in trained) for name, row in squares.items()}
        if layers:
            append_sample(self._log, trainer.global_step, layers)


def _sample(weight: Tensor) -> Tensor:
    if weight.numel() <= _MOST_COPIED:
        return weight
    # A stride that shares a factor with the shape would see only some of the columns.
    strides = count(weight.numel() // _MOST_COPIED + 1)
    return weight.reshape(-1)[:: next(n for n in strides if math.gcd(n, weight.numel()) == 1)]


def _norms(squares: list[float], is_trained: bool) -> Norms:
    gradient, weight, update = squares
    ratio = math.sqrt(update / weight) if weight else None
    norms = [math.sqrt(gradient) if is_trained else None, math.sqrt(weight), ratio]
    return [None if each is None else float(f"{each:.4g}") for each in norms]
