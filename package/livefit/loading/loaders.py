"""Loaders whose batches depend only on the seed, the epoch and the place in it."""

import logging
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler, Subset, default_collate

from livefit.hooks import Source, call_hook
from livefit.lightning_packages import is_a
from livefit.loading.samplers import DividedBatches, Ranks, TrainingBatches, divide
from livefit.loading.samples import Batches, Samples
from livefit.loading.seeding import derive_seed
from livefit.runs.settings import Settings
from livefit.tasks.surveys import all_answers

_log = logging.getLogger(__name__)
_NO_HOOK = "it takes one PairedDataset, or a dataset with livefit_on_device."
KEPT_OPTIONS = (
    "num_workers",
    "collate_fn",
    "worker_init_fn",
    "persistent_workers",
    "prefetch_factor",
    "timeout",
    "multiprocessing_context",
)
_QUICKEST_START = "fork" if sys.platform == "linux" else None


class Loader:
    """A wrapper around a DataLoader, so that Lightning does not replace the sampler."""

    is_repeated = False
    """Whether rank 0 has these very samples too."""

    def __init__(
        self, samples: Samples, read_from: Samples | Batches, batches: Any, **options: Any
    ) -> None:
        self.samples, self.batches = samples, batches
        self.dataset, self.batch_size = samples.source, options.pop("batch_size")
        self.num_workers = options["num_workers"]
        self.collate_fn = options.get("collate_fn", default_collate)
        if self.num_workers:
            start = options.get("multiprocessing_context") or _QUICKEST_START
            options = {"persistent_workers": True, **options, "multiprocessing_context": start}
        if isinstance(read_from, Batches):
            options.update(sampler=batches, batch_size=None, collate_fn=None)
        else:
            options.update(batch_sampler=batches)
        # Without workers the batches may be on the GPU already, and torch's pinning refuses those.
        self._pins = not self.num_workers and options.pop("pin_memory")
        self._loader: Any = DataLoader(read_from, generator=torch.Generator(), **options)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return map(_pinned, self._loader) if self._pins else iter(self._loader)


def _pinned(batch: Any) -> Any:
    if isinstance(batch, torch.Tensor):
        return batch.pin_memory() if batch.is_cpu and batch.layout == torch.strided else batch
    if type(batch) is dict:
        return {name: _pinned(each) for name, each in batch.items()}
    return type(batch)(map(_pinned, batch)) if type(batch) in (list, tuple) else batch


def source_of(loader: Any) -> Source:
    samples = loader.samples if isinstance(loader, Loader) else getattr(loader, "dataset", None)
    return Source(samples, getattr(loader, "collate_fn", None))


@dataclass(frozen=True)
class Reading:
    """What the job's options say about reading one of its datasets."""

    batch_size: int | None = None
    """This overrules the loader's own batch size, and the trainer's."""
    overfits: bool = False
    resident: bool = False
    shares_out: bool = True
    heeds_generator: bool = True
    sample_ndim: int | None = None
    """How many axes the model takes in one sample, if it tells."""


_PLAINLY = Reading()


def are_loaders(data: Any) -> bool:
    """Whether it is several loaders, in one of the forms that Lightning takes."""
    if isinstance(data, list | tuple | dict):
        first = next(iter(data.values() if isinstance(data, dict) else data), None)
        return isinstance(first, DataLoader)
    return is_a(data, "utilities.CombinedLoader")


def flattened(data: Any) -> list[Any]:
    """Return the loaders in a list, a dict or a CombinedLoader. Other data stands alone."""
    if not are_loaders(data):
        return [data]
    return CombinedLoader(getattr(data, "iterables", data)).flattened


def make_loader(
    data: Any,
    settings: Settings,
    group: Ranks,
    *,
    gpu: bool,
    reading: Reading = _PLAINLY,
    place: Callable[[], tuple[int, int]] | None = None,
) -> Any:
    """Make a training loader if `place` is given, and otherwise one for validation."""
    options: dict[str, Any] = {"num_workers": settings.num_workers, "pin_memory": gpu}
    batch_size, shuffle, drop_last = settings.batch_size, settings.shuffle, False
    seed = settings.seed
    if isinstance(data, DataLoader):
        if not is_plain(data) or (group.size > 1 and not reading.shares_out):
            return data
        options.update({name: getattr(data, name) for name in KEPT_OPTIONS})
        if reading.heeds_generator and (generator := getattr(data.sampler, "generator", None)):
            seed = derive_seed(seed, generator.initial_seed())
        batch_size, drop_last = data.batch_size or 1, data.drop_last
        shuffle, data = isinstance(data.sampler, RandomSampler), data.dataset
    batch_size = options["batch_size"] = reading.batch_size or batch_size
    shuffle = shuffle and not reading.overfits
    data = call_hook(data, "positioned", place is not None and not reading.overfits, default=data)

    if shares := divide(data, group.size, training=place is not None):
        data = Subset(data, shares[group.rank].tolist())

    batches: Any
    is_too_small = place is None and not shares and len(data) < group.size
    if place is not None and shares:
        sizes = [len(share) for share in shares]
        batches = DividedBatches(sizes, batch_size, shuffle, seed, group.rank, place)
    elif place is not None:
        batches = TrainingBatches(len(data), batch_size, shuffle, drop_last, seed, group, place)
    else:
        takes_all = shares or is_too_small  # a rank with no batch would skip the validation
        share = range(len(data)) if takes_all else range(group.rank, len(data), group.size)
        keys, batch_size = [(0, index) for index in share], _largest_batch(data, batch_size)
        batches = [keys[at : at + batch_size] for at in range(0, len(keys), batch_size)]
        batches = [each for each in batches if not drop_last or len(each) == batch_size]
    samples = Samples(data, settings, reading.sample_ndim)
    read_from: Any = samples
    only_stacks = options.get("collate_fn", default_collate) is default_collate
    if reading.resident and (moved := _on_device(data, gpu=gpu)):
        read_from = Samples(moved, replace(settings, unsqueeze_dim=None))
        options.update(num_workers=0, pin_memory=False, timeout=0)
        options.update(persistent_workers=False, prefetch_factor=None)
    elif settings.unsqueeze_dim is not None:
        only_stacks = False
    if only_stacks and (read := call_hook(read_from.source, "batch_reader")):
        read_from = Batches(read_from, read)
    loader = Loader(samples, read_from, batches, **options)
    loader.is_repeated = is_too_small and group.rank > 0
    return loader


def _largest_batch(data: Any, wanted: int) -> int:
    """Whole sections are larger than patches, and those of joined surveys may not stack."""
    sizes = [each.largest_batch for each in all_answers(data, "facts") if each.largest_batch]
    return 1 if len(sizes) > 1 else min([wanted, *sizes])


def _on_device(data: Any, *, gpu: bool) -> Any:
    moved = call_hook(data, "on_device", "cuda" if gpu else "cpu")
    moved = _NO_HOOK if moved is None else moved
    if isinstance(moved, str):
        _log.warning("data_on_device is left out: %s", moved)
        return None
    return moved


def is_plain(loader: DataLoader[Any]) -> bool:
    """Whether it only batches, and perhaps shuffles, a whole map-style dataset."""
    sampler: Any = loader.sampler
    return (
        type(loader) is DataLoader
        and loader.batch_size is not None
        and type(sampler) in (SequentialSampler, RandomSampler)
        and not getattr(sampler, "replacement", False)
        and len(sampler) == len(sampler.data_source)
    )
