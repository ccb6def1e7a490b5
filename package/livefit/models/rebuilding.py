"""Telling whether a model's constructor would build it again, and pickling it as that call."""

import json
from functools import lru_cache, partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import nn

from livefit.arrays.numbers import plain
from livefit.models.compat import has_hooks
from livefit.models.modes import RESTING

_OWN_ATTRIBUTES = {"loss_fn", "learning_rate", "optimizer", "target_kind", "config", "_sizes"}
_OWN_ATTRIBUTES |= {"_found", "_is_usual", "_step_had_labels", "_has_position", "_warps"}
_OWN_ATTRIBUTES |= {RESTING, "_left_open", "_first_weights", "_checked", "_seen"}
_OWN_LAYERS = {"network", "encoder", "decoder", "loss_fn", "scores"}
_OWN_LAYERS |= {"input_scaling", "target_scaling", "task", "time", "sight"}

_Layers = tuple[list[tuple[str, str]], set[str]]


def build_blank(kind: Any, arguments: dict[str, Any]) -> nn.Module:
    with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random state
        return kind(**arguments)


def has_built_layers(model: Any) -> bool:
    """Whether the model's `arguments` build exactly its layers, so none was swapped or added."""
    if model.arguments is None:
        return False
    shape = json.dumps(plain({**model.arguments, "learning_rate": 0, "optimizer": None}))
    return _layers(model) == _layers_as_built(model.__class__, shape)


def recipe_from_arguments(model: Any) -> tuple[Any, ...] | None:
    """Return what `__reduce__` would, or None if the user has altered the model."""
    if not (is_untouched(model) and has_built_layers(model)):
        return None
    build = partial(model.__class__, **plain(model.arguments), loss_fn=model.loss_fn)
    return build, (), model.state_dict(), None, None, nn.Module.load_state_dict


def recipe_from_networks(model: Any, *networks: Any, **options: Any) -> tuple[Any, ...] | None:
    """Return what `__reduce__` would for a wrapper of the user's networks, or None if altered."""
    if not is_untouched(model):
        return None
    build = partial(model.__class__, optimizer=model.optimizer, **options)
    return build, (*networks, model.loss_fn, model.learning_rate)


def is_untouched(model: nn.Module) -> bool:
    """Whether the constructor's arguments and the weights describe the model completely."""
    return (
        vars(model).keys() <= vars(LightningModule()).keys() | _OWN_ATTRIBUTES
        and dict(model.named_children()).keys() <= _OWN_LAYERS
        and all(each.requires_grad and each.dtype == torch.float32 for each in model.parameters())
        and not has_hooks(model)
    )


@lru_cache(16)
def _layers_as_built(kind: Any, arguments: str) -> _Layers:
    return _layers(build_blank(kind, json.loads(arguments)))


def _layers(model: nn.Module) -> _Layers:
    """Return the layers' reprs and the state_dict's keys, leaving out the loss."""
    parts = [(name, repr(part)) for name, part in model.named_children() if name != "loss_fn"]
    return parts, {key for key in model.state_dict() if not key.startswith("loss_fn.")}
