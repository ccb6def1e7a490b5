"""The classes that the runs in tests/stored name by import path. Keep them as they are."""

from pathlib import Path

import torch
from lightning.pytorch import LightningModule
from torch import nn

from support.trials import scored


class Scored(LightningModule):
    """Its score is highest after the second epoch, and lowest after the third."""

    def __init__(self, score="val_top1", lr=0.1, folder=Path("elsewhere")):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.2), nn.Linear(4, 1))

    def training_step(self, batch, number):
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch, number):
        self.log(self.hparams.score, [0.5, 0.9, 0.1, 0.4, 0.3, 0.2][self.current_epoch])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.5)


def stored_trial(level):
    """The stored sweep names this."""
    return scored(level, 40, tags=["stored"])
