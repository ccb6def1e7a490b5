"""A `PairedDataset` on the device, where whole batches are cut and augmented at once."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from livefit.datasets.augmentation import zoomed
from livefit.hooks import OnDevice, Resident


class DevicePairs:
    """The host draws the same numbers as for the dataset itself, so the samples are the same."""

    def __init__(self, data: Any, device: str) -> None:
        self._data, self._device = data, device
        numbers, space = range(*data.region[0]), data._inputs.space
        self._channels = [data._inputs.channels, data._targets.channels]
        self._values = torch.empty(sum(self._channels), len(numbers), *space, device=device)
        parts, whole = self._values.split(self._channels), tuple(slice(0, size) for size in space)
        for place, number in enumerate(numbers):
            pair = data._inputs.sample(number, whole), data._targets.sample(number, whole)
            data._masking.apply(*pair, number, whole)
            for part, each in zip(parts, pair, strict=True):
                part[:, place].copy_(torch.from_numpy(each))
        self._source = OnDevice([each.transpose(0, 1) for each in parts], {})
        self._along = [torch.arange(size, device=device) for size in data._grid.shape]

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return tuple(each[0] for each in self._cut([index]))

    def livefit_is_plain(self) -> bool:
        return True

    def livefit_batch_reader(self) -> Callable[[Iterable[int]], Resident]:
        return self._cut

    def _cut(self, indices: Iterable[int]) -> Resident:
        walks, zooms = zip(*map(self._draw, indices), strict=True)
        places, *strides = self._sent(torch.tensor(walks)).T
        for stride, along in zip(strides, self._along, strict=True):
            places = places[..., None] + (stride[:, None] * along).view(
                len(walks), *[1] * (places.ndim - 1), -1
            )
        places = places[:, 0] if self._data._takes_traces else places
        parts = self._values.flatten(1)[:, places].transpose(0, 1).split(self._channels, 1)
        pair = [each.contiguous() for each in parts]
        if any(each is not None for each in zooms):
            matrices = torch.stack([torch.eye(2, 3) if each is None else each for each in zooms])
            pair = list(zoomed(pair[0], pair[1], self._sent(matrices)))
        batch = Resident(pair)
        batch.source = self._source
        return batch

    def _draw(self, index: int) -> tuple[list[int], Tensor | None]:
        """Return where a sample begins in the values and its step along each axis, and its zoom."""
        data, (_, of_section, *strides) = self._data, self._values.stride()
        number, box = data._grid.place(index, random=data.random_positions)
        orientation, zoom = data._draw_changes()
        first = (number - data.region[0][0]) * of_section
        for axis, side in enumerate(box):
            is_flipped = orientation and orientation.flips[axis]
            first += strides[axis] * (side.stop - 1 if is_flipped else side.start)
            strides[axis] *= -1 if is_flipped else 1
        order = orientation.order if orientation else range(len(box))
        return [first, *(strides[axis] for axis in order)], zoom

    def _sent(self, values: Tensor) -> Tensor:
        """From pinned memory, so that the host does not wait for the steps before."""
        return values if self._device == "cpu" else values.pin_memory().cuda(non_blocking=True)
