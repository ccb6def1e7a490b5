"""A model with its tiling, which predicts a piece's core from the piece's window."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, islice, product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from livefit.arrays.classes import MOST_CLASSES, UNLABELLED
from livefit.arrays.sections import Sections
from livefit.arrays.tiling import BlendedAxis, Piece, Tiling
from livefit.errors import DataError
from livefit.hooks import call_hook

OUTPUTS = ("raw", "classes", "probabilities", "confidence")
Values = NDArray[np.float32]
Cores = Generator[tuple[Piece, Values], None, None]

_EVERY_CHANNEL = (slice(None), slice(None))  # of every section


@dataclass(frozen=True)
class Decoding:
    """Tiles and mirror images are averaged after `to_average`, and before `decided`."""

    output: str = "raw"
    mirrored: tuple[int, ...] = ()
    """The axes of a batch to mirror, counted from the end."""
    fills_gaps: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.output == "classes" else np.float32)

    @property
    def flips(self) -> list[tuple[int, ...]]:
        axes = self.mirrored
        return [each for count in range(len(axes) + 1) for each in combinations(axes, count)]

    def to_average(self, outputs: Tensor) -> Tensor:
        if self.output == "raw":
            return outputs
        if outputs.shape[1] == 1:  # the odds of the second of two classes
            outputs = torch.cat([torch.zeros_like(outputs), outputs], 1)
        return outputs.float().softmax(1)

    def decided(self, values: Tensor, unknown: NDArray[np.bool_]) -> NDArray[Any]:
        if self.output == "classes":
            if values.shape[1] > MOST_CLASSES:
                raise DataError(f'{values.shape[1]} classes are too many for bytes. Ask for "raw".')
            best, numbers = values.max(1, keepdim=True)
            unknown = unknown | best.isnan().numpy()
            return np.where(unknown, np.uint8(UNLABELLED), numbers.numpy().astype(np.uint8))
        values = values.amax(1, keepdim=True) if self.output == "confidence" else values
        return np.where(unknown, np.float32(np.nan), values.numpy())

    def in_gaps(self, values: NDArray[Any], gaps: NDArray[np.bool_]) -> NDArray[Any]:
        blank = {"classes": UNLABELLED, "raw": 0}.get(self.output, np.nan)
        return values if self.fills_gaps else np.where(gaps, self.dtype.type(blank), values)


class Predictor:
    def __init__(self, network: nn.Module, tiling: Tiling, dims: int, decoding: Decoding) -> None:
        """If `dims` is less than the tiling's number of axes, the network takes single traces."""
        self.network, self.tiling, self.dims = network, tiling, dims
        self.decoding = decoding

    def __call__(self, piece: Piece, window: Values) -> Values:
        """Map (N, C, *window) to (N, C', *core), marked where the input is not finite."""
        unknown = ~np.isfinite(window)
        window[unknown] = np.nan if hasattr(type(self.network), "livefit_predict") else 0
        inputs = torch.from_numpy(window)
        takes_traces = self.dims < len(piece.core)
        if takes_traces:
            inputs = inputs.transpose(1, 2).flatten(0, 1)
        axes: Any = self.tiling.axes[-self.dims :]
        is_blended = isinstance(axes[0], BlendedAxis)
        outputs = self._blended(inputs, axes, piece) if is_blended else self._forward(inputs)
        if takes_traces:
            outputs = outputs.unflatten(0, (len(window), -1)).transpose(1, 2)
        core = _EVERY_CHANNEL + piece.core_in_window
        is_marked: Any = unknown[core].any(axis=1, keepdims=True) & (not self.decoding.fills_gaps)
        return self.decoding.decided(outputs[core], is_marked)

    def _blended(self, inputs: Tensor, axes: Sequence[BlendedAxis], piece: Piece) -> Tensor:
        sides = zip(axes, piece.core[-self.dims :], piece.window[-self.dims :], strict=True)
        choices = [
            [
                (slice(at - window.start, at - window.start + axis.tile), axis.weights(at))
                for at in axis.starts(core)
            ]
            for axis, core, window in sides
        ]
        tiles = product(*choices)
        together = self.tiling.values // (len(inputs) * math.prod(axis.tile for axis in axes))
        total, weights = None, torch.zeros(inputs.shape[2:])
        while batch := list(islice(tiles, max(1, together))):
            boxes = [_EVERY_CHANNEL + tuple(side for side, _ in tile) for tile in batch]
            outputs = self._forward(torch.cat([inputs[box] for box in boxes]))
            if total is None:
                total = torch.zeros(len(inputs), outputs.shape[1], *inputs.shape[2:])
            for tile, box, output in zip(batch, boxes, outputs.split(len(inputs)), strict=True):
                weight = torch.from_numpy(reduce(np.multiply.outer, [w for _, w in tile]))
                total[box] += output * weight
                weights[box[2:]] += weight
        assert total is not None
        return total / weights

    def _forward(self, inputs: Tensor) -> Tensor:
        total = self._once(inputs.clone() if self.decoding.mirrored else inputs)
        for axes in (flips := self.decoding.flips)[1:]:
            total = total + self._once(inputs.flip(axes)).flip(axes)
        return total / len(flips) if flips[1:] else total

    def _once(self, inputs: Tensor) -> Tensor:
        weights = (each for each in self.network.parameters() if each.is_floating_point())
        shape = tuple(inputs.shape)
        try:
            placed = inputs.to(next(weights, inputs))
            outputs = call_hook(self.network, "predict", placed, self.decoding.fills_gaps)
            outputs = self.network(placed) if outputs is None else outputs
        except RuntimeError as error:
            error.add_note(
                f"predict gave the model a batch of shape {shape}. If it needs another size, or "
                "memory ran out, pass the size of its training patches as tile=."
            )
            raise
        if not isinstance(outputs, Tensor) or _layout(outputs) != _layout(inputs):
            found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise DataError(
                f"predict needs a model that keeps its input's size, but {shape} became {found}. "
                "Call this model directly instead."
            )
        return self.decoding.to_average(outputs).to("cpu", torch.float32)


def read_window(sections: Sections, piece: Piece) -> Values:
    values = sections.read_once(piece.sections, piece.window)
    np.copyto(values, np.nan, where=sections.gaps(piece.sections, piece.window))
    return values


def _layout(batch: Tensor) -> tuple[int, ...]:
    return (*batch.shape[:1], *batch.shape[2:])
