"""Reading a `PairedDataset` a batch at a time, with one copy of each patch."""

from collections.abc import Sequence
from typing import final

import torch
from torch import Tensor
from torch.utils.data import Dataset

from livefit.rank.samples import Key, Samples


@final
class PairedBatches(Dataset[list[Tensor]]):
    """The same batches, bit for bit, as collating `Samples` gives. There is no `augment` here."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples

    def __getitem__(self, keys: Sequence[Key]) -> list[Tensor]:
        data, places = self._samples.source, []
        for epoch, index in keys:
            self._samples.seed(epoch, index)
            places.append(data._grid.place(index, random=data.random_positions))
        pair = [each.batch(places, data._grid.shape) for each in (data._inputs, data._targets)]
        data._masking.apply_to_batch(pair[0], pair[1], places)
        return [torch.from_numpy(each[:, :, 0] if data._takes_traces else each) for each in pair]
