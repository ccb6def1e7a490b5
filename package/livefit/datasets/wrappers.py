"""Calling a dataset's hooks through torch's `Subset`, `ConcatDataset` and `DataLoader`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, DataLoader, Subset

from livefit.hooks import call_hook


def load_parts(data: Any) -> None:
    if isinstance(data, DataLoader | Subset):
        load_parts(data.dataset)
    elif isinstance(data, ConcatDataset):
        for part in data.datasets:
            load_parts(part)
    else:
        call_hook(data, "load")


def with_whole_traces(data: Any) -> Any:
    if type(data) is ConcatDataset:
        return ConcatDataset(list(map(with_whole_traces, data.datasets)))
    return call_hook(data, "with_whole_traces", default=data)


def file_numbers(data: Any) -> NDArray[np.intp] | None:
    if isinstance(data, Subset):
        return subset_file_numbers(data)
    return call_hook(data, "file_numbers")


def subset_file_numbers(subset: Any) -> NDArray[np.intp] | None:
    numbers = file_numbers(subset.dataset)
    return None if numbers is None else numbers[np.asarray(subset.indices, np.intp)]
