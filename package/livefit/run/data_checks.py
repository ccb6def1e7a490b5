"""Refusing data that cannot train, before a run is made."""

import os
from collections.abc import Sized
from typing import Any

from lightning.pytorch.utilities.data import sized_len
from torch.utils.data import DataLoader, Dataset, IterableDataset

from livefit.arrays.images.masks import check_one_mapping
from livefit.arrays.lazy import LazyArray
from livefit.datasets.wrappers import load_parts
from livefit.errors import DataError
from livefit.hooks import call_hook
from livefit.lightning_packages import is_a
from livefit.loading.loaders import are_loaders, flattened
from livefit.tasks.surveys import all_answers


def check_data(train_data: Any, val_data: Any) -> None:
    if is_a(train_data, "LightningDataModule") and val_data is not None:
        raise DataError("A LightningDataModule brings its own validation data. Leave val_data out.")
    if is_a(val_data, "LightningDataModule"):
        raise DataError("A LightningDataModule is passed as train_data, and validates from there.")
    if train_data is None:
        raise DataError(
            "train_data is None. If the module makes its own loader, pass model.train_dataloader()."
        )
    check_dataset(train_data, "train_data")
    if val_data is not None:
        check_dataset(val_data, "val_data")
    check_one_mapping([*mappings_of(train_data), *mappings_of(val_data)])


def as_scored(model: Any, data: Any) -> Any:
    """Let the model cut a dataset to validate or test on. A loader is the user's own."""
    is_dataset = isinstance(data, Dataset)
    return call_hook(model, "scored_on", data, default=data) if is_dataset else data


def mappings_of(data: Any) -> list[Any]:
    """Return how each folder of masks in the data is read as classes."""
    datasets = (e.dataset if isinstance(e, DataLoader) else e for e in flattened(data))
    return [facts.mapping for each in datasets for facts in all_answers(each, "facts")]


def check_dataset(data: Any, name: str) -> None:
    if are_loaders(data):
        for loader in flattened(data):
            check_dataset(loader, name)
        return
    if isinstance(data, IterableDataset):
        raise DataError(f"{name} is an IterableDataset. Wrap it in a DataLoader.")
    is_indexed = hasattr(data, "__getitem__") and isinstance(data, Sized)
    is_bare = isinstance(data, str | os.PathLike | LazyArray)
    if is_bare or not (
        is_indexed or isinstance(data, DataLoader) or is_a(data, "LightningDataModule")
    ):
        raise DataError(
            f"{name} must be a dataset, a DataLoader or a LightningDataModule, but is a "
            f"{type(data).__name__}. For arrays and files, pass PairedDataset(inputs, targets)."
        )
    load_parts(data)  # outside a pipeline, nothing else calls a `Dataset`'s `load`
    if count_samples(data) == 0:
        raise DataError(f"{name} is empty. Check the files, filters or split that it comes from.")
    if isinstance(data, DataLoader) and name == "train_data" and sized_len(data) == 0:
        raise DataError(
            f"{name} gives no batch: its sampler is empty, or drop_last=True drops its only one. "
            "Lower its batch_size, or give it more samples."
        )


def count_samples(data: Any) -> int | None:
    if are_loaders(data):
        return None
    dataset = data.dataset if isinstance(data, DataLoader) else data
    return len(dataset) if isinstance(dataset, Sized) else None
