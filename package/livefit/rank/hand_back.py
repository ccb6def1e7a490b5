"""Leaving the caller's objects as Lightning would have left them, after a call on the cluster.

The caller and rank 0 each have a list of the same objects, `Job.shared`. Rank 0 writes what has
changed in its copies, and the caller applies that to the originals.
"""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader, Dataset

from livefit.caller import is_users_class, is_users_file
from livefit.files import appearing_whole
from livefit.lightning_packages import PYTORCH_LIGHTNING, classes, in_pytorch_lightning
from livefit.loading.seeding import RandomState
from livefit.pickling.picklers import (
    CANNOT_PICKLE,
    Pickler,
    Unpickler,
    dumps_error,
    dumps_or_none,
    loads,
)
from livefit.pickling.spawning import is_stand_in
from livefit.rank.attributes import Changes, LeftBehind, Snapshot, references
from livefit.rank.compat.lightning_internals import Progress, progress_of, set_metrics, set_progress
from livefit.rank.compat.torch_internals import hooks_of
from livefit.rank.job import Job

RESULT = "result.pkl"
"""What the trainer's method returned or raised."""
CHANGES = "changes.pkl"
_MOST_BYTES = 2**30  # for an attribute of a module or a data module, which may hold a whole dataset
_METRICS = ("callback_metrics", "logged_metrics", "progress_bar_metrics")
_WHAT_RETURNS = (
    "Only attributes of the model, the data module and the callbacks come back, if they can be "
    "pickled and take under 1 GB."
)


class _Changed(NamedTuple):
    kind: type | None
    """Its class, if that has changed, as it does when a lazy layer is first used."""
    attributes: Changes


class _TrainersEnd(NamedTuple):
    callbacks: list[Any]
    """Those that can travel. `configure_callbacks` may have made some."""
    metrics: dict[str, dict[str, Tensor | float]]
    progress: Progress
    random: RandomState
    state: Any
    should_stop: bool
    precision: Any
    optimizers: bytes | None
    """They are pickled apart, so that the rest arrives even if they cannot be."""


class Returned(NamedTuple):
    objects: list[Any]
    trainer: _TrainersEnd | None
    left_behind: str
    """A sentence that names what has changed and does not come back, or ""."""


