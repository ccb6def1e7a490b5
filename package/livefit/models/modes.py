"""Which layers are in eval mode: in training, in a loaded model, and for a moment."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

RESTING = "_is_in_eval_for_predicting"
Model = TypeVar("Model", bound=nn.Module)


def ready_to_predict(model: Model) -> Model:
    """Put the model in eval mode, marking its layers so that further training undoes that."""
    for layer in model.modules():
        setattr(layer, RESTING, layer.training or getattr(layer, RESTING, False))
    return model.eval()


def eval_layers(model: nn.Module) -> list[str]:
    """Return the names of the layers that should stay in eval mode while the model trains."""
    resting = set(_layers_to_train_again(model))
    return [name for name, e in model.named_modules() if not e.training and e not in resting]


def set_eval_layers(model: nn.Module, names: list[str]) -> None:
    if names != [name for name, layer in model.named_modules() if not layer.training]:
        model.train()  # it may be overridden, and do more than set the flags
        chosen = set(names)
        for name, layer in model.named_modules():
            layer.training = name not in chosen


def _layers_to_train_again(model: nn.Module) -> Iterator[nn.Module]:
    if not hasattr(model, RESTING):
        for child in model.children():
            yield from _layers_to_train_again(child)
    elif not model.training:  # otherwise the user has set the modes by calling train()
        for layer in model.modules():
            weights = list(layer.parameters(recurse=False))
            is_frozen = weights and not any(weight.requires_grad for weight in weights)
            if getattr(layer, RESTING, False) and not is_frozen:
                yield layer


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch to eval mode without gradients, and restore each layer's mode afterwards."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training
