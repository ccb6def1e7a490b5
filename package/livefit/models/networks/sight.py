"""Making an array of any size look to a network as its training samples did."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from livefit.models.networks.gaps import Zeros

_AXES = 3


class Sight(nn.Module):
    """What a model with classes saw in training. It is empty if its samples have no space."""

    record: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("record", torch.zeros(_AXES + len(Zeros._fields), dtype=torch.int32))
        self.register_load_state_dict_post_hook(read_record_of)
        # The record again as plain values, since reading a buffer makes a GPU wait.
        self.window: tuple[int, ...] = ()
        """The size of a training sample."""
        self.zeros = Zeros()

    def set(self, window: Sequence[int], zeros: Zeros) -> None:
        self.record.copy_(torch.tensor([*[0] * (_AXES - len(window)), *window, *zeros]))
        self.window, self.zeros = tuple(window), zeros

    def window_for(self, inputs: Tensor) -> tuple[int, ...]:
        """In training there is none, since each sample is a window."""
        is_needed = not self.training and len(self.window) == inputs.ndim - 2
        return self.window if is_needed else ()


def read_record_of(sight: Sight, misfits: Any) -> None:
    numbers = sight.record.tolist()
    sight.window = tuple(size for size in numbers[:_AXES] if size)
    sight.zeros = Zeros(*map(bool, numbers[_AXES:]))


def extended(inputs: Tensor, like: Sequence[int], cells: Sequence[int]) -> Tensor:
    """Repeat the last trace and sample until the size differs from `like` by whole cells.

    Each level of a network then ends as it did in training. Any other end looks like a fault.
    """
    margins: list[int] = []
    for size, usual, cell in zip(inputs.shape[2:], like, cells, strict=True):
        whole = (size - usual % cell + cell - 1) // cell * cell + usual % cell
        margins = [0, whole - size, *margins]
    return nn.functional.pad(inputs, margins, "replicate")


def local_mean(values: Tensor, window: Sequence[int]) -> Tensor:
    """Average over the window around each sample, which is moved inwards at the edges."""
    for axis, length in enumerate(window, 2):
        size = values.shape[axis]
        if not torch.compiler.is_compiling() and size <= length:
            values = values.mean(axis, keepdim=True)
            continue
        first = torch.arange(size, device=values.device) - length // 2
        first = first.clamp(max=size - length).clamp(min=0)
        last = (first + length).clamp(max=size) - 1
        sums = values.cumsum(axis, dtype=torch.promote_types(values.dtype, torch.float32))
        within = sums.index_select(axis, last) - (sums - values).index_select(axis, first)
        values = within / (last + 1 - first).view(-1, *[1] * (values.ndim - 1 - axis))
    return values
