"""Reading the samples of any loader one at a time, each with its number and its name."""

from bisect import bisect_right
from itertools import islice
from typing import Any

from torch.utils.data import ConcatDataset, DataLoader, IterableDataset

from livefit.errors import DataError
from livefit.hooks import call_hook
from livefit.loading.loaders import KEPT_OPTIONS, Loader
from livefit.tasks.surveys import selection_of


def singly(loader: Any, limit: float) -> tuple[Any, list[tuple[int, str]]]:
    """Return a loader of single samples, and the index and name of each, unless it is a stream.

    Samples of one name follow each other. A stream may be endless, so it ends where a `limit` of
    so many batches would have ended it.
    """
    is_ours = isinstance(loader, Loader)
    is_torchs = getattr(type(loader), "__iter__", None) is DataLoader.__iter__
    if not (is_ours or (is_torchs and loader.batch_sampler is not None)):
        raise DataError(
            f"This {type(loader).__name__} gives whole batches, so its samples cannot be scored "
            "one by one. Pass a dataset of single samples as data."
        )
    dataset = loader.dataset
    if isinstance(dataset, IterableDataset):
        most = limit * loader.batch_size if isinstance(limit, int) and limit else None
        return islice(DataLoader(dataset, collate_fn=loader.collate_fn), most), []
    if is_ours or loader.batch_size:
        indices = range(len(dataset)) if is_ours else loader.sampler
    else:
        indices = [index for batch in loader.batch_sampler for index in batch]
    named: dict[object, list[tuple[int, str]]] = {}
    for index in sorted(set(map(int, indices))):
        name = _name_of(dataset, index)
        named.setdefault(name or index, []).append((index, name))
    order = [each for group in named.values() for each in group]
    if is_ours:
        loader.batches[:] = [[(0, index)] for index, _ in order]
        return loader, order
    options = {name: getattr(loader, name) for name in KEPT_OPTIONS}
    return DataLoader(dataset, batch_sampler=[[index] for index, _ in order], **options), order


def _name_of(dataset: Any, index: int) -> str:
    if name := call_hook(dataset, "sample_name", index):
        return str(name)
    if selection := selection_of(dataset):
        return _name_of(selection[0], int(selection[1][index]))
    if type(dataset) is not ConcatDataset:
        return ""
    part = bisect_right(dataset.cumulative_sizes, index)
    name = _name_of(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    return name and f"{name} (part {part + 1})"
