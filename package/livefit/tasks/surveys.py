"""Telling which of several joined datasets each sample comes from."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset

from livefit.hooks import Cutting, call_hook


def selection_of(dataset: Any) -> tuple[Any, Any] | None:
    """If the dataset only picks samples of another, return that one and the indices."""
    if isinstance(dataset, Subset):
        return dataset.dataset, dataset.indices
    return call_hook(dataset, "selection")


def survey_numbers(dataset: Any) -> NDArray[np.intp] | None:
    """Return the index at which each sample's survey begins, or None if nothing was joined."""
    if selection := selection_of(dataset):
        numbers = survey_numbers(selection[0])
        return None if numbers is None else numbers[np.asarray(selection[1], np.intp)]
    if not isinstance(dataset, ConcatDataset) or len(dataset) != dataset.cumulative_sizes[-1]:
        return None
    parts, ends = [], [0, *dataset.cumulative_sizes]
    for part, (start, stop) in zip(dataset.datasets, pairwise(ends), strict=True):
        numbers = survey_numbers(part)
        parts.append(start + (np.zeros(stop - start, np.intp) if numbers is None else numbers))
    return np.concatenate(parts)


def cuttings_of(dataset: Any, dims: int | None) -> list[Cutting]:
    """Return how each dataset that was joined or picked from is cut, or [] unless all say so."""
    cuttings = [call_hook(part, "cutting", dims, indices) for part, indices in _parts_of(dataset)]
    return cuttings if all(cuttings) else []


def joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else ConcatDataset(parts)


def _parts_of(dataset: Any) -> list[tuple[Any, NDArray[np.intp] | None]]:
    """Return each dataset with its indices, or with None for all."""
    indices = np.arange(len(dataset))
    # A user's subclass may change the samples.
    while type(dataset) is Subset or type(dataset).__module__.startswith("livefit."):
        selection = selection_of(dataset)
        if selection is None:
            break
        dataset, indices = selection[0], np.asarray(selection[1], np.intp)[indices]
    if type(dataset) is not ConcatDataset:
        return [(dataset, None if np.array_equal(indices, np.arange(len(dataset))) else indices)]
    parts, ends = [], [0, *dataset.cumulative_sizes]
    for part, (start, stop) in zip(dataset.datasets, pairwise(ends), strict=True):
        if own := (indices[(start <= indices) & (indices < stop)] - start).tolist():
            parts += _parts_of(Subset(part, own))
    return parts


def all_answers(dataset: Any, hook: str) -> list[Any]:
    """Return what a hook says of the dataset, or of each that it is made of."""
    if (answer := call_hook(dataset, hook)) is not None:
        return [answer]
    if selection := selection_of(dataset):
        return all_answers(selection[0], hook)
    parts = dataset.datasets if isinstance(dataset, ConcatDataset) else []
    return [answer for part in parts for answer in all_answers(part, hook)]
