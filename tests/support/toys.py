"""Small models, data and callbacks. Ranks import this module through the caller's sys.path."""

import random
import time
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule
from torch import nn
from torch.utils.data import TensorDataset

from livefit.runs.directory import RunDirectory


def points(count, seed=0):
    inputs = torch.randn(count, 3, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(inputs, inputs.sum(1, keepdim=True).tanh())


class Jittered:
    """Augments with all three global generators."""

    def __init__(self, count):
        self.points = points(count)

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        inputs, target = self.points[index]
        return inputs + 0.1 * (torch.rand(3) + random.random() + np.random.rand()), target


class Regressor(LightningModule):
    """In batches of one, on more than four points, it diverges after about 400 steps."""

    def __init__(self, dropout=0.0, schedule=None, note=Path("no plain value")):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(1)
        self.net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 1))

    def forward(self, inputs):
        return self.net(inputs)

    def training_step(self, batch, number):
        loss = nn.functional.mse_loss(self(batch[0]), batch[1])
        self.log("mean_loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch, number):
        self.log("val_loss", nn.functional.mse_loss(self(batch[0]), batch[1]))
        self.log("val_seen", float(len(batch[0])), reduce_fx="sum")

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)
        schedules, kind = torch.optim.lr_scheduler, self.hparams.schedule
        if kind is None:
            return optimizer
        if kind in ("step", "epoch"):
            config = {"scheduler": schedules.StepLR(optimizer, 1, 0.9), "interval": kind}
        else:
            plateau = schedules.ReduceLROnPlateau(optimizer, factor=0.7, patience=0, threshold=0.4)
            config = {"scheduler": plateau, "monitor": kind}
        return {"optimizer": optimizer, "lr_scheduler": config}


class StopAt(Callback):
    """Asks for a stop once at each of `places`: ("train" or "val", step)."""

    def __init__(self, places):
        self.places = places

    def on_train_batch_end(self, trainer, *args):
        self.ask(trainer, "train")

    def on_validation_batch_end(self, trainer, *args):
        self.ask(trainer, "val")

    def ask(self, trainer, phase):
        run = Path(trainer.default_root_dir)
        asked = run / f"asked-{phase}-{trainer.global_step}"
        is_due = (phase, trainer.global_step) in self.places and trainer.is_global_zero
        if is_due and not asked.exists():
            asked.touch()
            RunDirectory(run).commands.add("stop")


class Paced(Callback):
    """Slow steps until the file `hurry` exists, so that a test can act in mid-run."""

    def on_train_batch_end(self, trainer, *args):
        if not Path(trainer.default_root_dir, "hurry").exists():
            time.sleep(0.05)


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=tolerance)
