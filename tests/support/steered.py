"""A model with settings to change, and a callback that gives commands at chosen steps."""

import json
from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningModule
from torch import nn

import livefit as lf
from livefit.runs.directory import RunDirectory


class Tunable(LightningModule):
    decay = 0.99

    def __init__(self, beta=0.0, width=8, rate=0.05, frozen=False):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(1)
        self.encoder, self.dropout = nn.Linear(3, width), nn.Dropout(0.1)
        self.head, self.gain = nn.Linear(width, 1), 1.0
        self.encoder.requires_grad_(not frozen)

    def forward(self, inputs):
        return self.gain * self.head(self.dropout(self.encoder(inputs).tanh()))

    def training_step(self, batch, number):
        outputs = self(batch[0])
        return (outputs - batch[1]).square().mean() + self.hparams.beta * outputs.abs().mean()

    def validation_step(self, batch, number):
        self.log("val_loss", (self(batch[0]) - batch[1]).square().mean())

    def configure_optimizers(self):
        weights = [each for each in self.parameters() if each.requires_grad]
        optimizer = torch.optim.SGD(weights, self.hparams.rate, momentum=0.5)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, self.decay)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class At(Callback):
    """Calls each function once, with the run, after its step. They must not wait for an answer."""

    def __init__(self, actions, folder="."):
        self.actions, self.folder = actions, Path(folder).absolute()

    def on_train_batch_end(self, trainer, *args):
        if not (trainer.is_global_zero and trainer.global_step in self.actions):
            return
        for manifest in filter(is_live, self.folder.glob("runs/*/run.json")):
            if not (done := manifest.with_name(f"done-{trainer.global_step}")).exists():
                done.touch()
                self.actions[trainer.global_step](lf.open_run(manifest.parent))


def is_live(manifest):
    return any(each.outcome is None for each in RunDirectory(manifest.parent).attempts()[-1:])


def command(name, value=None):
    """`fit_here` has no supervisor, so its run reads as ended, and `Run` would not send this."""
    value = json.dumps(value) if name == "set" else value
    return lambda run: run._directory.commands.add(name, value)
