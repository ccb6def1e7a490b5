"""Leaving a model as it is when a batch has no labelled sample.

A step cannot simply return None: with several ranks, each must take part in the backward pass.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor, nn
from torch.optim import Optimizer


def keep_buffers(model: nn.Module) -> Callable[[], None]:
    """Return a function that gives the model back the statistics that it has now."""
    statistics = [(each, each.clone()) for each in model.buffers()]

    def put_back() -> None:
        for buffer, before in statistics:
            buffer.data.copy_(before)  # through `data`, or the backward pass would object

    return put_back


def zero_loss(prediction: Tensor, loss_fn: Any = None) -> Tensor:
    """Return a zero loss that reaches every weight, as DDP needs. A NaN prediction gives NaN."""
    own = loss_fn.parameters() if isinstance(loss_fn, nn.Module) else ()
    return sum(((each * 0).sum() for each in own), (prediction * 0).sum())


def skip_empty_step(trainer: Trainer, optimizer: Optimizer, *, had_no_labels: bool) -> None:
    """Drop all-zero gradients, since momentum and weight decay would still move the weights."""
    if not had_no_labels and trainer.world_size == 1:
        return
    weights = (each for group in optimizer.param_groups for each in group["params"])
    # All ranks hold the same gradients, so either all reach the collective call below or none.
    if any(each.grad is not None and each.grad.any() for each in weights):
        return
    if trainer.strategy.reduce_boolean_decision(had_no_labels):
        if scaler := getattr(trainer.precision_plugin, "scaler", None):
            # The scaler must unscale once per step, and may have done so.
            with suppress(RuntimeError):
                scaler.unscale_(optimizer)
        optimizer.zero_grad(set_to_none=True)
