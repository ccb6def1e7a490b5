"""Single samples, as a rank reads them from the user's dataset."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from livefit.arrays.lazy import LazyArray
from livefit.errors import OptionError
from livefit.hooks import call_hook
from livefit.loading.seeding import seed_host, seed_torch
from livefit.runs.settings import Settings

Key = tuple[int, int]
"""An epoch and an index."""


class Samples(Dataset[Any]):
    """A dataset whose own randomness is seeded per sample, in whichever process reads it."""

    def __init__(self, source: Any, settings: Settings, whole_ndim: int | None = None) -> None:
        """An element that has `whole_ndim` axes already is not given another by `unsqueeze_dim`."""
        self.source, self._settings, self.whole_ndim = source, settings, whole_ndim
        self.is_plain = call_hook(source, "is_plain", default=False)

    def __len__(self) -> int:
        return len(self.source)

    def livefit_selection(self) -> tuple[Any, range]:
        return self.source, range(len(self))

    def seed(self, epoch: int, index: int) -> None:
        """Set the random state that this sample is drawn with."""
        seed = seed_torch if self.is_plain else seed_host
        seed(self._settings.seed, "sample", epoch, index)

    def __getitem__(self, key: Key | int) -> Any:
        epoch, index = key if isinstance(key, tuple) else (-1, key)
        if epoch >= 0:
            self.seed(epoch, index)
        sample = self.source[index] if self.is_plain else _each(_in_memory, self.source[index])
        return sample if self._settings.unsqueeze_dim is None else _each(self._unsqueezed, sample)

    def _unsqueezed(self, item: Any) -> Any:
        axis = self._settings.unsqueeze_dim or 0
        if not isinstance(item, torch.Tensor | int | float) and not hasattr(item, "__array__"):
            return item
        item = item if isinstance(item, torch.Tensor) else np.asarray(item)
        if item.ndim == self.whole_ndim:
            return item
        if not -item.ndim - 1 <= axis <= item.ndim:
            raise OptionError(
                f"unsqueeze_dim={axis} is no axis for an element of shape {tuple(item.shape)}. "
                "It counts within one sample, so a channel axis in front is unsqueeze_dim=0."
            )
        return item.unsqueeze(axis) if torch.is_tensor(item) else np.expand_dims(item, axis)


class Batches(Dataset[Any]):
    """Read a whole batch in one call, through the dataset's `livefit_batch_reader`."""

    def __init__(self, samples: Samples, read: Callable[[Iterator[int]], Any]) -> None:
        self._samples, self._read = samples, read

    def __getitem__(self, keys: Sequence[Key]) -> Any:
        def indices() -> Iterator[int]:
            for epoch, index in keys:
                self._samples.seed(epoch, index)
                yield index

        return self._read(indices())


def parts_of(tree: Any) -> list[Any]:
    """Return all that lies in nested lists, tuples and dicts, but for None."""
    if isinstance(tree, Mapping):
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        return [part for each in tree for part in parts_of(each)]
    return [] if tree is None else [tree]


def _each(change: Callable[[Any], Any], sample: Any) -> Any:
    """Apply `change` to each element. A sample that needs no change keeps its own class."""
    if not isinstance(sample, dict | tuple | list):
        return change(sample)
    old = list(sample.values()) if isinstance(sample, dict) else sample
    new = [_each(change, item) for item in old]
    if all(after is before for after, before in zip(new, old, strict=True)):
        return sample
    if isinstance(sample, dict):
        return dict(zip(sample, new, strict=True))
    if isinstance(sample, list):
        return new
    return getattr(sample, "_make", tuple)(new)  # a named tuple keeps its names


def _in_memory(item: Any) -> Any:
    """Convert Dask, CuPy and lazy arrays to NumPy arrays that torch can batch."""
    if isinstance(item, torch.Tensor | str | int | float):
        return item
    arrays = sys.modules.get("dask.array")
    if arrays and isinstance(item, arrays.Array):
        # Compute in this thread: a forked loader worker has no thread pool, and a rank no client.
        item = item.compute(scheduler="synchronous")
    if hasattr(item, "get") and (
        hasattr(item, "__cuda_array_interface__") or type(item).__module__.startswith("cupy")
    ):
        item = item.get()
    elif isinstance(item, LazyArray) or hasattr(item, "coords"):  # the latter is xarray's
        item = np.asarray(item) if hasattr(item, "shape") else item
    if isinstance(item, np.ndarray):
        is_reversed = min(item.strides, default=0) < 0
        if is_reversed or not item.dtype.isnative or not item.flags.writeable:
            return np.array(item, item.dtype.newbyteorder("="), order="C")
    return item
