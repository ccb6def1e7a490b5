"""The Muon optimizer for convolutions, which torch's own Muon does not support."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

# Keller Jordan's Newton-Schulz polynomial, which drives every singular value to about 1.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_RMS = 0.2  # the usual size of Adam's update, so that both take the same learning rates
_SQUARES_DECAY = 0.95


class Muon(torch.optim.Optimizer):
    """Each layer steps along its orthogonalised momentum; vectors and single filters use Adam.

    A step costs the cube of a layer's width, so it suits narrow networks.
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
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                self._step_group(group["params"], group["lr"], group["momentum"])
                for weight in group["params"] if group.get("weight_decay") else ():
                    if weight.ndim > 1 and weight.grad is not None:
                        weight.mul_(1 - group["lr"] * group["weight_decay"])
        return loss

    def _step_group(self, weights: list[Tensor], rate: float, momentum: float) -> None:
        layers: defaultdict[Any, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight in weights:
            gradient = weight.grad
            if gradient is None:
                continue
            state = self.state[weight]
            if not state:
                state.update(step=0, mean=torch.zeros_like(weight))
            state["step"] += 1
            mean = state["mean"].lerp_(gradient, 1 - momentum)
            if weight.ndim > 1 and min(weight.shape[:2]) > 1:
                matrix = gradient.lerp(mean, momentum).reshape(len(weight), -1)
                layers[min(matrix.shape), matrix.device].append((weight, matrix))
            else:
                self._move_as_adam(weight, gradient, rate, momentum)
        for alike in layers.values():
            directions = _orthogonalised([matrix for _, matrix in alike])
            for (weight, _), direction in zip(alike, directions, strict=True):
                size = _ADAM_RMS * math.sqrt(max(direction.shape))
                weight.sub_(direction.to(weight.dtype).reshape(weight.shape), alpha=rate * size)

    def _move_as_adam(self, weight: Tensor, gradient: Tensor, rate: float, momentum: float) -> None:
        state = self.state[weight]
        squares = state.setdefault("squares", torch.zeros_like(weight))
        squares.lerp_(gradient.square(), 1 - _SQUARES_DECAY)
        unbiasing = math.sqrt(1 - _SQUARES_DECAY ** state["step"]) / (1 - momentum ** state["step"])
        weight.addcdiv_(state["mean"], squares.sqrt() + 1e-12, value=-rate * unbiasing)


def _orthogonalised(matrices: list[Tensor]) -> list[Tensor]:
    """Orthogonalise matrices of equal shorter side in one batch, through their Gram matrices."""
    linear, cubic, quintic = _COEFFICIENTS
    wide = [each.T if len(each) > each.shape[1] else each for each in matrices]
    # A Gram matrix squares the range of values, which is too much for a GPU's TF32 products.
    wide = [each if each.is_cpu and each.dtype == torch.float32 else each.double() for each in wide]
    grams = torch.stack([each @ each.T for each in wide])
    squares = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-36
    identity = torch.eye(grams.shape[1], dtype=grams.dtype, device=grams.device)
    grams, products = grams / squares, identity * squares.rsqrt()
    for _ in range(_ITERATIONS):
        factors = torch.baddbmm(grams, grams, grams, beta=cubic, alpha=quintic)
        factors.add_(identity, alpha=linear)
        grams, products = factors @ grams @ factors, factors @ products
    turned = (product @ each for product, each in zip(products, wide, strict=True))
    return [a if a.shape == b.shape else a.T for a, b in zip(turned, matrices, strict=True)]
