"""From a sample of any form to pictures of its input, its target and its prediction."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning_utilities.core.apply_func import apply_to_collection
from numpy.typing import NDArray
from torch import Tensor, nn

from livefit.hooks import call_hook
from livefit.models.values.targets import is_one_hot
from livefit.runs.recorded.previews import Preview

_INPUTS = ("input", "inputs", "x", "image", "original", "data", "features")
_TARGETS = ("target", "targets", "y", "mask", "label", "labels", "output")
_OUTPUTS = ("prediction", "pred", "out", "output", "logits", "reconstruction")
_SIDE, _PIXELS, _THUMBNAIL = 256, 128 * 128, 64
_MOST_CONFUSED = 32
_SHORTEST_LINE, _MOST_LINE_CHANNELS = 16, 3


class NoPictureError(ValueError):
    """Such data as text has no preview, and nobody misses one."""


class Predicted(NamedTuple):
    """One sample, with no batch axis."""

    input: Tensor
    target: Tensor
    prediction: Tensor
    has_labels: bool = False
    """Whether the target and the prediction are class numbers."""
    confusion: Tensor | None = None


def is_classified_whole(batch: Any) -> bool:
    return _pair(batch)[1].numel() == 1


def liveliness(batch: Any) -> float:
    target = _pair(batch)[1].float()
    known = target[target.isfinite()].double()
    return float(known.std()) * len(known) / target.numel() if len(known) > 1 else 0


def predict_sample(module: LightningModule, batch: Any, output: Any = None) -> Predicted:
    """If `forward` has already given an `output` for this batch, it is not called again."""

    def placed(tensor: Tensor) -> Tensor:  # a copy, since a model may work in place
        dtype: Any = module.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.to(module.device, dtype, copy=True)

    given, wanted = _pair(batch)
    batch = apply_to_collection(batch, Tensor, placed)
    if made := call_hook(module, "preview", batch):
        given, wanted, shown = (made[name][0] for name in ("input", "target", "prediction"))
        return Predicted(given, wanted, shown, bool(made.get("labels")), made.get("confusion"))
    try:
        output = module(_pair(batch)[0]) if output is None else output
    except (TypeError, KeyError, IndexError):  # its forward takes more than the input
        output = module(batch) if isinstance(batch, Mapping) else module(*batch[:-1])
        wanted = wanted if isinstance(batch, Mapping) else batch[-1]
    return _read_output(module, given[0], wanted[0], _named(output, _OUTPUTS, 0)[0])


def _read_output(module: nn.Module, given: Tensor, wanted: Tensor, output: Tensor) -> Predicted:
    is_flattened = given.ndim > 1 and output.shape == (given.numel(),)
    if wanted.numel() == 1 and (output.shape == given.shape or is_flattened):
        wanted, output = given, output.reshape(given.shape)  # an autoencoder on labelled data
    if call_hook(module, "gives_values"):
        return Predicted(given, wanted, output)
    is_a_class = wanted.numel() == 1 and not wanted.is_floating_point()
    if is_a_class and output.ndim == 1 and 0 <= wanted < len(output) and len(output) > 1:
        return Predicted(given, wanted.reshape(1).float(), output.argmax()[None], True)
    if output.ndim > 1 and len(output) > 1:
        space = output.shape[1:]
        if wanted.shape in (space, (1, *space)) and not wanted.is_floating_point():
            labels = wanted.reshape(1, *space).float()
            known = (labels >= 0) & (labels < len(output))
            return Predicted(given, labels.where(known, torch.nan), output.argmax(0)[None], True)
        if wanted.shape == output.shape and is_one_hot(wanted[None]) and wanted.any():
            labels = _labels(wanted)
            guessed = output.argmax(0)[None].cpu().float().where(labels.isfinite(), torch.nan)
            shown = _labels(given) if is_one_hot(given[None]) and given.any() else given
            return Predicted(shown, labels, guessed, True)
    if any(isinstance(part, nn.BCEWithLogitsLoss) for part in module.children()):
        output = output.sigmoid()
    return Predicted(given, wanted, output)


def _labels(one_hot: Tensor) -> Tensor:
    return one_hot.float().argmax(0).float().where(one_hot.any(0), torch.nan)[None]


def _pair(batch: Any) -> tuple[Tensor, Tensor]:
    """A sample with one tensor is its own target."""
    return _named(batch, _INPUTS, 0), _named(batch, _TARGETS, 1)


def _named(parts: Any, names: tuple[str, ...], place: int) -> Tensor:
    """The tensor with one of these names, or else the one in this place."""
    if isinstance(parts, Mapping):
        for name in names:
            if isinstance(parts.get(name), Tensor):
                return parts[name]
        parts = list(parts.values())
    listed = parts if isinstance(parts, list | tuple) else [parts]
    tensors = [part for part in listed if isinstance(part, Tensor)]
    if not tensors:
        raise ValueError(f"there is no tensor in a {type(parts).__name__}")
    return tensors[min(place, len(tensors) - 1)]


def as_pictures(samples: Sequence[Predicted], module: nn.Module, time_is_last: bool) -> Preview:
    """Raise ValueError if the samples cannot be drawn."""
    of_classes = _of_classes(samples[0], module)
    if samples[0].has_labels and samples[0].target.numel() == 1:
        return _classified(samples, time_is_last) | of_classes
    layers = {type(layer) for layer in module.modules()}
    has_lines = nn.Conv1d in layers and nn.Conv2d not in layers
    drawn = [_pictures(sample, has_lines) for sample in samples]
    shapes = [[picture.shape for picture in each] for each in drawn]
    alike = [each for each, shape in zip(drawn, shapes, strict=True) if shape == shapes[0]]
    stacks = (np.stack(column) for column in zip(*alike, strict=True))
    preview = {
        name: stack.swapaxes(1, -1) if time_is_last else stack
        for name, stack in zip(("input", "target", "prediction"), stacks, strict=True)
    }
    if samples[0].has_labels:
        highest = max(np.nan_to_num(preview[name]).max() for name in ("target", "prediction"))
        preview["classes"] = np.array(len(of_classes.get("names", ())) or max(2, int(highest) + 1))
    return preview | of_classes


def _of_classes(sample: Predicted, module: nn.Module) -> Preview:
    names, matrix = call_hook(module, "classes"), sample.confusion
    described = {"names": np.array(names)} if names else {}
    is_shown = matrix is not None and len(matrix) <= _MOST_CONFUSED
    return described | (
        {"confusion": matrix.cpu().numpy()} if matrix is not None and is_shown else {}
    )


def _classified(samples: Sequence[Predicted], time_is_last: bool) -> Preview:
    """Whole samples, each with one class. Three channels are taken as red, green and blue."""
    alike = [each for each in samples if each.input.shape == samples[0].input.shape]
    images = []
    for given in (each.input for each in alike):
        planes = list(given) if given.ndim == 3 and len(given) == 3 else [_plane(given, False)]
        if planes[0].ndim != 2 or min(planes[0].shape) < 2:
            raise NoPictureError("its samples are no pictures")
        step = math.ceil(max(planes[0].shape) / _THUMBNAIL)
        images.append(torch.stack(planes, -1)[::step, ::step].float().cpu().numpy())
    labels = {
        name: np.array([float(getattr(e, name)) for e in alike])
        for name in ("target", "prediction")
    }
    return {"input": np.stack(images).swapaxes(1, 2 if time_is_last else 1), **labels}


def _pictures(sample: Predicted, has_lines: bool) -> list[NDArray[Any]]:
    has_lines &= not sample.has_labels
    given, wanted, output = (_plane(tensor, has_lines) for tensor in sample[:3])
    if not given.ndim == wanted.ndim == output.ndim or min(wanted.shape, default=0) < 2:
        raise NoPictureError("its samples are no pictures")
    if wanted.ndim == 1 and len(wanted) < _SHORTEST_LINE:
        raise NoPictureError("its samples are too short to draw")
    is_finer = all(a % b == 0 for a, b in zip(given.shape, wanted.shape, strict=True))
    if output.shape != wanted.shape or not is_finer:  # the input is padded
        given, output = (_centre(tensor, wanted.shape) for tensor in (given, output))
    if output.shape != wanted.shape:
        raise ValueError("its output has not the shape of its target")
    # Heavy downsampling would alias, so only the middle of a large sample is shown.
    shares = [min(1, 2 * _SIDE / size) for size in wanted.shape]
    return [_shrunk(tensor, shares) for tensor in (given, wanted, output)]


def _plane(tensor: Tensor, has_lines: bool) -> Tensor:
    """Take the first channel, and the middle slice if it is a volume."""
    if tensor.ndim > 2 or (tensor.ndim == 2 and (has_lines or len(tensor) <= _MOST_LINE_CHANNELS)):
        tensor = tensor[0]
    while tensor.ndim > 2:
        tensor = tensor[len(tensor) // 2]
    return tensor.squeeze()


def _centre(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    for axis, size in enumerate(shape):
        if (margins := tensor.shape[axis] - size) > 0 and margins % 2 == 0:
            tensor = tensor.narrow(axis, margins // 2, size)
    return tensor


def _shrunk(tensor: Tensor, shares: list[float]) -> NDArray[Any]:
    kept = [max(1, round(size * share)) for size, share in zip(tensor.shape, shares, strict=True)]
    sizes = [min(size, _SIDE) for size in kept]
    factor = min(1, math.sqrt(_PIXELS / math.prod(sizes)))
    for axis, (whole, part, size) in enumerate(zip(tensor.shape, kept, sizes, strict=True)):
        places = (whole - part) // 2 + torch.linspace(0, part - 1, max(1, int(size * factor)))
        tensor = tensor.index_select(axis, places.round().long().to(tensor.device))
    return tensor.float().cpu().numpy()
