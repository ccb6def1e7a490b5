"""Regression scores that hold for amplitudes of any size."""

import torch
from torch import Tensor
from torchmetrics import Metric


class RegressionScores(Metric):
    """MAE and R² over all targets but NaN, summed in float64.

    torchmetrics' own R2Score takes sums below 1e-4 for zero, and real amplitudes reach 1e-9.
    """

    full_state_update = False
    sums: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("sums", torch.zeros(5, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, prediction: Tensor, target: Tensor) -> None:
        known = ~target.isnan()
        target = target.double().where(known, 0)
        error = (prediction.double() - target).where(known, 0)
        terms = (known.double(), error.abs(), error.square(), target, target.square())
        self.sums += torch.stack([term.sum() for term in terms])

    def compute(self) -> dict[str, Tensor]:
        count, absolute, squared, total, total_squared = self.sums
        return {"mae": absolute / count, "r2": 1 - squared / (total_squared - total**2 / count)}
