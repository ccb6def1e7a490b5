"""A model's inputs before its network: their scale, place and size, and doubts about them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from livefit.arrays.channels import Channels
from livefit.arrays.indexing import slabs
from livefit.arrays.lazy import LazyArray
from livefit.errors import DataError
from livefit.models.modes import evaluating
from livefit.models.networks.sight import local_mean
from livefit.models.scaling import Scaling

_USUAL_SAMPLES = 512
_LEAST_VARIANCE = 1e-5  # of the whole input's; below it, running sums are only rounding
_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
_SLAB_VALUES, _SAMPLED_VALUES = 2**16, 2**20
_FACTOR, _SPREADS = 8, 4


class ClassScaling(Scaling):
    """With `each_sample`, it standardises by the input's own values, within a `window`."""

    each_sample: Tensor

    def __init__(self, channels: int, dims: int) -> None:
        super().__init__(channels, dims)
        self.register_buffer("each_sample", torch.tensor(False))

    def forward(self, raw: Tensor, window: Sequence[int] = ()) -> Tensor:
        if not raw.is_floating_point() and self.scale.ndim == 1 and raw.dtype != torch.uint8:
            return raw  # indices, for an embedding
        raw = raw.to(self.scale.dtype)
        axes = tuple(range(1 + (self.scale.ndim > 1), raw.ndim))
        peak = raw.abs().amax(axes, keepdim=True).clamp(min=1e-30)  # squares of 1e-25 would be 0
        centred = raw / peak - (raw / peak).mean(axes, keepdim=True)
        own = centred / centred.square().mean(axes, keepdim=True).sqrt().clamp(min=1e-6)
        if window:
            moments = [local_mean(each, window) for each in (own, own.square())]
            mean, squares = (e.mean(1, keepdim=True) if 1 in axes else e for e in moments)
            own = (own - mean) / (squares - mean.square()).clamp(min=_LEAST_VARIANCE).sqrt()
        return torch.where(self.each_sample, own.to(raw.dtype), super().forward(raw))


class TimeAxis(nn.Module):
    """Which axis is time, and how long a trace was in training."""

    steps: Tensor
    is_fitted: Tensor
    times: Tensor
    axis: int | None

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("steps", torch.tensor([0, 0, 1 / _USUAL_SAMPLES]))
        """For each of the last three axes, 1 / samples if it is time, and otherwise 0."""
        self.register_buffer("is_fitted", torch.tensor(False))
        self.register_buffer("times", torch.zeros(2))
        """The first time and the interval in training, in ms. Zeros if they are unknown."""
        self.keep_axis()

    def keep_axis(self) -> None:
        """Keep it as a plain value too, since reading a buffer makes a GPU wait."""
        self.register_load_state_dict_post_hook(read_axis_of)
        self.axis = -1
        read_axis_of(self, None)

    def fit(self, axis: int | None, samples: int) -> None:
        self.is_fitted.fill_(True)
        self.steps.zero_()
        self.axis = axis
        if axis is not None:
            self.steps[axis] = 1 / samples

    def with_position(self, inputs: Tensor) -> Tensor:
        """Add a channel that counts samples from the top, from -2 to 2 over a training trace."""
        place = torch.zeros_like(inputs[:, :1])
        for axis in range(2 - inputs.ndim, 0):
            counted = torch.arange(inputs.shape[axis], device=inputs.device) * self.steps[axis]
            place = place + counted.view(-1, *[1] * (-1 - axis)).to(inputs.dtype)
        return torch.cat([inputs, 4 * place - 2], 1)


def read_axis_of(time: TimeAxis, misfits: Any) -> None:
    if not time.steps.is_meta:
        time.axis = int(time.steps.argmax()) - 3 if time.steps.any() else None


def find_multiple(model: nn.Module, logits: Callable[[Tensor], Tensor], inputs: Tensor) -> int:
    """Find what a network's input sizes must be multiples of, as 32 for most U-Nets."""

    def trial(sizes: Sequence[int]) -> Any:
        try:
            with evaluating(model):
                return logits(inputs.new_zeros(1, inputs.shape[1], *sizes)).shape[2:]
        except DataError:
            raise
        except (RuntimeError, ValueError, AssertionError):
            return None

    if inputs.ndim < 3 or not inputs.is_floating_point() or trial(inputs.shape[2:]) == ():
        return 1  # it classifies whole samples
    for multiple in _MULTIPLES:
        sizes = tuple((-(-size // multiple) | 1) * multiple for size in inputs.shape[2:])
        if trial(sizes) == sizes:
            return multiple
    return 1


def about_times(time: Any, array: LazyArray) -> str:
    if not time.is_fitted or time.axis is None or array.ndim < -time.axis:
        return ""
    trained, samples = time.times.tolist(), round(1 / float(time.steps.max()))
    given = array.time_base
    if trained[1] and given:
        if np.allclose(given, trained, atol=1e-3):
            return ""
        found = "begin at {:g} ms with a sample every {:g} ms"
        facts = f"traces that {found.format(*trained)}, and these {found.format(*given)}"
    elif array.shape[time.axis] != samples:
        facts = f"traces of {samples} samples, and these have {array.shape[time.axis]}"
    else:
        return ""
    return (
        f"The model was trained with position=True on {facts}. It counts samples from the first, "
        "so crop or resample the array unless both begin at one time with one interval."
    )


def about_amplitudes(scaling: Any, array: LazyArray) -> str:
    is_one = not isinstance(array, Channels)
    if scaling.each_sample or not scaling.is_settled or array.is_computed or not is_one:
        return ""
    boxes = slabs(array.shape, _SLAB_VALUES, _SAMPLED_VALUES)
    parts = (np.where(array.gaps_in(box), np.nan, array.read_once(box)).ravel() for box in boxes)
    values = np.concatenate([*parts], dtype=np.float64)
    values = values[np.isfinite(values)]
    spread = values.std() if values.size else 0
    if not spread:
        return ""
    # All channels together, as they were read here.
    scales, offsets = torch.stack([scaling.scale, scaling.offset]).double().cpu().numpy()
    usual, middle = np.sqrt((scales**2).mean() + offsets.var()), offsets.mean()
    if 1 / _FACTOR < spread / usual < _FACTOR and abs(values.mean() - middle) < _SPREADS * usual:
        return ""
    return (
        f"The model was trained on amplitudes of {middle:.3g} ± {usual:.3g}, and these are "
        f"{values.mean():.3g} ± {spread:.3g}, so its classes may be wrong. Scale the array, or "
        'train a UNet with scaling="sample".'
    )
