"""When a graph does what the step would. It repeats the GPU's work, and runs no Python."""

from collections.abc import Iterator, Mapping
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from livefit.hooks import call_hook
from livefit.lightning_packages import is_a
from livefit.loading.samples import parts_of
from livefit.rank.attaching import has_hook_in_step, may_change_model
from livefit.rank.compat.torch_internals import hooks_of
from livefit.rank.graphs.state import marks_of

_BETWEEN_STEPS = (
    *("on_train_epoch_start", "on_train_epoch_end", "on_validation_start", "on_validation_end"),
    *("on_validation_epoch_start", "on_validation_epoch_end"),
    *("on_validation_batch_start", "on_validation_batch_end"),
)


def hindrance(trainer: Trainer) -> str:
    """Say why no step of this fit can be replayed, or return ""."""
    module, optimizers = trainer.lightning_module, trainer.optimizers
    kept = [value for layer in module.modules() for value in vars(layer).values()]
    hindrances = {
        "it trains with DDP": not is_a(trainer.strategy, "strategies.SingleDeviceStrategy"),
        "the module optimizes manually": not module.automatic_optimization,
        "gradients accumulate": trainer.accumulate_grad_batches != 1,
        "float16 scales its loss": getattr(trainer.precision_plugin, "scaler", None),
        "the optimizer has no capturable option, as Adam has": not any(
            "capturable" in each.defaults for each in optimizers
        ),
        "a hook or a callback runs in each step": has_hook_in_step(trainer) or hooks_of(module),
        "the module keeps an iterator or a scheduler, which its step may read": any(
            isinstance(each, Iterator | LRScheduler) for each in kept
        ),
    }
    return next((reason for reason, holds in hindrances.items() if holds), "")


def has_users_code(trainer: Trainer) -> bool:
    """Such code may change the step at the end of an epoch or in a validation."""
    module = trainer.lightning_module
    loss = getattr(module, "loss_fn", None) or module
    homes = {
        str(getattr(each, "__module__", "")).split(".")[0] for each in (*module.modules(), loss)
    }
    is_ours = homes <= {"livefit", "torch", "torchmetrics"}
    return not is_ours or may_change_model(trainer, *_BETWEEN_STEPS)


def form_of(module: LightningModule, batch: Any, optimizer: Any) -> object:
    """Return what two steps must share to have one graph, or None if this one can have none."""
    parts = parts_of(batch)
    is_on_gpu = all(isinstance(each, Tensor) and each.is_cuda for each in parts)
    if not (kind := is_on_gpu and call_hook(module, "can_replay", batch, default=True)):
        return None
    options = [
        {name: marks_of(value) for name, value in group.items() if name not in ("lr", "params")}
        for group in optimizer.param_groups
    ]
    names = list(batch) if isinstance(batch, Mapping) else None
    counts = [len(group["params"]) for group in optimizer.param_groups]
    return kind, names, [(each.shape, each.dtype) for each in parts], options, counts
