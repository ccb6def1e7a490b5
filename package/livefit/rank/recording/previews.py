"""Predicting a few fixed samples now and then, for the dashboard's picture."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from copy import copy, deepcopy
from random import Random
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor
from torch.utils.data import default_collate

from livefit.loading.loaders import Loader, source_of
from livefit.loading.seeding import own_randomness
from livefit.models.modes import evaluating
from livefit.rank.compat.torch_internals import forward_hooks
from livefit.rank.recording.preview_samples import (
    NoPictureError,
    as_pictures,
    is_classified_whole,
    liveliness,
    predict_sample,
)
from livefit.rank.recording.step_metrics import count_in_batch
from livefit.runs.recorded.previews import Previews

_SAMPLES, _CLASSIFIED, _CANDIDATES = 3, 8, 12
_CHOOSING_SECONDS = 2
_INTERVAL_SECONDS, _LONGEST_IDLE_SECONDS = 1.0, 10.0
_SHARE_OF_TIME = 0.01
_log = logging.getLogger(__name__)


class PreviewWriter(Callback):
    """Previews change no result, even if the data or `forward` keep a state.

    Samples are read from livefit's own loaders, which are seeded by position, and are otherwise
    cut from a passing batch. `forward` works on copies of the model's state.
    """

    def __init__(
        self, previews: Previews, on_delay: Callable[[float], None], *, is_quiet: bool = False
    ) -> None:
        """With `is_quiet`, the output of the user's program does not say why there is none."""
        self._previews, self._on_delay = previews, on_delay
        self._level = logging.DEBUG if is_quiet else logging.WARNING
        self._batches: list[Any] = []
        """Each batch has one sample, so that a preview needs less memory than a step."""
        self._are_final = self._time_is_last = False
        self._due, self._began = -math.inf, time.monotonic()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        loader: Any = trainer.val_dataloaders or trainer.train_dataloader
        loader = loader[0] if isinstance(loader, list | tuple) else loader
        self._time_is_last = time_is_last(source_of(loader).samples)
        if isinstance(loader, Loader):
            with self._giving_up_on_errors(), own_randomness(module.device, "preview"):
                self._batches, self._are_final = _choose(loader.samples), True

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        if time.monotonic() >= self._due:
            self.take(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, number: int
    ) -> None:
        if not (self._batches or self._are_final):
            self._keep(batch)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not self._are_final:
            self._are_final = True
            self._keep(batch)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.take(trainer)

    def take(self, trainer: Trainer) -> None:
        start, module = time.monotonic(), trainer.lightning_module
        if not self._batches:
            return
        if not all(map(_is_torchs, forward_hooks(module))):  # they would see the extra calls
            self._due = start + _LONGEST_IDLE_SECONDS
            return
        samples, times = [], []
        with self._giving_up_on_errors():
            with (
                own_randomness(module.device, "preview"),
                _on_a_copy(module),
                trainer.precision_plugin.forward_context(),
            ):
                for batch in self._batches:
                    began = time.monotonic()
                    samples.append(predict_sample(module, batch))
                    times.append(time.monotonic() - began)
            preview = as_pictures(samples, module, self._time_is_last)
            with suppress(OSError):  # the next checkpoint reports a full disk
                self._previews.write(trainer.global_step, preview)
        end = time.monotonic()
        cost = end - start - (max(times) - min(times) if times else 0)  # the first call warms up
        idle = min(_LONGEST_IDLE_SECONDS, (end - self._began) / 60)  # a long run changes slowly
        self._due = end + max(_INTERVAL_SECONDS, idle, cost / _SHARE_OF_TIME)
        self._on_delay(end - start)

    def _keep(self, batch: Any) -> None:
        with self._giving_up_on_errors():
            wanted = _wanted(apply_to_collection(batch, Tensor, _cut, 0))
            numbers = range(min(wanted, count_in_batch(batch)))
            self._batches = [apply_to_collection(batch, Tensor, _cut, n) for n in numbers]

    @contextmanager
    def _giving_up_on_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # not every batch has samples, and not every output a picture
            self._batches, self._are_final = [], True
            level = logging.DEBUG if isinstance(error, NoPictureError) else self._level
            _log.log(level, "No previews for this model: %s: %s", type(error).__name__, error)


def _choose(dataset: Any) -> list[Any]:
    """Choose the samples whose targets vary most. A survey's first patch is often only water."""
    indices = np.unique(np.linspace(0, len(dataset) - 1, _CANDIDATES).round().astype(int))
    batches: list[Any] = []
    deadline = time.monotonic() + _CHOOSING_SECONDS
    for index in indices.tolist():
        if len(batches) < _SAMPLES or time.monotonic() < deadline:
            batches.append(default_collate([dataset[index]]))
            batches = sorted(batches, key=liveliness, reverse=True)[: _wanted(batches[0])]
    return batches


@contextmanager
def _on_a_copy(module: LightningModule) -> Iterator[None]:
    tensors = [(each, each.data) for each in (*module.parameters(), *module.buffers())]
    attributes = [(vars(layer), dict(vars(layer))) for layer in module.modules()]
    try:
        for tensor, values in tensors:
            tensor.data = values.clone()
        for own, before in attributes:
            own.update({name: _copied(each) for name, each in before.items()})
        with evaluating(module), redirect_stdout(None), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for own, before in attributes:
            own.clear()
            own.update(before)
        for tensor, values in tensors:
            tensor.data = values


def _is_torchs(hook: Any) -> bool:
    """Such as those of pruning and of lazy layers, which only work on the layer itself."""
    return str(getattr(hook, "__module__", "")).startswith("torch.")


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


def time_is_last(dataset: Any) -> bool:
    while dataset is not None and not hasattr(dataset, "time_axis"):
        dataset = getattr(dataset, "source", getattr(dataset, "dataset", None))
    return getattr(dataset, "time_axis", None) == -1
