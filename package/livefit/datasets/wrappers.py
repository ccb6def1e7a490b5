"""Calling a dataset's hooks through torch's `Subset`, `ConcatDataset` and `DataLoader`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, DataLoader, Subset

from livefit.hooks import call_hook
from livefit.tasks.surveys import all_answers


def load_parts(data: Any) -> None:
    all_answers(data.dataset if isinstance(data, DataLoader) else data, "load")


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
