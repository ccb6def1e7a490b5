"""Reading a few samples of a dataset, from which a model sets itself up."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from livefit.errors import DataError

Supervised = Any  # that class imports the modules which work on it
Pairs = Sequence[tuple[Tensor, Tensor]]

STREAM_SAMPLES = 64
_SAMPLES, _VALUES = 256, 2**24


def sample_pairs(dataset: Any) -> Pairs:
    """Read some (input, target) pairs, spread evenly over a dataset."""
    if not isinstance(first := dataset[0], tuple | list) or len(first) < 2:
        raise DataError(
            f"This model trains on (input, target) pairs, but a sample is a {type(first).__name__}."
            " Make the dataset return two items per sample."
        )
    count = min(len(dataset), _SAMPLES, max(8, _VALUES // torch.as_tensor(first[0]).numel()))
    indices = np.linspace(0, len(dataset) - 1, count).round().astype(int).tolist()
    samples = (dataset[index] for index in indices)
    return [(torch.as_tensor(each[0]).cpu(), torch.as_tensor(each[1]).cpu()) for each in samples]
