"""Which rank reads which samples, in an order that depends only on the seed and the place."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DistributedSampler

from livefit.datasets.wrappers import file_numbers
from livefit.errors import DataError, OptionError
from livefit.hooks import call_hook
from livefit.loading.samples import Key
from livefit.loading.seeding import derive_seed


class Ranks(Protocol):
    rank: int
    size: int


@dataclass
class TrainingBatches:
    """This rank's share of each global batch, which is the same for any number of ranks."""

    samples: int
    batch_size: int
    shuffle: bool
    drop_last: bool
    seed: int
    group: Ranks
    place: Callable[[], tuple[int, int]]
    """The current epoch, and the batches of it that were done before a resume."""

    def __len__(self) -> int:
        """Count the whole epoch, also after a resume. Lightning counts skipped batches as done."""
        batches = self.samples / (self.batch_size * self.group.size)
        return math.floor(batches) if self.drop_last else math.ceil(batches)

    def __iter__(self) -> Iterator[list[Key]]:
        epoch, done = self.place()
        order = _order(self.samples, self.shuffle, self.seed, epoch)
        size = self.batch_size * self.group.size
        for number in range(done, len(self)):
            batch = order[number * size : (number + 1) * size].tolist()
            # A rank with no sample left still has to step; its weight is 0.
            yield [(epoch, index) for index in batch[self.group.rank :: self.group.size] or batch]

    def weight(self, number: int) -> float:
        """Return the factor that makes the ranks' mean gradient the mean over the samples."""
        size = self.batch_size * self.group.size
        count = min(size, self.samples - number * size)
        return len(range(self.group.rank, count, self.group.size)) * self.group.size / count


@dataclass
class DividedBatches:
    """Batches of this rank's own samples. A rank with fewer samples takes smaller batches."""

    shares: list[int]
    """How many samples each rank has."""
    batch_size: int
    shuffle: bool
    seed: int
    rank: int
    place: Callable[[], tuple[int, int]]

    def __len__(self) -> int:
        return math.ceil(max(self.shares) / self.batch_size)

    def __iter__(self) -> Iterator[list[Key]]:
        epoch, done = self.place()
        order = _order(self.shares[self.rank], self.shuffle, self.seed, epoch, self.rank)
        for number in range(done, len(self)):
            batch = order[self._places(len(order), number)].tolist()
            yield [(epoch, index) for index in batch or [0]]  # a filler sample has weight 0

    def weight(self, number: int) -> float:
        counts = [len(self._places(share, number)) for share in self.shares]
        return counts[self.rank] * len(counts) / sum(counts)

    def _places(self, share: int, number: int) -> range:
        """The fullest rank takes whole batches, and the others keep pace with it."""
        most = max(self.shares)
        start, stop = (min(n * self.batch_size, most) * share // most for n in (number, number + 1))
        return range(start, stop)


def _order(count: int, shuffle: bool, seed: int, *place: int) -> NDArray[np.intp]:
    order = np.arange(count)
    if shuffle:
        np.random.default_rng(derive_seed(seed, "order", *place)).shuffle(order)
    return order


def divide(data: Any, ranks: int, *, training: bool) -> list[NDArray[np.intp]] | None:
    """Return each rank's indices into `data`, or None if any rank may read any sample."""
    if ranks == 1 or (files := file_numbers(data)) is None:
        return None
    found, numbers = np.unique(files, return_inverse=True)
    if len(found) >= ranks:
        return [np.flatnonzero(numbers % ranks == rank) for rank in range(ranks)]
    if training:
        raise DataError(
            f"div_data cannot give each of {ranks} ranks its own files: each field has only "
            f"{len(found)} to train on. Use fewer devices, or leave div_data out."
        )
    return None


def check_divided_once(loader: Any) -> None:
    """Refuse a DistributedSampler over one rank's share, since it would skip most of the share."""
    sampler, dataset = getattr(loader, "sampler", None), getattr(loader, "dataset", None)
    if call_hook(dataset, "is_share") and isinstance(sampler, DistributedSampler):
        raise OptionError(
            f"This {type(dataset).__name__} holds one rank's files already, and a "
            "DistributedSampler would divide them again. "
            "Pass use_distributed_sampler=False to the trainer."
        )
