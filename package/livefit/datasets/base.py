"""The base class of livefit's datasets, and subsets of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

import numpy as np
from torch.utils.data import Dataset

from livefit.arrays.numbers import require
from livefit.datasets.wrappers import subset_file_numbers, with_whole_traces
from livefit.errors import OptionError
from livefit.hooks import call_hook

Sample = TypeVar("Sample", covariant=True)


class IndexedDataset(Dataset[Sample], ABC):
    """A map-style dataset. Subclasses give `__len__` and `__getitem__`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Sample: ...

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def get_subset(self, indices: Iterable[int] | slice) -> "Subset[Sample]":
        """Select samples without copying them, by a list of indices, a slice or a mask."""
        return Subset(self, indices)

    def positioned(self, *, random: bool) -> Self:
        """Return the same data for training or, with nothing drawn at `random`, for validation."""
        return self

    def livefit_positioned(self, random: bool) -> Self:
        return self.positioned(random=random)


class Subset(IndexedDataset[Sample]):
    """Some samples of any map-style dataset."""

    def __init__(self, dataset: Any, indices: Iterable[int] | slice) -> None:
        self.dataset = dataset
        self.indices = _checked(indices, len(dataset))

    @property
    def time_axis(self) -> int:
        return self.dataset.time_axis

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Sample:
        return self.dataset[self.indices[index]]

    def get_subset(self, indices: Iterable[int] | slice) -> "Subset[Sample]":
        chosen = [self.indices[index] for index in _checked(indices, len(self))]
        is_ours = isinstance(self.dataset, IndexedDataset)
        return self.dataset.get_subset(chosen) if is_ours else Subset(self.dataset, chosen)

    def positioned(self, *, random: bool) -> Self:
        if not isinstance(self.dataset, IndexedDataset):
            return self
        return type(self)(self.dataset.positioned(random=random), self.indices)

    def livefit_selection(self) -> tuple[Any, Any]:
        return self.dataset, self.indices

    def livefit_with_whole_traces(self) -> Any:
        """Only a subset of everything can follow, since other patches have other numbers."""
        is_everything = self.indices == range(len(self.dataset))
        return Subset(with_whole_traces(self.dataset), slice(None)) if is_everything else self

    def livefit_on_device(self, device: str) -> Any:
        moved = call_hook(self.dataset, "on_device", device)
        return moved if isinstance(moved, str | None) else Subset(moved, self.indices)

    def livefit_is_plain(self) -> bool:
        return call_hook(self.dataset, "is_plain", default=False)

    def livefit_batch_reader(self) -> Callable[[Iterable[int]], Any] | None:
        read = call_hook(self.dataset, "batch_reader")
        return read and (lambda indices: read(self.indices[index] for index in indices))

    def livefit_file_numbers(self) -> Any:
        return subset_file_numbers(self)

    def __repr__(self) -> str:
        whole = type(self.dataset).__name__
        return f"<Subset: {len(self)} of the {len(self.dataset)} samples of a {whole}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Subset, (self.dataset, self.indices)


def _checked(indices: Iterable[int] | slice, count: int) -> range | list[int]:
    if isinstance(indices, slice):
        return range(count)[indices]
    if isinstance(indices, range) and 0 <= indices.start < indices.stop <= count:
        return indices
    numbers = np.array(list(indices) if isinstance(indices, Iterable) else None)
    if numbers.dtype == bool and numbers.shape == (count,):
        return numbers.nonzero()[0].tolist()
    is_list = numbers.ndim == 1 and (not numbers.size or numbers.dtype.kind in "iu")
    require(is_list, "indices", indices, "a list of whole numbers")
    outside = numbers[(numbers < -count) | (numbers >= count)]
    if outside.size:
        raise OptionError(f"There is no sample {outside[0]}. Choose from 0 to {count - 1}.")
    return [number % count for number in numbers.tolist()]
