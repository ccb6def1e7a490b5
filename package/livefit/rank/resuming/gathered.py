"""The user's plain attributes, which a checkpoint keeps for a resume and for its model."""

import math
import zlib
from collections.abc import Callable, Container, Iterator
from copy import copy
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn

from livefit.caller import is_users_class
from livefit.models.compat import version_of
from livefit.models.knobs import LIGHTNINGS, is_plain, module_knobs
from livefit.pickling.picklers import dumps, loads
from livefit.rank.attaching import has_own_state
from livefit.rank.compat.marks import ROWS, TABLES
from livefit.runs.settable import Setting

Place = tuple[str, str]
"""The key of an object, and the name of one of its attributes."""

_FLAGS = (type(None), bool, str, tuple)
_SCALARS = (type(None), bool, str, int, float, np.generic)
_MOST_BYTES, _TENSOR_BYTES, _SMALL = 2**26, 2**11, 2**12


class Gathered(Callback):
    """Every rank calls each method, at the same step. It comes before the user's callbacks."""

    def __init__(
        self, stored: list[Any], held: Container[str], remark: Callable[[str, str], None]
    ) -> None:
        """`held` has the paths of the values that were set by hand."""
        self._stored, self._held, self._remark = stored, held, remark
        self._at_start: dict[Place, Any] | None = None
        self._at_first_batch: dict[Place, Any] | None = None
        self._counts: set[Place] = set()
        self._before_validation: Any = None

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._at_start is None:
            self._at_start = stamps(users_objects(trainer))
            self.restore(trainer)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        """A resume begins a validation again."""
        self._before_validation = self._collect(trainer)

    def before_batches(self, trainer: Trainer) -> None:
        self._at_first_batch = stamps(users_objects(trainer))

    def after_batches(self, trainer: Trainer) -> None:
        self._note_counts(stamps(users_objects(trainer)))
        self._at_first_batch = self._before_validation = None

    def state(self, trainer: Trainer) -> Any:
        """Return this rank's share of a checkpoint, as a tensor of bytes, or None."""
        kept, lost = self._before_validation if trainer.validating else self._collect(trainer)
        if not (kept or lost):
            return None
        return torch.frombuffer(bytearray(dumps((kept, lost))), dtype=torch.uint8)

    def restore(self, trainer: Trainer) -> None:
        own = self._stored[trainer.global_rank % len(self._stored)] if self._stored else None
        if own is None:
            return
        kept, lost = loads(own.numpy(), device=str(trainer.strategy.root_device))
        objects = users_objects(trainer)
        for (key, name), value in kept.items():
            if key in objects:
                vars(objects[key])[name] = value
                self._counts.add((key, name))
        if names := ", ".join(f"{key}.{name}" for key, name in lost):
            said = f"The checkpoint could not hold {names}, so the resume began without."
            self._remark("gathered", f"{said} To keep it, use on_save_checkpoint.")

    def _note_counts(self, now: dict[Place, Any]) -> None:
        if self._at_first_batch is not None:
            self._counts.update(changed(self._at_first_batch, now))

    def _collect(self, trainer: Trainer) -> tuple[dict[Place, Any], list[Place]]:
        """Return the values to keep, and the places of those that cannot be kept."""
        if self._at_start is None:
            return {}, []
        self._note_counts(now := stamps(objects := users_objects(trainer)))
        values = {
            (key, name): value
            for key, name in changed(self._at_start, now)
            if not (isinstance(value := vars(objects[key])[name], _FLAGS) or callable(value))
            and not (key == "module" and name in self._held)
            and (type(value) is not int or (key, name) in self._counts)
        }
        unfit = {place for place, value in values.items() if _size(value) > _MOST_BYTES}
        # A number may describe what is missing, as a length does a cache.
        lacking = {key for key, _ in unfit}
        lost = [
            place
            for place, value in values.items()
            if (place in unfit and isinstance(value, (*ROWS, *TABLES)))
            or (place[0] in lacking and isinstance(value, _SCALARS))
        ]
        return {p: _copied(e) for p, e in values.items() if p not in (*unfit, *lost)}, lost


def users_objects(trainer: Trainer) -> dict[str, object]:
    """Return the module, the callbacks that have no `state_dict`, and their helpers, by a key."""
    found: dict[str, object] = {"module": trainer.lightning_module}
    for each in trainer.callbacks:  # type: ignore[attr-defined]
        if not has_own_state(each):
            name = type(each).__name__
            found[name + "'" * sum(key.rstrip("'") == name for key in found)] = each
    found = {key: each for key, each in found.items() if is_users_class(type(each))}
    return found | {
        f"{key}.{name}": value
        for key, each in found.items()
        for name, value in vars(each).items()
        if name not in LIGHTNINGS and _is_helper(value)
    }


