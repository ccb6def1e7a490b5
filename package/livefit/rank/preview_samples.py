"""Finding the input and the target in a sample of any form, and predicting it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn

from livefit.hooks import call_hook
from livefit.models.targets import is_one_hot

_INPUTS = ("input", "inputs", "x", "image", "original", "data", "features")
_TARGETS = ("target", "targets", "y", "mask", "label", "labels", "output")
_OUTPUTS = ("prediction", "pred", "out", "output", "logits", "reconstruction")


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


def predict_sample(module: LightningModule, batch: Any) -> Predicted:
    def placed(tensor: Tensor) -> Tensor:  # a copy, since a model may work in place
        dtype: Any = module.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.to(module.device, dtype, copy=True)

    given, wanted = _pair(batch)
    batch = apply_to_collection(batch, Tensor, placed)
    if made := call_hook(module, "preview", batch):
        given, wanted, output = (made[name][0] for name in ("input", "target", "prediction"))
        return Predicted(given, wanted, output, bool(made.get("labels")), made.get("confusion"))
    try:
        output = module(_pair(batch)[0])
    except (TypeError, KeyError, IndexError):  # its forward takes more than the input
        output = module(batch) if isinstance(batch, Mapping) else module(*batch[:-1])
        wanted = wanted if isinstance(batch, Mapping) else batch[-1]
    return _read_output(module, given[0], wanted[0], _named(output, _OUTPUTS, 0)[0])


def _read_output(module: nn.Module, given: Tensor, wanted: Tensor, output: Tensor) -> Predicted:
    if wanted.numel() == 1 and output.shape == given.shape:  # an autoencoder on labelled data
        wanted = given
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
