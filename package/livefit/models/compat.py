"""Every use of torch's or Lightning's private API in a model.

It stands apart from `rank/compat` because models also run without a rank. tests/compat names what
an upgrade has changed.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer


def has_hooks(model: nn.Module) -> bool:
    return any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())


def is_compiled(layer: nn.Module) -> bool:
    return layer._compiled_call_impl is not None


def trainer_of(model: LightningModule) -> Trainer | None:
    """The public `trainer` raises an error where there is none."""
    return model._trainer


def shallow_copy(model: nn.Module) -> Any:
    """The copy shares the model's layers, but may be given others."""
    other = copy(model)
    other._modules = dict(model._modules)
    return other


def allow_clipping(optimizer: Optimizer) -> None:
    """A fused optimizer would unscale its own gradients, and Lightning then refuses to clip."""
    vars(optimizer).pop("_step_supports_amp_scaling", None)


def on_each(operation: str, tensors: Sequence[Any], *arguments: Any) -> Any:
    """Call a tensor method on all of these, with one launch on a GPU."""
    return getattr(torch, f"_foreach_{operation}")(tensors, *arguments)


def has_bfloat16() -> bool:
    """Whether this processor multiplies in bfloat16 itself. Emulating that is slow."""
    return torch.cpu._is_avx512_bf16_supported()


def version_of(tensor: Tensor) -> int:
    """It rises with each change in place."""
    return -1 if tensor.is_inference() else tensor._version
