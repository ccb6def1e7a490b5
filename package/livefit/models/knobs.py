"""A model's plain attributes, by their paths. With its weights and code, they make the model."""

import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any, NamedTuple

from lightning.pytorch import LightningModule
from torch import nn

from livefit.runs.settable import KINDS, RATE_NAMES

# Of torch's own layers, the attributes that they read at each call. The others give their shapes.
_FRACTIONS = ("p", "dropout", "momentum", "label_smoothing")
_READ_BY_TORCH = (
    *_FRACTIONS,
    *("eps", "negative_slope", "alpha", "beta", "delta", "margin", "threshold", "lambd"),
    *("min_val", "max_val", "ignore_index"),
)
LIGHTNINGS = frozenset([*vars(LightningModule()), "dump_patches"])
"""The attributes that every module has, and that are none of the user's."""


def _any_value(value: Any) -> None:
    """Accept it."""


class Knob(NamedTuple):
    value: Any
    put: Callable[[Any], object]
    check: Callable[[Any], object] = _any_value
    """It raises an error, with the reason, for a value of the right type that cannot be used."""

    def fitted(self, value: Any) -> Any:
        """JSON has no tuples, and a number that was set once must still take fractions."""
        if type(self.value) is float and type(value) is int:
            return float(value)
        are_rows = isinstance(self.value, list | tuple) and isinstance(value, list | tuple)
        return type(self.value)(value) if are_rows else value


def module_knobs(module: nn.Module) -> dict[str, Knob]:
    knobs = dict(_hyperparameter_knobs("hparams", getattr(module, "hparams", {})))
    for prefix, layer in module.named_modules():
        for name, knob in _layer_knobs(layer):
            knobs[f"{prefix}.{name}".lstrip(".")] = knob
    return knobs


def put_into(module: nn.Module, values: Mapping[str, object]) -> None:
    """Give a model the values that are its own, and pass over those of optimizers and the like."""
    for path, knob in module_knobs(module).items() if values else ():
        if path in values:
            knob.put(knob.fitted(values[path]))


def is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return 0 < len(value) <= 16 and all(type(each) in (int, float) for each in value)
    if type(value) is float:
        return math.isfinite(value)
    return value is None or (type(value) in KINDS and len(str(value)) <= 200)


def _hyperparameter_knobs(prefix: str, values: Any) -> Iterator[tuple[str, Knob]]:
    values = vars(values) if isinstance(values, Namespace) else values
    for name, value in values.items() if isinstance(values, MutableMapping) else ():
        if not is_plain(value):
            yield from _hyperparameter_knobs(f"{prefix}.{name}", value)
        elif name not in RATE_NAMES:
            yield f"{prefix}.{name}", Knob(value, partial(values.__setitem__, name))


def _layer_knobs(layer: nn.Module) -> Iterator[tuple[str, Knob]]:
    package = type(layer).__module__.partition(".")[0]
    is_own = package not in ("torch", "torchmetrics", "livefit")
    for name, value in vars(layer).items():
        if name.startswith("_") or name in RATE_NAMES or name in LIGHTNINGS or not is_plain(value):
            continue
        if is_own:
            yield name, Knob(value, partial(setattr, layer, name))
        elif package == "torch" and name in _READ_BY_TORCH and type(value) in (int, float):
            is_fraction = name in _FRACTIONS and (name != "p" or hasattr(layer, "inplace"))
            check = _fraction if is_fraction else _any_value
            yield name, Knob(value, partial(setattr, layer, name), check)
    for name, buffer in layer.named_buffers(recurse=False) if is_own else ():
        if not nn.parameter.is_lazy(buffer) and buffer.ndim == 0 and buffer.is_floating_point():
            yield name, Knob(buffer.item(), partial(_fill, layer, name))


def _fraction(value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError("it lies between 0 and 1")


def _fill(layer: nn.Module, name: str, value: float) -> None:
    getattr(layer, name).fill_(value)
