"""Marking a moment between two batches, to show the trainer later as it stood then.

Only what a step changes before its optimizer does is copied, so a mark takes microseconds.
"""

import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Trainer
from torchmetrics import Metric

from livefit.models.compat import version_of

ROWS, TABLES = (list, deque, set), (dict, defaultdict, OrderedDict, Counter)
_TORCHS = frozenset(vars(torch.nn.Module()))
_CHANGEABLE = frozenset([torch.Tensor, np.ndarray, *ROWS, *TABLES])
_MOST_ITEMS, _MOST_NUMBERS, _MOST_IN_A_BUFFER = 256, 2**12, 2**18


class ChangedForGoodError(Exception):
    """Something that was too large to copy has changed since the mark."""


class _Large(NamedTuple):
    """It stands for a value that is not copied. `then` is its version, or its length."""

    value: Any
    then: int


class Marks:
    """Make one for each epoch, since it lists the model's parts only once."""

    def __init__(self, trainer: Trainer, helpers: Iterable[Any]) -> None:
        """`helpers` are further objects in which the user's code keeps state."""
        module, fit = trainer.lightning_module, trainer.fit_loop
        loop, logging = fit.epoch_loop, trainer._logger_connector
        self._results, self._layers = loop._results, list(module.modules())
        self._weights = list(module.parameters())
        self._metrics = [each for each in self._layers if isinstance(each, Metric)]
        self._buffers = _Buffers(self._layers)
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        theirs = (each for each in callbacks if not type(each).__module__.startswith("livefit."))
        self._users = list(map(vars, [module, *theirs, *helpers]))
        self._users = list({id(each): each for each in self._users}.values())
        counters = loop.batch_progress, fit.epoch_progress
        owners = [
            *(trainer, trainer.state, loop, logging, loop.batch_progress),
            *(tracker for each in counters for tracker in (each.total, each.current)),
            *(each.scheduler for each in trainer.lr_scheduler_configs),
        ]
        groups = [group for each in trainer.optimizers for group in each.param_groups]
        self._flat: list[Any] = [*map(vars, owners), *groups, logging._callback_metrics]

    def mark(self) -> None:
        flat: list[Any] = [*self._flat, self._results, *map(vars, self._results.values())]
        self._tables = [(each, dict.copy(each)) for each in flat]
        self._tables += [(each, _kept_attributes(each)) for each in self._users]
        for metric in self._metrics:
            states = {name: _kept(each) for name, each in metric.metric_state.items()}
            self._tables.append((vars(metric), vars(metric) | states))
        self._buffers.mark()
        self._modes = [each.training for each in self._layers]
        self._trained = [each.requires_grad for each in self._weights]
        self._versions = [each._version for each in self._weights]

    def are_weights_unchanged(self) -> bool:
        return self._versions == [each._version for each in self._weights]

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Afterwards all is as the failure left it, which is what a debugger should see."""
        tables = [
            (table, _found(before)) for table, before in self._tables + self._buffers.tables()
        ]
        with ExitStack() as redo:
            for owners, name, before in (
                (self._layers, "training", self._modes),
                (self._weights, "requires_grad", self._trained),
            ):
                for owner, value in zip(owners, before, strict=True):
                    if getattr(owner, name) != value:
                        redo.callback(setattr, owner, name, not value)
                        setattr(owner, name, value)
            for table, before in tables:
                redo.callback(_refill, table, dict.copy(table))
                _refill(table, before)
            yield


class _Buffers:
    """Batch norm changes its buffers in `forward`. One call copies all of those of a dtype."""

    def __init__(self, layers: list[torch.nn.Module]) -> None:
        self._tables = [each._buffers for each in layers if each._buffers]
        self._live: list[Any] = []
        self._copies: dict[int, Any] = {}
        self._groups: dict[Any, tuple[list[Any], list[Any]]] = {}

    def mark(self) -> None:
        self._names = list(map(dict.copy, self._tables))
        live = [each for table in self._tables for each in table.values()]
        is_same = len(live) == len(self._live) and all(map(operator.is_, live, self._live))
        if not (is_same and self._refresh()):
            self._copy_anew(live)

    def tables(self) -> list[tuple[Any, dict[str, object]]]:
        return [
            (table, {name: self._copies.get(id(each), each) for name, each in before.items()})
            for table, before in zip(self._tables, self._names, strict=True)
        ]

    def _refresh(self) -> bool:
        try:
            for copies, originals in self._groups.values():
                with torch.no_grad():
                    torch._foreach_copy_(copies, originals)
        except RuntimeError:  # one has been resized
            return False
        for key, each in self._large.items() if self._live else ():
            self._copies[key] = _Large(each, version_of(each))
        return True

    def _copy_anew(self, live: list[Any]) -> None:
        self._live, self._copies, self._groups = live, {}, {}
        self._large: dict[int, Any] = {}
        for each in live:
            if type(each) is not torch.Tensor:  # None, or one that has yet to be made
                continue
            if each.layout == torch.strided and each.numel() <= _MOST_IN_A_BUFFER:
                copies, originals = self._groups.setdefault((each.dtype, each.device), ([], []))
                copies.append(self._copies.setdefault(id(each), each.detach().clone()))
                originals.append(each)
            else:
                self._large[id(each)], self._copies[id(each)] = each, _Large(each, version_of(each))


def _kept_attributes(attributes: dict[str, object]) -> dict[str, object]:
    return attributes | {
        name: _kept(value)
        for name, value in attributes.items()
        if type(value) in _CHANGEABLE and name not in _TORCHS
    }


def _kept(value: Any, depth: int = 2) -> Any:
    kind = type(value)
    if kind is torch.Tensor:
        is_small = value.numel() <= _MOST_NUMBERS
        return value.detach().clone() if is_small else _Large(value, version_of(value))
    if kind is np.ndarray:
        return value.copy() if value.size <= _MOST_NUMBERS else value
    if not (depth and kind in _CHANGEABLE):
        return value
    if len(value) > _MOST_ITEMS:
        return _Large(value, len(value))
    kept = copy(value)
    for key, each in value.items() if kind in TABLES else ():
        kept[key] = _kept(each, depth - 1)
    return kept


def _found(kept: Any, depth: int = 3) -> Any:
    """A long list is taken to have grown at its end, if it has changed."""
    if type(kept) is _Large:
        value, then = kept
        now = version_of(value) if torch.is_tensor(value) else len(value)
        if now != then and not (type(value) is list and now > then):
            raise ChangedForGoodError
        return value if now == then else value[:then]
    if not (depth and type(kept) in TABLES and len(kept)):
        return kept
    found = copy(kept)
    for key, each in kept.items():
        found[key] = _found(each, depth - 1)
    return found


def _refill(table: dict[str, object], content: dict[str, object]) -> None:
    table.clear()
    table.update(content)
