"""The settings that can be changed in mid-run, by their paths, and the values that they take."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import nn

from livefit.errors import OptionError
from livefit.models.knobs import Knob, is_plain, module_knobs
from livefit.rank.compat.torch_internals import unscales_by_itself
from livefit.runs.settable import check_path_and_type

FROZEN = "frozen"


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


def is_freezer(knob: Knob) -> bool:
    return knob.put is _held_elsewhere


def check_value(knobs: dict[str, Knob], path: str, value: Any) -> None:
    check_path_and_type({name: each.value for name, each in knobs.items()}, path, value)
    knob = knobs[path]
    try:
        knob.check(knob.fitted(value))
    except Exception as error:  # layers and optimizers object in ways of their own
        raise OptionError(f"{path} cannot be {value!r}: {str(error).rstrip('.')}.") from None


def _optimizer_knobs(trainer: Trainer) -> Iterator[tuple[str, Knob]]:
    """`optimizer.x` is x in every parameter group, and `optimizer.1.x` in the second alone."""
    groups = [(each, n) for each in trainer.optimizers for n in range(len(each.param_groups))]
    places: dict[str, list[tuple[Any, int]]] = {}
    for number, (optimizer, place) in enumerate(groups):
        for name in optimizer.defaults.keys() & optimizer.param_groups[place].keys() - {"lr"}:
            value = optimizer.param_groups[place][name]
            if is_plain(value) and type(value) in (int, float, tuple, list):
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

    def trial(kind: Any, options: dict[str, object], changes: dict[str, object]) -> None:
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
        except (TypeError, ValueError, RuntimeError, AssertionError, AttributeError, LookupError):
            continue  # it cannot be tried in this way
        trial(kind, options, {name: value})


def _check_thawing(trainer: Trainer, weights: list[nn.Parameter], is_frozen: bool) -> None:
    if not is_frozen and len(trainer.optimizers) != 1 and outside_optimizers(trainer, weights):
        raise ValueError("no optimizer has its weights, and there is not just one to give them to")


def outside_optimizers(trainer: Trainer, weights: list[nn.Parameter]) -> list[nn.Parameter]:
    groups = (group for each in trainer.optimizers for group in each.param_groups)
    known = {id(weight) for group in groups for weight in group["params"]}
    return [weight for weight in weights if id(weight) not in known]


def _not_negative(value: float | None) -> None:
    if (value or 0) < 0:
        raise ValueError("it is above 0, or None for no clipping")


def _held_elsewhere(value: bool) -> None:
    """`HeldValues` freezes layers, since one layer's setting overrules another's."""
