"""Leaving the caller's objects as Lightning would have left them.

The caller and rank 0 each have a list of the same objects, `Job.shared`. Rank 0 writes what has
changed in its copies, and the caller applies that to the originals.
"""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader, Dataset

from livefit.files import appearing_whole
from livefit.lightning_packages import PYTORCH_LIGHTNING, classes, in_pytorch_lightning
from livefit.loading.seeding import RandomState
from livefit.pickling.picklers import Pickler, Unpickler, dumps, loads
from livefit.rank.attributes import Changes, Snapshot, references
from livefit.rank.compat.lightning_internals import progress_of, set_progress
from livefit.rank.job import is_stand_in

RESULT = "result.pkl"
"""What the trainer's method returned or raised."""
CHANGES = "changes.pkl"
_MOST_BYTES = 2**30  # for an attribute of a module or a data module, which may hold a whole dataset
_METRICS = ("callback_metrics", "logged_metrics", "progress_bar_metrics")


class _Changed(NamedTuple):
    kind: type | None
    """Its class, if that has changed, as it does when a lazy layer is first used."""
    attributes: Changes


class _Ending(NamedTuple):
    objects: list[Any]
    callbacks: list[Any]
    metrics: dict[str, dict[str, Any]]
    progress: dict[str, Any]
    random: RandomState
    state: Any
    should_stop: bool
    precision: Any
    optimizers: bytes | None
    """They are pickled apart, so that the rest arrives even if they cannot be."""


def shared_objects(model: nn.Module, callbacks: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """List these, and each layer, weight and optimizer that the model or a callback holds."""
    found = {id(each): each for each in (*model.modules(), *callbacks, *others)}

    def note(item: Any) -> Any:
        is_weight = isinstance(item, nn.Parameter) and not nn.parameter.is_lazy(item)
        if is_weight or isinstance(item, nn.Module | Optimizer | LRScheduler):
            found[id(item)] = item
        is_an_end = isinstance(item, torch.Tensor | np.ndarray | Dataset | DataLoader | type)
        return 0 if is_an_end or isinstance(item, trainers) else None

    trainers = classes("Trainer")
    # Saving the job reports whatever cannot be pickled.
    with suppress(Exception), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        Pickler(nowhere, refer=note).dump([model, *callbacks])
    return list(found.values())


class HandBack:
    """Rank 0's side. Make it just before the call of the trainer."""

    def __init__(self, shared: list[Any], trainer: Trainer) -> None:
        self._shared, self._trainer = shared, trainer
        self._refer = references(shared, trainer)
        self._kinds = {id(each): type(each) for each in shared}
        self._pickling: dict[str, Any] = {"refer": self._refer, "by_value": is_stand_in}
        self._before = {
            id(each): Snapshot(each, self._refer, _MOST_BYTES if _holds_data(each) else math.inf)
            for each in shared
            if not isinstance(each, torch.Tensor | torch.Generator)
        }

    def write(self, folder: Path) -> str:
        """Return a remark on what had to stay behind, or ""."""
        trainer, objects = self._trainer, list(map(self._describe, self._shared))
        optimizers = None
        with suppress(Exception):
            optimizers = dumps((trainer.optimizers, trainer.lr_scheduler_configs), **self._pickling)
        ending = _Ending(
            objects,
            [each for each in trainer.callbacks if self._goes_back(each)],  # type: ignore[attr-defined]
            {name: dict(getattr(trainer, name)) for name in _METRICS},
            progress_of(trainer),
            RandomState.now(gpu=trainer.strategy.root_device.type == "cuda"),
            trainer.state,
            trainer.should_stop,
            trainer.precision_plugin,
            optimizers,
        )
        with appearing_whole(folder / CHANGES, sync=False) as draft, draft.open("wb") as file:
            Pickler(file, **self._pickling).dump(ending)
        names = [
            f"{type(owner).__name__}.{name}"
            for owner, changed in zip(self._shared, objects, strict=True)
            if _holds_data(owner)
            for name in changed.attributes.left_out
        ]
        reason = "cannot be pickled or is over 1 GB, so it stayed in the training process"
        return f"{', '.join(names)} {reason}." if names else ""

    def _describe(self, item: Any) -> Any:
        if isinstance(item, torch.Generator):
            return item.get_state()
        if isinstance(item, torch.Tensor):
            return item.detach().cpu(), item.requires_grad
        kind = None if type(item) is self._kinds[id(item)] else type(item)
        return _Changed(kind, self._before[id(item)].changes())

    def _goes_back(self, callback: Any) -> bool:
        """Whether it is the user's, and can travel. `configure_callbacks` may have made it."""
        if self._refer(callback):
            return True
        with suppress(Exception):
            is_ours = type(callback).__module__.startswith("livefit.")
            return not is_ours and bool(dumps(callback, **self._pickling))
        return False


def take_changes(folder: Path, shared: list[Any], trainer: Trainer, package: str) -> bool:
    """Apply what rank 0 wrote. Return False if the optimizers could not travel."""
    everything = [*shared, trainer]
    options = {"resolve": lambda key: everything[key[1]], **reading_options(package)}
    with (folder / CHANGES).open("rb") as file:
        ending: _Ending = Unpickler(file, **options).load()
    (folder / CHANGES).unlink()
    for item, change in zip(shared, ending.objects, strict=True):
        _apply(item, change)
    trainer.callbacks = ending.callbacks  # type: ignore[attr-defined]
    for name, values in ending.metrics.items():
        getattr(trainer, name).clear()
        getattr(trainer, name).update(values)
    set_progress(trainer, ending.progress)
    ending.random.restore()
    trainer.state, trainer.strategy.precision_plugin = ending.state, ending.precision
    if ending.state.fn == "fit":
        trainer.should_stop = ending.should_stop
        pair: Any = loads(ending.optimizers, **options) if ending.optimizers else ([], [])
        trainer.optimizers, trainer.strategy.lr_scheduler_configs = pair
    return ending.optimizers is not None


def write_result(folder: Path, result: Any) -> None:
    with appearing_whole(folder / RESULT, sync=False) as draft, draft.open("wb") as file:
        Pickler(file, by_value=is_stand_in).dump(result)


def read_result(folder: Path, package: str) -> Any:
    with (folder / RESULT).open("rb") as file:
        return Unpickler(file, **reading_options(package)).load()


def reading_options(package: str) -> dict[str, Any]:
    return {
        "device": "cpu",
        "rename": in_pytorch_lightning if package == PYTORCH_LIGHTNING else str,
    }


def _holds_data(item: Any) -> bool:
    return isinstance(item, nn.Module | LightningDataModule)


def _apply(item: Any, change: Any) -> None:
    if isinstance(item, torch.Generator):
        item.set_state(change)
    elif isinstance(item, torch.Tensor):
        values, item.grad = change[0], None
        if (item.shape, item.dtype, item.device) == (values.shape, values.dtype, values.device):
            item.data.copy_(values)  # so that an earlier `state_dict()` follows, as in Lightning
        else:
            item.data = values
        item.requires_grad_(change[1])
    else:
        item.__class__, attributes = change.kind or type(item), vars(item)
        for name in change.attributes.deleted:
            attributes.pop(name, None)
        for name, value in change.attributes.values.items():
            if not (name in change.attributes.mutated and _refilled(attributes.get(name), value)):
                attributes[name] = value


def _refilled(old: Any, new: Any) -> bool:
    """Change a container in place, since the user may hold it under another name too."""
    if type(old) is not type(new) or not isinstance(old, list | dict | set):
        return False
    old.clear()
    old.extend(new) if isinstance(old, list) else old.update(new)
    return True