def shared_objects(model: nn.Module, callbacks: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """List these, and the layers, weights, optimizers, hooks and functions that they hold."""
    found = {id(each): each for each in (*model.modules(), *callbacks, *others)}
    for hook in hooks_of(model):
        owner = getattr(hook, "__self__", hook)
        if is_users_class(type(owner)) and hasattr(owner, "__dict__"):
            found[id(owner)] = owner

    def note(item: Any) -> Any:
        is_weight = isinstance(item, nn.Parameter) and not nn.parameter.is_lazy(item)
        is_function = isinstance(item, FunctionType) and is_users_file(item.__code__.co_filename)
        if is_weight or is_function or isinstance(item, nn.Module | Optimizer | LRScheduler):
            found[id(item)] = item
        is_an_end = isinstance(item, torch.Tensor | np.ndarray | Dataset | DataLoader | type)
        return 0 if is_an_end or is_function or isinstance(item, trainers) else None

    trainers = classes("Trainer")
    # Saving the job reports whatever cannot be pickled.
    with suppress(*CANNOT_PICKLE), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        Pickler(nowhere, refer=note).dump([model, *callbacks])
    return list(found.values())


class HandBack:
    """Rank 0's side. Make it just before the call of the trainer."""

    def __init__(self, job: Job, trainer: Trainer) -> None:
        self._shared, self._trainer, self._job = job.shared or [], trainer, job
        self._refer = references(self._shared, trainer)
        self._kinds = {id(each): type(each) for each in self._shared}
        self._before = {
            id(each): Snapshot.of(each, self._refer, _MOST_BYTES if _holds_data(each) else math.inf)
            for each in self._shared
            if not isinstance(each, torch.Tensor | torch.Generator | FunctionType)
        }
        values = (value for each in self._before.values() for value in each.values.values())
        returning = {id(each) for each in values if _is_refilled(each)}
        self._left_behind = LeftBehind(job, self._refer, returning)

    def write(self, folder: Path) -> str:
        """Return a remark on what had to stay behind, or ""."""
        objects = list(map(self._describe, self._shared))
        # `LightningTrainer.evaluate` leaves the caller's objects as they are.
        goes_back = self._job.manner.hands_back_trainer or self._job.method == "fit"
        names = self._left_behind.names()
        for owner, changed in zip(self._shared, objects, strict=True):
            if isinstance(changed, _Changed):
                stayed = _staying(owner, changed.attributes, goes_back=goes_back)
                names += [f"{type(owner).__name__}.{name}" for name in stayed]
        said = f"{', '.join(names)} changed on the cluster, and not in your process." * bool(names)
        if said and goes_back:
            said += f" {_WHAT_RETURNS}"
        trainer = self._describe_trainer() if self._job.manner.hands_back_trainer else None
        returned = Returned(objects if goes_back else [None] * len(objects), trainer, said)
        with appearing_whole(folder / CHANGES, sync=False) as draft, draft.open("wb") as file:
            Pickler(file, refer=self._refer, by_value=is_stand_in).dump(returned)
        return said

    def _describe(self, item: Any) -> Any:
        if isinstance(item, FunctionType):
            return None
        if isinstance(item, torch.Generator):
            return item.get_state()
        if isinstance(item, torch.Tensor):
            return item.detach().cpu(), item.requires_grad
        kind = None if type(item) is self._kinds[id(item)] else type(item)
        return _Changed(kind, self._before[id(item)].changes())

    def _describe_trainer(self) -> _TrainersEnd:
        trainer = self._trainer
        pickled = partial(dumps_or_none, refer=self._refer, by_value=is_stand_in)
        return _TrainersEnd(
            [each for each in trainer.callbacks if pickled(each)],  # type: ignore[attr-defined]
            {name: dict(getattr(trainer, name)) for name in _METRICS},
            progress_of(trainer),
            RandomState.now(gpu=trainer.strategy.root_device.type == "cuda"),
            trainer.state,
            trainer.should_stop,
            trainer.precision_plugin,
            pickled((trainer.optimizers, trainer.lr_scheduler_configs)),
        )


def take_changes(
    folder: Path, shared: list[Any], trainer: Any, package: str, spared: Sequence[Any] = ()
) -> Returned:
    """Apply what rank 0 wrote. The `spared` get new values, and their old ones stay as they are."""
    everything = [*shared, trainer]
    options = {"resolve": lambda key: everything[key[1]], **reading_options(package)}
    with (folder / CHANGES).open("rb") as file:
        returned: Returned = Unpickler(file, **options).load()
    (folder / CHANGES).unlink()
    for item, change in zip(shared, returned.objects, strict=True):
        if change is not None:
            _apply(item, change, in_place=all(item is not each for each in spared))
    if end := returned.trainer:
        trainer.callbacks = end.callbacks
        set_metrics(trainer, end.metrics)
        set_progress(trainer, end.progress)
        end.random.restore()
        trainer.state, trainer.strategy.precision_plugin = end.state, end.precision
        if end.state.fn == "fit":
            trainer.should_stop = end.should_stop
            pair: Any = loads(end.optimizers, **options) if end.optimizers else ([], [])
            trainer.optimizers, trainer.strategy.lr_scheduler_configs = pair
    return returned


def write_result(folder: Path, result: Any) -> None:
    with appearing_whole(folder / RESULT, sync=False) as draft, draft.open("wb") as file:
        Pickler(file, by_value=is_stand_in).dump(result)


def write_error(folder: Path, error: BaseException) -> None:
    with suppress(OSError):  # the error itself matters more
        if content := dumps_error(error, by_value=is_stand_in):
            (folder / RESULT).write_bytes(content)


def read_result(folder: Path, package: str) -> Any:
    with (folder / RESULT).open("rb") as file:
        return Unpickler(file, **reading_options(package)).load()


def reading_options(package: str) -> dict[str, Any]:
    return {
        "device": "cpu",
        "rename": in_pytorch_lightning if package == PYTORCH_LIGHTNING else str,
    }


def _staying(owner: Any, changes: Changes, *, goes_back: bool) -> list[str]:
    """Return the attributes that changed in vain. What a library keeps for itself is no loss."""
    if not is_users_class(type(owner)):
        return changes.left_out if _holds_data(owner) else []
    others = [] if goes_back else [name for name in changes.values if name[0] != "_"]
    return changes.left_out + others


def _holds_data(item: Any) -> bool:
    return isinstance(item, nn.Module | LightningDataModule)


def _apply(item: Any, change: Any, *, in_place: bool) -> None:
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
            old = attributes.get(name) if in_place and name in change.attributes.mutated else None
            if type(old) is type(value) and _is_refilled(old):
                _refill(old, value)
            else:
                attributes[name] = value


def _is_refilled(value: Any) -> bool:
    """Whether a change within it is made in place, as the user may hold it under another name."""
    is_own = is_users_class(type(value)) and hasattr(value, "__dict__")
    return isinstance(value, list | dict | set) or (is_own and not isinstance(value, type))


def _refill(old: Any, new: Any) -> None:
    if not isinstance(old, list | dict | set):
        old, new = vars(old), vars(new)
    old.clear()
    old.extend(new) if isinstance(old, list) else old.update(new)
