"""Predicting a few fixed samples now and then, for the dashboard's picture."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from copy import copy, deepcopy
from random import Random
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor
from torch.utils.data import IterableDataset, default_collate

from livefit.loading.loaders import source_of
from livefit.loading.seeding import own_randomness
from livefit.models.inference import evaluating
from livefit.rank.preview_pictures import as_pictures
from livefit.rank.preview_samples import is_classified_whole, liveliness, predict_sample
from livefit.rank.step_metrics import count_in_batch
from livefit.runs.previews import Previews

_SAMPLES, _CLASSIFIED, _CANDIDATES = 3, 8, 12
_CHOOSING_SECONDS = 2
_INTERVAL_SECONDS, _LONGEST_IDLE_SECONDS = 1.0, 10.0
_SHARE_OF_TIME = 0.01
_log = logging.getLogger(__name__)


class PreviewWriter(Callback):
    _failure_level = logging.WARNING

    def __init__(self, previews: Previews, on_delay: Callable[[float], None]) -> None:
        self._previews, self._on_delay = previews, on_delay
        self._batches: list[Any] | None = None
        """Each batch has one sample, so that a preview needs less memory than a step."""
        self._time_is_last = False
        self._due, self._began = -math.inf, time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        if time.monotonic() >= self._due:
            self.take(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.take(trainer)

    def take(self, trainer: Trainer) -> None:
        if self._batches == []:
            return
        start, module = time.monotonic(), trainer.lightning_module
        try:
            with own_randomness(module.device, "preview"), self._isolating(module):
                self._batches = self._batches or self._choose(trainer)
                with trainer.precision_plugin.forward_context():
                    samples = [predict_sample(module, batch) for batch in self._batches]
            preview = as_pictures(samples, module, self._time_is_last)
        except Exception as error:  # not every model's output can be drawn
            cause = f"{type(error).__name__}: {error}"
            _log.log(self._failure_level, "No previews for this model: %s", cause)
            self._batches, self._due = [], math.inf
            self._on_delay(time.monotonic() - start)
            return
        with suppress(OSError):  # the next checkpoint reports a full disk
            self._previews.write(trainer.global_step, preview)
        end = time.monotonic()
        cost = end - start if math.isfinite(self._due) else 0  # the first call warms up
        idle = min(_LONGEST_IDLE_SECONDS, (end - self._began) / 60)  # a long run changes slowly
        self._due = end + max(_INTERVAL_SECONDS, idle, cost / _SHARE_OF_TIME)
        self._on_delay(end - start)

    def _isolating(self, module: LightningModule) -> AbstractContextManager[None]:
        return evaluating(module)

    def _choose(self, trainer: Trainer) -> list[Any]:
        """Choose the samples whose targets vary most.

        A survey's first patch is often only water.
        """
        loader: Any = trainer.val_dataloaders or trainer.train_dataloader
        dataset = source_of(loader[0] if isinstance(loader, list | tuple) else loader).samples
        if isinstance(dataset, IterableDataset):
            raise ValueError("reading from a stream would take samples from training")
        self._time_is_last = _time_is_last(dataset)
        indices = np.unique(np.linspace(0, len(dataset) - 1, _CANDIDATES).round().astype(int))
        batches: list[Any] = []
        deadline = time.monotonic() + _CHOOSING_SECONDS
        for index in indices.tolist():
            if len(batches) < _SAMPLES or time.monotonic() < deadline:
                batches.append(default_collate([dataset[index]]))
                batches = sorted(batches, key=liveliness, reverse=True)[: _wanted(batches[0])]
        return batches


class TracelessPreviewWriter(PreviewWriter):
    """Previews that cannot change a result, even if the data or `forward` keep a state.

    They read no sample of their own, and `forward` works on copies of the model's state.
    """

    _failure_level = logging.DEBUG  # the user's terminal shows this rank's output

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._keep(batch)

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, number: int
    ) -> None:
        self._keep(batch)

    def take(self, trainer: Trainer) -> None:
        if self._batches is not None:
            super().take(trainer)

    def _keep(self, batch: Any) -> None:
        if self._batches is None:
            self._batches = []
            with suppress(Exception):  # not every batch can be cut into samples
                count = min(
                    _wanted(apply_to_collection(batch, Tensor, _cut, 0)), count_in_batch(batch)
                )
                self._batches = [apply_to_collection(batch, Tensor, _cut, n) for n in range(count)]

    @contextmanager
    def _isolating(self, module: LightningModule) -> Iterator[None]:
        tensors = [(each, each.data) for each in (*module.parameters(), *module.buffers())]
        attributes = [(vars(layer), dict(vars(layer))) for layer in module.modules()]
        try:
            for tensor, values in tensors:
                tensor.data = values.clone()
            for own, before in attributes:
                own.update({name: _copied(each) for name, each in before.items()})
            with evaluating(module), redirect_stdout(None):
                yield
        finally:
            for own, before in attributes:
                own.clear()
                own.update(before)
            for tensor, values in tensors:
                tensor.data = values


def _wanted(batch: Any) -> int:
    return _CLASSIFIED if is_classified_whole(batch) else _SAMPLES


def _cut(tensor: Tensor, number: int) -> Tensor:
    return tensor[number : number + 1].detach().cpu().clone() if tensor.ndim else tensor


def _copied(value: Any) -> Any:
    if isinstance(value, torch.Generator | np.random.Generator | np.random.RandomState | Random):
        return deepcopy(value)
    if isinstance(value, Tensor):
        return value.detach().clone()
    return copy(value) if isinstance(value, list | dict | set | deque) else value


def _time_is_last(dataset: Any) -> bool:
    while dataset is not None and not hasattr(dataset, "time_axis"):
        dataset = getattr(dataset, "source", getattr(dataset, "dataset", None))
    return getattr(dataset, "time_axis", None) == -1
