"""When a graph does what the step would. It repeats the GPU's work, and runs no Python."""

import inspect
import pickle
import random
from collections import deque
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from livefit.hooks import call_hook
from livefit.lightning_packages import is_a
from livefit.loading.samples import parts_of
from livefit.loading.seeding import RandomState
from livefit.models.compat import version_of
from livefit.models.knobs import LIGHTNINGS
from livefit.rank.attaching import has_hook_in_step, may_change_model
from livefit.rank.compat.torch_internals import hooks_of

_BETWEEN_STEPS = (
    *("on_train_epoch_start", "on_train_epoch_end", "on_validation_start", "on_validation_end"),
    *("on_validation_epoch_start", "on_validation_epoch_end"),
    *("on_validation_batch_start", "on_validation_batch_end"),
)
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_MACHINERY = "livefit", "lightning", "pytorch_lightning", "torch", "distributed", "logging"
_MOST_ITEMS = 256


def hindrance(trainer: Trainer) -> str:
    """Say why no step of this fit can be replayed, or return ""."""
    module, optimizers = trainer.lightning_module, trainer.optimizers
    hindrances = {
        "it trains with DDP": not is_a(trainer.strategy, "strategies.SingleDeviceStrategy"),
        "the module optimizes manually": not module.automatic_optimization,
        "gradients accumulate": trainer.accumulate_grad_batches != 1,
        "float16 scales its loss": getattr(trainer.precision_plugin, "scaler", None),
        "the optimizer is not capturable": not any("capturable" in e.defaults for e in optimizers),
        "a hook or a callback runs in each step": has_hook_in_step(trainer) or hooks_of(module),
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
        {name: _mark(value) for name, value in group.items() if name not in ("lr", "params")}
        for group in optimizer.param_groups
    ]
    names = list(batch) if isinstance(batch, Mapping) else None
    counts = [len(group["params"]) for group in optimizer.param_groups]
    return kind, names, [(each.shape, each.dtype) for each in parts], options, counts


def pythons_state(module: LightningModule) -> object:
    """A step that changes this has effects, or draws numbers, outside the GPU."""
    tables = [vars(each) for each in module.modules()]
    tables.append(getattr(inspect.unwrap(module.training_step), "__globals__", {}))
    marks = [{n: _mark(e) for n, e in table.items() if n not in LIGHTNINGS} for table in tables]
    of_python, of_numpy, of_torch, *_ = RandomState.now().plain()
    return marks, list(map(id, module.buffers())), of_python, of_numpy, of_torch.tolist()


def _mark(value: Any, depth: int = 4) -> object:
    """Return something that differs once the value has changed on the host."""
    if isinstance(value, int | float | str | None):
        return repr(value)
    if isinstance(value, Tensor):
        return id(value), value.is_cuda or version_of(value)
    if isinstance(value, torch.Generator):
        return value.get_state().tolist()
    if type(value) in _GENERATORS:
        return pickle.dumps(value)
    if type(value) is np.ndarray:
        return id(value), value.flat[:_MOST_ITEMS].tobytes()
    if isinstance(value, tuple | list | set | dict | deque):
        items = list(value.values() if isinstance(value, dict) else value)
        return len(items), [_mark(each, depth - 1) for each in items[-_MOST_ITEMS:] if depth > 0]
    is_machinery = type(value).__module__.split(".")[0] in _MACHINERY
    if depth <= 0 or is_machinery or isinstance(value, ModuleType | torch.nn.Module):
        return id(value)
    attributes = getattr(value, "__dict__", None)
    return id(value), isinstance(attributes, dict) and _mark(attributes, depth - 1)
