"""The Muon optimizer for convolutions, which torch's own Muon does not support."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from livefit.models.compat import on_each

# Keller Jordan's Newton-Schulz polynomial, which drives every singular value to about 1.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_RMS = 0.2  # the usual size of Adam's update, so that both take the same learning rates
_SQUARES_DECAY = 0.95


class Muon(torch.optim.Optimizer):
    """Each layer steps along its orthogonalised momentum; vectors and single filters use Adam.

    A step costs the cube of a layer's width, so it suits narrow networks. All its state is in
    tensors, and the rate may be one too, so a CUDA graph can hold it.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.9,
        weight_decay: float = 0,
    ) -> None:
        if not 0 <= momentum < 1:
            raise ValueError("momentum must be from 0 up to 1")
        options = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__(params, options | {"capturable": False})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                if weights := [each for each in group["params"] if each.grad is not None]:
                    self._step(weights, group["lr"], group["momentum"], group.get("weight_decay"))
        return loss

    def _step(self, weights: list[Tensor], rate: Any, momentum: float, decay: Any) -> None:
        means = self._kept("mean", weights)
        on_each("lerp_", means, [each.grad for each in weights], 1 - momentum)
        layers = [each for each in weights if _is_layer(each)]
        others = [each for each in weights if not _is_layer(each)]
        moves = self._orthogonal(layers, momentum) + self._adams(others, momentum)
        on_each("mul_", moves, rate)
        on_each("sub_", layers + others, moves)
        if decay and (decaying := [each for each in weights if each.ndim > 1]):
            on_each("mul_", decaying, 1 - rate * decay)

    def _kept(self, name: str, weights: list[Tensor]) -> list[Tensor]:
        for weight in weights:
            if name not in (state := self.state[weight]):
                first = state.pop("step", 0) if name == "count" else 0  # as releases stored it
                state[name] = torch.full_like(weight, first)
        return [self.state[each][name] for each in weights]

    def _orthogonal(self, layers: list[Tensor], momentum: float) -> list[Tensor]:
        if not layers:
            return []
        gradients = [each.grad for each in layers]
        moves = list(on_each("lerp", gradients, self._kept("mean", layers), momentum))
        alike: defaultdict[Any, list[Tensor]] = defaultdict(list)
        for number, move in enumerate(moves):
            if not move.movedim(1, -1).is_contiguous():  # channels-last, which is a matrix too
                moves[number] = move = move.contiguous()
            rows = (move if move.is_contiguous() else move.movedim(1, -1)).flatten(1)
            alike[min(rows.shape), rows.device].append(
                rows.T if len(rows) > rows.shape[1] else rows
            )
        for matrices in alike.values():
            _orthogonalise(matrices)
        return moves

    def _adams(self, weights: list[Tensor], momentum: float) -> list[Tensor]:
        if not weights:
            return []
        means, squares, counts = (self._kept(e, weights) for e in ("mean", "squares", "count"))
        gradients = [each.grad for each in weights]
        on_each("lerp_", squares, on_each("mul", gradients, gradients), 1 - _SQUARES_DECAY)
        on_each("add_", counts, 1)
        flat = torch.cat([each.flatten() for each in (*means, *squares, *counts)])
        mean, square, count = flat.view(3, -1)
        unbiasing = (1 - _SQUARES_DECAY**count).sqrt() / (1 - momentum**count)
        moves = (unbiasing * mean / (square.sqrt() + 1e-12)).split([e.numel() for e in weights])
        return [move.view_as(weight) for move, weight in zip(moves, weights, strict=True)]


def _is_layer(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(weight.shape[:2]) > 1


def _orthogonalise(matrices: list[Tensor]) -> None:
    """Do so in place for wide matrices of equal height, in one batch of their Gram matrices."""
    # A Gram matrix squares the range of values, which is too much for a GPU's TF32 products.
    wide = [e if e.is_cpu and e.dtype == torch.float32 else e.double() for e in matrices]
    grams = torch.stack([each @ each.T for each in wide])
    squares = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-36
    grams = grams / squares
    factors = _polynomial(grams)
    products = factors * squares.rsqrt()
    for _ in range(_ITERATIONS - 1):
        grams = factors @ grams @ factors
        factors = _polynomial(grams)
        products = factors @ products
    for matrix, product, each in zip(matrices, products, wide, strict=True):
        torch.mul(product @ each, _ADAM_RMS * math.sqrt(each.shape[1]), out=matrix)


def _polynomial(grams: Tensor) -> Tensor:
    linear, cubic, quintic = _COEFFICIENTS
    factors = torch.baddbmm(grams, grams, grams, beta=cubic, alpha=quintic)
    factors.diagonal(dim1=1, dim2=2).add_(linear)
    return factors
