"""Putting livefit's callbacks on a trainer for one fit, and telling them from the user's."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, Trainer

from livefit.lightning_packages import in_lightning, is_a
from livefit.pickling.spawning import spawning_by_value
from livefit.rank.compat.replaced_methods import tapping_metrics
from livefit.rank.recorder import Recording

_STEP_HOOKS = (
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
)
# The hooks that are defined here change no weight and no state that a checkpoint holds.
_IDLE = (
    "livefit.",
    "lightning.pytorch.core.",
    *(f"lightning.pytorch.callbacks.{name}" for name in ("callback", "progress", "timer")),
    *(f"lightning.pytorch.callbacks.{name}" for name in ("model_checkpoint", "device_stats")),
)
_ONLY_LOOKING = tuple(
    f"lightning.pytorch.callbacks.{name}" for name in ("early_stopping", "lr_monitor")
)


@contextmanager
def attached(trainer: Any, ours: list[Callback], recorder: Recording) -> Iterator[None]:
    """Ours come before the user's callbacks, and after Lightning's searches."""
    for callback in ours:
        _drop_idle_hooks(callback)
    searches = [each for each in trainer.callbacks if is_search(each)]
    others = [each for each in trainer.callbacks if not is_search(each)]
    trainer.callbacks = [*searches, *ours, *others]

    def record(metrics: Mapping[str, Any]) -> None:
        is_searching = ours[0] not in trainer.callbacks  # a search takes the callbacks away
        if not is_searching and (values := _numbers(metrics)):
            recorder.add({"epoch": trainer.current_epoch} | values)
            if not trainer.training:
                recorder.flush()

    try:
        with tapping_metrics(trainer, record), spawning_by_value():
            yield
    finally:
        own = set(map(id, ours))
        trainer.callbacks = [each for each in trainer.callbacks if id(each) not in own]


def is_search(callback: Any) -> bool:
    kinds = ("callbacks.BatchSizeFinder", "callbacks.LearningRateFinder")
    return any(is_a(callback, kind) for kind in kinds)


def _drop_idle_hooks(callback: Callback) -> None:
    """Lightning times each call of a hook, also of an empty one, but passes over None."""
    for name in _STEP_HOOKS:
        if getattr(type(callback), name) is getattr(Callback, name):
            setattr(callback, name, None)


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in metrics.items()
        if hasattr(value, "__float__") and math.prod(getattr(value, "shape", ())) == 1
        if not (name == "hp_metric" and value == -1)  # TensorBoard's placeholder
    }


def has_users_hook(trainer: Trainer, *names: str) -> bool:
    return not all(each.startswith(_IDLE) for each in _homes(trainer, names))


def may_change_model(trainer: Trainer, *names: str) -> bool:
    return not all(each.startswith(_IDLE + _ONLY_LOOKING) for each in _homes(trainer, names))


def has_hook_in_step(trainer: Any) -> bool:
    """Whether anything but the fit's own callbacks and livefit's models may act in each step."""
    others = (each for each in trainer.callbacks if not _is_the_fits(each))
    hooks = (getattr(each, name) for each in others for name in _STEP_HOOKS)
    is_ours = any(each.__module__.startswith("livefit.") for each in hooks)
    return is_ours or may_change_model(trainer, *_STEP_HOOKS)


def _is_the_fits(callback: Callback) -> bool:
    return type(callback).__module__.startswith("livefit.rank.")


def has_own_state(callback: Callback) -> bool:
    return in_lightning(str(callback.state_dict.__module__)) != Callback.state_dict.__module__


def _homes(trainer: Trainer, names: tuple[str, ...]) -> list[str]:
    owners = [trainer.lightning_module, *trainer.callbacks]  # type: ignore[attr-defined]
    hooks = filter(None, (getattr(owner, name, None) for owner in owners for name in names))
    return [in_lightning(str(getattr(each, "__module__", ""))) for each in hooks]
