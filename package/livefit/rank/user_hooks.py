"""Asking whether the user's code takes part in one of Lightning's hooks."""

from lightning.pytorch import Callback, Trainer

from livefit.lightning_packages import in_lightning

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


def has_users_hook(trainer: Trainer, *names: str) -> bool:
    return not all(each.startswith(_IDLE) for each in _homes(trainer, names))


def may_change_model(trainer: Trainer, *names: str) -> bool:
    return not all(each.startswith(_IDLE + _ONLY_LOOKING) for each in _homes(trainer, names))


def has_own_state(callback: Callback) -> bool:
    return in_lightning(str(callback.state_dict.__module__)) != Callback.state_dict.__module__


def _homes(trainer: Trainer, names: tuple[str, ...]) -> list[str]:
    owners = [trainer.lightning_module, *trainer.callbacks]  # type: ignore[attr-defined]
    hooks = filter(None, (getattr(owner, name, None) for owner in owners for name in names))
    return [in_lightning(str(getattr(each, "__module__", ""))) for each in hooks]
