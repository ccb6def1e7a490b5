"""An optimizer that a model file can describe in plain values, and the schedule of its rate."""

import inspect
import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Timer

from livefit.arrays.numbers import plain
from livefit.errors import OptionError
from livefit.models.compat import allow_clipping, trainer_of
from livefit.models.muon import Muon

OptimizerChoice = str | Mapping[str, Any] | None
"""A name in `torch.optim`, in any letter case, or `{"kind": name, **its_options}`."""

OPTIMIZERS: dict[str, type[torch.optim.Optimizer]] = {
    name.lower(): item
    for name, item in vars(torch.optim).items()
    if isinstance(item, type)
    and issubclass(item, torch.optim.Optimizer)
    and name not in ("Optimizer", "SparseAdam", "Muon", "LBFGS")  # they fail on our convolutions
} | {"muon": Muon}
_WARM_UP, _DECAY = 0.03, 0.5  # fractions of the run
_WARM_UP_STEPS_AT_MOST = 100
_WARM_UP_STEPS_A_SECOND = 2  # per second of max_time, as a short run may have under 100 steps


def checked_optimizer(choice: OptimizerChoice) -> dict[str, Any] | None:
    """Return the choice as a dict, after checking that it builds an optimizer."""
    if choice is None:
        return None
    options = plain(dict(choice)) if isinstance(choice, Mapping) else {"kind": choice}
    kind = str(options.pop("kind", None)).lower()
    if kind not in OPTIMIZERS:
        raise OptionError(
            f"optimizer must be one of {', '.join(OPTIMIZERS)}, or a dict such as "
            f"{{'kind': 'sgd', 'momentum': 0.9}}, but is {choice!r}."
        )
    known = set(inspect.signature(OPTIMIZERS[kind]).parameters) - {"params", "lr"}
    for name in options.keys() - known:
        close = get_close_matches(name, known, n=1)
        advice = f"Did you mean {close[0]}?" if close else f"It has {', '.join(sorted(known))}."
        advice = "Set learning_rate instead." if name == "lr" else advice
        raise OptionError(f"The optimizer {kind} has no option {name}. {advice}")
    checked = {"kind": kind, **options}
    try:
        make_optimizer(checked, [torch.zeros(1, requires_grad=True)], 1e-3)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OptionError(f"The optimizer {kind} refuses {options}: {error}") from error
    return checked


def make_optimizer(
    checked: Mapping[str, Any], parameters: Iterable[torch.Tensor], learning_rate: float
) -> torch.optim.Optimizer:
    options = {"lr": learning_rate, **checked}
    optimizer = OPTIMIZERS[options.pop("kind")](parameters, **options)
    allow_clipping(optimizer)
    return optimizer


def scheduled(model: LightningModule, optimizer: torch.optim.Optimizer) -> Any:
    """Return what `configure_optimizers` does. Only a trainer knows how long the run is."""
    if trainer_of(model) is None:
        return optimizer
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, WarmUpAndDecay(model.trainer))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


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
        if self._timer:
            self._seconds = self._timer.time_elapsed() + (self._timer.time_remaining() or 0)

    def __call__(self, step: int) -> float:
        done = step / self._total
        if self._timer and self._seconds > 0:
            done = max(done, 1 - (self._timer.time_remaining() or 0) / self._seconds)
        in_time = _WARM_UP_STEPS_A_SECOND * self._seconds or math.inf
        warm_up = (step + 1) / min(_WARM_UP * self._total, in_time, _WARM_UP_STEPS_AT_MOST)
        return max(0.0, min(warm_up, 1.0, (1 - done) / _DECAY))
