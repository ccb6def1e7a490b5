"""Telling one set of data from another, by its length and by a few of its samples."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from livefit.loading.loaders import flattened
from livefit.loading.seeding import own_randomness
from livefit.runs.test_results import TestedData

_LOOKED_AT = 8
_TEXTS = (str, bytes, int, float, bool, PathLike)


def identify_data(loaders: Any) -> TestedData:
    """The order and the size of the batches play no part."""
    digest, sizes = hashlib.blake2s(digest_size=4), []
    for loader in flattened(loaders):
        dataset = getattr(loader, "dataset", loader)
        size, samples = "a stream", [type(dataset).__name__, getattr(dataset, "__dict__", {})]
        # A dataset that cannot be read here goes by its attributes, as a stream does.
        with suppress(Exception), own_randomness(torch.device("cpu"), "identity"):
            if not isinstance(dataset, IterableDataset):
                subset = getattr(getattr(loader, "sampler", None), "indices", None)
                chosen = range(len(dataset)) if subset is None else sorted(map(int, subset))
                places = np.linspace(0, len(chosen) - 1, _LOOKED_AT, dtype=int)
                samples = [dataset[chosen[place]] for place in dict.fromkeys(places)]
                size = f"{len(chosen):,} samples"
        sizes.append(size)
        for part in bytes_in([size, samples]):
            digest.update(part)
    name = f"{' + '.join(sizes)} #{digest.hexdigest()[:4]}"
    return TestedData(digest=digest.hexdigest(), name=name)


def bytes_in(item: Any, depth: int = 6) -> Iterator[bytes | memoryview]:
    if isinstance(item, _TEXTS):
        yield repr(item).encode()
    elif torch.is_tensor(item):
        yield item.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8).numpy().data
    elif hasattr(item, "__array_interface__"):  # also NumPy's numbers and PIL's images
        array = np.asarray(item)
        yield repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    elif depth:
        parts = item if isinstance(item, list | tuple | Mapping) else getattr(item, "__dict__", ())
        for each in parts.values() if isinstance(parts, Mapping) else parts:
            yield from bytes_in(each, depth - 1)
