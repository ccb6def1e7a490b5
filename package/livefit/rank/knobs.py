"""The settings that can be changed in mid-run, by their paths, and the values that they take."""

import inspect
import math
from argparse import Namespace
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn

from livefit.errors import OptionError
from livefit.rank.compat.torch_internals import unscales_by_itself
from livefit.runs.settable import KINDS, RATE_NAMES, check_path_and_type

FROZEN = "frozen"
# Of torch's own layers, the attributes that they read at each call. The others give their shapes.
_FRACTIONS = ("p", "dropout", "momentum", "label_smoothing")
_READ_BY_TORCH = (
    *_FRACTIONS,
    *("eps", "negative_slope", "alpha", "beta", "delta", "margin", "threshold", "lambd"),
    *("min_val", "max_val", "ignore_index"),
)
_LIGHTNINGS = (*vars(LightningModule()), "dump_patches")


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
        return type(self.value)(value) if isinstance(self.value, list | tuple) else value


def find_knobs(trainer: Trainer) -> dict[str, Knob]:
    module = trainer.lightning_module
    knobs = module_knobs(module) | dict(_optimizer_knobs(trainer))
    is_scaled = getattr(trainer.precision_plugin, "scaler", None) is not None
    cannot_clip = is_scaled and any(map(unscales_by_itself, trainer.optimizers))
    if module.automatic_optimization and not cannot_clip:
        put = partial(setattr, trainer, "gradient_clip_val")
        knobs["trainer.gradient_clip_val"] = Knob(
            float(trainer.gradient_clip_val or 0), put, _not_negative
        )
    for name, layer in module.named_modules():
        if name and getattr(layer, "track_running_stats", False):
            knobs[f"{name}.training"] = Knob(layer.training, partial(setattr, layer, "training"))
        if name and (weights := list(layer.parameters())):
            is_frozen = not any(each.requires_grad for each in weights)
            check = partial(_check_thawing, trainer, weights)
            knobs.setdefault(f"{name}.{FROZEN}", Knob(is_frozen, _held_elsewhere, check))
    return knobs


def module_knobs(module: nn.Module) -> dict[str, Knob]:
    knobs = dict(_hyperparameter_knobs("hparams", getattr(module, "hparams", {})))
    for prefix, layer in module.named_modules():
        for name, knob in _layer_knobs(layer):
            knobs[f"{prefix}.{name}".lstrip(".")] = knob
    return knobs


def is_freezer(knob: Knob) -> bool:
    return knob.put is _held_elsewhere


def put_into(module: nn.Module, values: dict[str, Any]) -> None:
    """Give a model the values that are its own, and pass over those of optimizers and the like."""
    for path, knob in module_knobs(module).items() if values else ():
        if path in values:
            knob.put(knob.fitted(values[path]))


def check_value(knobs: dict[str, Knob], path: str, value: Any) -> None:
    check_path_and_type({name: each.value for name, each in knobs.items()}, path, value)
    knob = knobs[path]
    try:
        knob.check(knob.fitted(value))
    except Exception as error:
        raise OptionError(f"{path} cannot be {value!r}: {str(error).rstrip('.')}.") from None


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return 0 < len(value) <= 16 and all(type(each) in (int, float) for each in value)
    if type(value) is float:
        return math.isfinite(value)
    return value is None or (type(value) in KINDS and len(str(value)) <= 200)


def _hyperparameter_knobs(prefix: str, values: Any) -> Iterator[tuple[str, Knob]]:
    values = vars(values) if isinstance(values, Namespace) else values
    for name, value in values.items() if isinstance(values, MutableMapping) else ():
        if not _is_plain(value):
            yield from _hyperparameter_knobs(f"{prefix}.{name}", value)
        elif name not in RATE_NAMES:
            yield f"{prefix}.{name}", Knob(value, partial(values.__setitem__, name))


def _layer_knobs(layer: nn.Module) -> Iterator[tuple[str, Knob]]:
    package = type(layer).__module__.partition(".")[0]
    is_own = package not in ("torch", "torchmetrics", "livefit")
    for name, value in vars(layer).items():
        if name.startswith("_") or name in (*RATE_NAMES, *_LIGHTNINGS) or not _is_plain(value):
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


def _optimizer_knobs(trainer: Trainer) -> Iterator[tuple[str, Knob]]:
    """`optimizer.x` is x in every parameter group, and `optimizer.1.x` in the second alone."""
    groups = [(each, n) for each in trainer.optimizers for n in range(len(each.param_groups))]
    places: dict[str, list[tuple[Any, int]]] = {}
    for number, (optimizer, place) in enumerate(groups):
        for name in optimizer.defaults.keys() & optimizer.param_groups[place].keys() - {"lr"}:
            value = optimizer.param_groups[place][name]
            if _is_plain(value) and type(value) in (int, float, tuple, list):
                for path in [name, *[f"{number}.{name}"] * (len(groups) > 1)]:
                    places.setdefault(f"optimizer.{path}", []).append((optimizer, place))
    for path, found in sorted(places.items()):
        name, (optimizer, place) = path.rpartition(".")[2], found[0]
        put, check = (partial(each, found, name) for each in (_put_option, _try_option))
        yield path, Knob(optimizer.param_groups[place][name], put, check)


def _put_option(places: list[tuple[Any, int]], name: str, value: Any) -> None:
    for optimizer, place in places:
        optimizer.param_groups[place][name] = value


def _try_option(places: list[tuple[Any, int]], name: str, value: Any) -> None:
    """Let a small optimizer of the same kind take a step before the change, and one after it."""

    def trial(kind: Any, options: dict[str, Any], changes: dict[str, Any]) -> None:
        weight = nn.Parameter(torch.ones(2, 2))
        weight.grad = torch.ones(2, 2)
        kind([weight], **options | {key: changes[key] for key in changes.keys() & options.keys()})
        (probe := kind([weight], **options)).step()
        probe.param_groups[0].update(changes)
        probe.step()

    for optimizer, place in places:
        kind, group = type(optimizer), optimizer.param_groups[place]
        options = {key: group[key] for key in inspect.signature(kind).parameters if key in group}
        options.pop("params", None)
        try:
            trial(kind, options, {})
        except Exception:  # it cannot be tried in this way
            continue
        trial(kind, options, {name: value})


def _check_thawing(trainer: Trainer, weights: list[nn.Parameter], is_frozen: bool) -> None:
    if not is_frozen and len(trainer.optimizers) != 1 and outside_optimizers(trainer, weights):
        raise ValueError("no optimizer has its weights, and there is not just one to give them to")


def outside_optimizers(trainer: Trainer, weights: list[nn.Parameter]) -> list[nn.Parameter]:
    groups = (group for each in trainer.optimizers for group in each.param_groups)
    known = {id(weight) for group in groups for weight in group["params"]}
    return [weight for weight in weights if id(weight) not in known]


def _fraction(value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError("it lies between 0 and 1")


def _not_negative(value: float | None) -> None:
    if (value or 0) < 0:
        raise ValueError("it is above 0, or None for no clipping")


def _fill(layer: nn.Module, name: str, value: float) -> None:
    getattr(layer, name).fill_(value)


def _held_elsewhere(value: bool) -> None:
    """`HeldValues` freezes layers, since one layer's setting overrules another's."""
