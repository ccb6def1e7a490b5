"""What training depends on, and a `state_dict` leaves out: frozen layers, gradients, metrics."""

from collections.abc import Callable
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor
from torch.nn import Parameter
from torch.nn.parameter import is_lazy

from livefit.rank.compat.epoch_loop import epoch_loop
from livefit.rank.compat.logged_results import restore_metric_states
from livefit.rank.resume_state import LayerStates


def describe_layers(trainer: Trainer, gather: Callable[[Any], list[Any]]) -> LayerStates:
    """Collect the layers' states for a checkpoint. Every rank must call this."""
    module, loop = trainer.lightning_module, epoch_loop(trainer)
    layers, weights = dict(module.named_modules()), dict(module.named_parameters())
    modes = {name: each.training for name, each in layers.items()} | loop.modes_before_validation()
    gradients = []
    if not module.automatic_optimization:  # the module may accumulate them by itself
        gradients = [_gradients(weights)]
    elif loop.batches_done() and loop.is_accumulating():
        gradients = gather(_gradients(weights))
    norms = {name: each for name, each in layers.items() if hasattr(each, "track_running_stats")}
    return LayerStates(
        eval=[name for name, is_training in modes.items() if not is_training],
        frozen=[name for name, weight in weights.items() if not weight.requires_grad],
        tracking={name: bool(layer.track_running_stats) for name, layer in norms.items()},
        gradients=gradients,
        metrics=gather(loop.metrics_outside_validation()),
    )


def restore_layers(trainer: Trainer, stored: LayerStates) -> None:
    module, in_eval, frozen = trainer.lightning_module, set(stored.eval), set(stored.frozen)
    for name, layer in module.named_modules():
        layer.training = name not in in_eval
        if name in stored.tracking:
            layer.track_running_stats = stored.tracking[name]
    if len(stored.metrics) == trainer.world_size:
        restore_metric_states(module, stored.metrics[trainer.global_rank])
    shares = stored.gradients or [{}]
    gradients = shares[trainer.global_rank % len(shares)]
    for name, weight in module.named_parameters():
        if weight.is_floating_point() or weight.is_complex():
            weight.requires_grad_(name not in frozen)
        weight.grad = gradients[name].to(weight.device, copy=True) if name in gradients else None


def _gradients(weights: dict[str, Parameter]) -> dict[str, Tensor]:
    return {
        name: each.grad.detach().cpu() for name, each in weights.items() if each.grad is not None
    }


def has_finite_weights(trainer: Trainer) -> bool:
    weights = trainer.lightning_module.parameters()
    verdicts = [each.isfinite().all() for each in weights if not is_lazy(each)]
    return all(verdicts)  # read only now, so that a GPU is waited for once
