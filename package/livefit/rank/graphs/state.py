"""What a module's step may change besides its trained weights."""

import inspect
import pickle
import random
from collections import deque
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from livefit.loading.seeding import RandomState
from livefit.models.compat import version_of
from livefit.models.knobs import LIGHTNINGS
from livefit.rank.recording.logbook import Logbook

_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_MACHINERY = "livefit", "lightning", "pytorch_lightning", "torch", "distributed", "logging"
_CONTAINERS = tuple, list, set, dict, deque
_MOST_ITEMS, _MOST_NUMBERS = 256, 2**26


def pythons_state(module: LightningModule) -> dict[str, object]:
    """A step that changes one of these has effects, or draws numbers, outside the GPU."""
    of_python, of_numpy, of_torch, *_ = RandomState.now().plain()
    state: dict[str, object] = {name: marks_of(value) for name, value in _named_values(module)}
    state["what is logged"] = Logbook.entries
    return state | {"the host's random numbers": (of_python, of_numpy, of_torch.tolist())}


def untrained_tensors(module: LightningModule) -> list[Tensor]:
    """A step may change these in place, as it does a teacher. Larger ones are taken for data."""
    reached = (each for _, value in _named_values(module) for each in _reached(value))
    return [
        each.data
        for each in {id(each): each for each in reached if isinstance(each, Tensor)}.values()
        if each.is_cuda and not each.requires_grad and _is_dense(each)
        if each.numel() <= _MOST_NUMBERS
    ]


def marks_of(value: Any) -> list[object]:
    """Return something that differs once the value has changed on the host."""
    return [_mark(each) for each in _reached(value)]


def _named_values(module: LightningModule) -> Iterator[tuple[str, object]]:
    yield from getattr(inspect.unwrap(module.training_step), "__globals__", {}).copy().items()
    for path, layer in module.named_modules(prefix="self"):
        yield from layer.named_parameters(path, recurse=False)
        yield from layer.named_buffers(path, recurse=False)
        yield from ((f"{path}.{n}", each) for n, each in vars(layer).items() if n not in LIGHTNINGS)


def _reached(value: Any, depth: int = 4) -> Iterator[Any]:
    yield value
    parts: list[Any] = []
    if isinstance(value, _CONTAINERS):
        parts = list(value.values() if isinstance(value, dict) else value)[-_MOST_ITEMS:]
    elif isinstance(value, torch.nn.Module):
        parts = [*value.parameters(), *value.buffers()]
    elif not (isinstance(value, ModuleType) or type(value).__module__.split(".")[0] in _MACHINERY):
        parts = [attributes] if type(attributes := getattr(value, "__dict__", 0)) is dict else []
    for each in parts if depth else ():
        yield from _reached(each, depth - 1)


def _mark(value: Any) -> object:
    if isinstance(value, int | float | str | None):
        return repr(value)
    if isinstance(value, _CONTAINERS):
        return len(value)
    if isinstance(value, Tensor) and _is_dense(value):
        return id(value), value.data_ptr(), value.is_cuda or version_of(value)
    if isinstance(value, torch.Generator):
        return value.get_state().tolist()
    if type(value) is np.ndarray:
        return id(value), value.flat[:_MOST_ITEMS].tobytes()
    return pickle.dumps(value) if type(value) in _GENERATORS else id(value)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not torch.nn.parameter.is_lazy(tensor)