def stamps(objects: dict[str, object]) -> dict[Place, Any]:
    """Describe each attribute so that a change shows, also one in place."""
    return {
        (key, name): stamp(value)
        for key, each in objects.items()
        for name, value in vars(each).items()
        if name not in LIGHTNINGS
    }


def changed(before: dict[Place, Any], now: dict[Place, Any]) -> Iterator[Place]:
    return (place for place, each in now.items() if before.get(place) != each)


def stamp(value: Any, depth: int = 3) -> Any:
    kind = type(value)
    if isinstance(value, _SCALARS):
        return repr(value)
    if kind is torch.Tensor:
        is_small = value.layout == torch.strided and value.numel() <= _SMALL and not value.is_meta
        return repr(value.tolist()) if is_small else (id(value), version_of(value))
    if kind is np.ndarray and value.size <= _SMALL:
        return zlib.crc32(value.tobytes())
    if depth and kind in (tuple, *ROWS, *TABLES):
        items = value.values() if kind in TABLES else value
        ends = items if len(value) <= _SMALL else [next(reversed(items), None)] * (kind is not set)
        return len(value), [stamp(each, depth - 1) for each in ends]
    return kind if kind in (tuple, *ROWS, *TABLES) else id(value)


def _is_helper(value: Any) -> bool:
    """Such as a meter with a sum and a count."""
    is_object = hasattr(value, "__dict__") and not (callable(value) or isinstance(value, Callback))
    return is_object and is_users_class(type(value))


def _size(value: Any, depth: int = 6) -> float:
    """Return about how many bytes it takes to store, or infinity unless it is plain data."""
    kind = type(value)
    if isinstance(value, _SCALARS):
        return len(value) if isinstance(value, str) else 16
    if kind is torch.Tensor:
        is_dense = value.layout == torch.strided
        return _TENSOR_BYTES + value.untyped_storage().nbytes() if is_dense else math.inf
    if kind is np.ndarray and value.dtype != object:
        return value.nbytes
    if depth and kind in (tuple, *ROWS, *TABLES):
        total = 0.0
        for each in value.items() if kind in TABLES else value:
            if (total := total + _size(each, depth - 1)) > _MOST_BYTES:
                break
        return total
    return math.inf


def _copied(value: Any) -> Any:
    if type(value) is torch.Tensor:
        return value.detach().clone()
    copied = copy(value)
    if type(value) in TABLES:
        for key, each in value.items():
            copied[key] = _copied(each)
    return copied


class ChangedAttributes:
    def __init__(self, module: nn.Module) -> None:
        self.given = _values(module)
        self._at_start = self.given
        self._layers: dict[str, tuple[dict[Place, Any], list[Any]]] = {}

    def start(self, module: nn.Module) -> None:
        """What `setup` has set by now, it will set again."""
        self._at_start = _values(module)
        own = ((name, e) for name, e in module.named_modules() if is_users_class(type(e)))
        self._layers = {name: (stamps({"": each}), _parts(each)) for name, each in own}

    def of(self, module: nn.Module, by_hand: Container[str]) -> dict[str, Setting]:
        return {
            path: value
            for path, value in _values(module).items()
            if self.given.get(path, ...) != value
            if path in by_hand or type(value) is float or self._stands_alone(module, path, value)
        }

    def _stands_alone(self, module: nn.Module, path: str, value: Any) -> bool:
        """A flag or a count may describe a cache in its layer, which no checkpoint holds."""
        name = "" if path.startswith("hparams.") else path.rpartition(".")[0]
        if self._at_start.get(path, ...) == value or name not in self._layers:
            return False
        layer, (before, parts) = module.get_submodule(name), self._layers[name]
        others = (vars(layer)[each] for _, each in changed(before, stamps({"": layer})))
        return _parts(layer) == parts and all(is_plain(e) or type(e) is list for e in others)


def _values(module: nn.Module) -> dict[str, Setting]:
    return {path: knob.value for path, knob in module_knobs(module).items()}


def _parts(layer: nn.Module) -> list[Any]:
    buffers = layer.named_buffers(recurse=False)
    sizes = [(name, each.size()) for name, each in buffers if not nn.parameter.is_lazy(each)]
    return [*sizes, *map(id, layer.children())]
