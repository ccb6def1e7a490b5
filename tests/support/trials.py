"""Trials whose scores are known beforehand."""

import time
from pathlib import Path

import torch
from lightning.pytorch import Callback

import livefit as lf
from support.toys import Regressor, points


class Scored(Regressor):
    """It trains as a `Regressor`, and logs `level + 1 / epoch` as "cost"."""

    def __init__(self, level=0.0):
        super().__init__(dropout=0.2)
        self.level = level

    def validation_step(self, batch, number):
        self.log("cost", self.level + 1 / (self.current_epoch + 1), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class Held(Callback):
    """From `epoch` on, it slows every step, until the file `go` exists."""

    def __init__(self, epoch=1):
        self.epoch, self.go = epoch, Path("go").absolute()

    def on_train_batch_end(self, trainer, *args):
        if trainer.current_epoch >= self.epoch and not self.go.exists():
            time.sleep(0.3)


def scored(level=0.0, samples=4, **options):
    options = {"max_epochs": 2, "monitor": "cost", "mode": "min"} | options
    return lf.LightningTrainer(Scored(level), **options), points(samples), points(1)


def by_level(trial):
    return scored(trial.suggest_float("level", 0, 1))


def held(level):
    """It has 200 slow steps after its first score."""
    return scored(level, samples=100, batch_size=1, max_epochs=3, callbacks=[Held()])


def states(sweep):
    return list(sweep.table().state)
