"""What the two tasks of `Supervised` share, which are in `values` and `classes`.

A task is a view of the model. It keeps no state, since the model is what runs store.
"""

from collections.abc import Sequence
from copy import deepcopy
from itertools import islice
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from livefit.errors import DataError
from livefit.hooks import Geometry
from livefit.models.modes import evaluating
from livefit.tasks.class_options import TargetKind
from livefit.tasks.surveys import cuttings_of, joined

Supervised = Any  # that class imports the modules which work on it
Pairs = Sequence[tuple[Tensor, Tensor]]

Finding = tuple[TargetKind | None, str]
"""The kind that the sampled targets were found to be, and their values in words."""

_SAMPLES, _STREAM_SAMPLES, _VALUES = 256, 64, 2**24


class Outputs(TypedDict):
    loss: Tensor
    prediction: Tensor
    target: Tensor
    skipped: NotRequired[bool]


class Notes(TypedDict, total=False):
    """What a model found out before its first step. Checkpoints store it."""

    remarks: dict[str, str]
    found: Finding
    unchecked: bool


def readable(dataset: Any) -> Any:
    """Only the first samples of a stream can be looked at."""
    is_stream = isinstance(dataset, IterableDataset)
    return list(islice(dataset, _STREAM_SAMPLES)) if is_stream else dataset


def sample_pairs(dataset: Any) -> Pairs:
    """Read some (input, target) pairs, spread evenly over a dataset."""
    first = dataset[0]
    if not isinstance(first, tuple | list) or len(first) < 2:
        raise DataError(
            f"This model trains on (input, target) pairs, but a sample is a {type(first).__name__}."
            " Make the dataset return two items per sample."
        )
    count = min(len(dataset), _SAMPLES, max(8, _VALUES // torch.as_tensor(first[0]).numel()))
    indices = np.linspace(0, len(dataset) - 1, count).round().astype(int).tolist()
    samples = (dataset[index] for index in indices)
    return [(torch.as_tensor(each[0]).cpu(), torch.as_tensor(each[1]).cpu()) for each in samples]


def held_out(
    model: Supervised, data: Any, geometry: Geometry | None, *, marks_gaps: bool, takes_nan: bool
) -> Any:
    """Cut data as `predict` will. What is not ours, or has masks that are not NaN, stays."""
    cuttings = cuttings_of(data, None if geometry is None else geometry.dims)
    if cuttings and geometry is None:
        sample = data[0][0]
        sizes = {each.space for each in cuttings} - {each.shape for each in cuttings}
        if all(_keeps_size(model, len(sample), size) for size in sorted(sizes)[:2]):
            geometry = Geometry(sample.ndim - 1, len(sample))
        elif not takes_nan:  # that is what keeps a sample from counting twice
            return data
    parts = [each.held_out(geometry, marks_gaps) for each in cuttings]
    return joined(parts) if parts and all(parts) else data


def _keeps_size(model: Any, channels: int, size: tuple[int, ...]) -> bool:
    """Try it without any values, which costs nothing and leaves the model as it is."""
    try:
        trial = deepcopy(model).to("meta")
        with evaluating(trial):
            return trial(torch.empty(1, channels, *size, device="meta")).shape[2:] == size
    except Exception:  # whatever a user's network raises, it is then given the dataset's patches
        return False
