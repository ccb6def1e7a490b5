"""Asking whether the user's code takes part in one of Lightning's hooks."""

from lightning.pytorch import Trainer

from livefit.lightning_packages import in_lightning

# The hooks that are defined here change no weight and no state that a checkpoint holds.
_IDLE = (
    "livefit.",
    "lightning.pytorch.core.",
    *(f"lightning.pytorch.callbacks.{name}" for name in ("callback", "progress", "timer")),
    *(f"lightning.pytorch.callbacks.{name}" for name in ("model_checkpoint", "device_stats")),
)


def has_users_hook(trainer: Trainer, *names: str) -> bool:
    owners = [trainer.lightning_module, *trainer.callbacks]  # type: ignore[attr-defined]
    hooks = filter(None, (getattr(owner, name, None) for owner in owners for name in names))
    homes = (in_lightning(str(getattr(each, "__module__", ""))) for each in hooks)
    return not all(each.startswith(_IDLE) for each in homes)
