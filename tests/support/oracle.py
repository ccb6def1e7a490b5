"""The same job under plain Lightning and under livefit, each in a folder of its own."""

import logging
import warnings
from contextlib import chdir
from copy import deepcopy
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import pandas as pd
import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics import MeanAbsoluteError

from livefit.lightning_packages import LIGHTNING
from livefit.rank.hand_back import shared_objects, take_changes
from support.here import fit_here, train_here
from support.toys import StopAt, points

# What docs/reference/lightning.md lists as livefit's other defaults.
OUR_DEFAULTS = {"num_sanity_val_steps": 0, "enable_model_summary": False}


class Net(LightningModule):
    """It draws no random number in training, and logs in each of Lightning's ways."""

    def __init__(self, lr=0.05, norm=True, schedule="epoch", batch_size=2):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(3)
        middle = nn.BatchNorm1d(4) if norm else nn.Identity()
        self.backbone, self.head = nn.Sequential(nn.Linear(3, 4), middle), nn.Linear(4, 1)
        self.error = MeanAbsoluteError()

    def forward(self, inputs):
        return self.head(self.backbone(inputs).tanh())

    def training_step(self, batch, number):
        loss = nn.functional.mse_loss(self(batch[0]), batch[1])
        self.log("loss", loss, on_step=True, on_epoch=True)
        self.log("first", batch[1][0, 0])
        return loss

    def validation_step(self, batch, number, dataloader_idx=0):
        self.log("val_loss", nn.functional.mse_loss(self(batch[0]), batch[1]))
        self.error(self(batch[0]), batch[1])
        self.log("val_error", self.error)

    def configure_optimizers(self):
        weights = [each for each in self.parameters() if each.requires_grad]
        optimizer = torch.optim.SGD(weights, self.hparams.lr, momentum=0.8)
        if not self.hparams.schedule:
            return optimizer
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
        config = {"scheduler": scheduler, "interval": self.hparams.schedule}
        return {"optimizer": optimizer, "lr_scheduler": config}


def loaders():
    return DataLoader(points(14), 3), DataLoader(points(5, seed=1), 2)


def plain(model, train, val, **options):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    callbacks = options.get("callbacks", [])
    defaults = {
        "max_epochs": -1 if "max_steps" in options else 1,
        "enable_checkpointing": any("Checkpoint" in type(each).__name__ for each in callbacks),
        "enable_progress_bar": any("ProgressBar" in type(each).__name__ for each in callbacks),
    }
    trainer = Trainer(accelerator="cpu", **OUR_DEFAULTS | defaults | options)
    data = {"datamodule": train} if isinstance(train, LightningDataModule) else {}
    trainer.fit(model, **data or {"train_dataloaders": train, "val_dataloaders": val})
    return trainer


def both(model, data=None, stops=(), **options):
    """Lightning's side and ours. Ours is stopped and resumed at each of `stops`."""
    sides = []
    for name in ("plain", "ours"):
        folder = Path(mkdtemp(prefix=name, dir=".")).absolute()
        own_model, (train, val), own = deepcopy((model, data or loaders(), options))
        callbacks = own.get("callbacks", [])
        side = SimpleNamespace(folder=folder, callbacks=callbacks)
        with chdir(folder), warnings.catch_warnings(action="ignore"):
            own.setdefault("logger", CSVLogger("logs"))
            if name == "plain":
                side.trainer, side.model = plain(own_model, train, val, **own), own_model
            else:
                own["callbacks"] = [*callbacks, StopAt(set(stops))] if stops else callbacks
                shared = shared_objects(own_model, callbacks, [])
                own["max_restarts"] = len(stops)  # so that each attempt hands its state back
                side.run, side.stops = fit_here(own_model, train, val, shared=shared, **own), 0
                while side.run.state == "stopped":
                    side.stops += 1
                    train_here(side.run)
                side.model = side.run.model("last")
                take_changes(side.run._directory.attempts()[-1].path, shared, None, LIGHTNING)
        sides.append(side)
    return sides


def files(side):
    """All but the run's own directory."""
    found = (path.relative_to(side.folder) for path in side.folder.rglob("*") if path.is_file())
    return sorted(str(path) for path in found if path.parts[0] != "runs")


def logged(side):
    return pd.concat(map(pd.read_csv, side.folder.glob("logs/*/*/metrics.csv")))


def assert_same_training(theirs, ours):
    assert (ours.run.state, ours.run.step) == ("finished", theirs.trainer.global_step)
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict(), rtol=0, atol=0)


def assert_same_everything(theirs, ours):
    assert_same_training(theirs, ours)
    assert files(ours) == files(theirs)
    if any(name.endswith("metrics.csv") for name in files(theirs)):
        pd.testing.assert_frame_equal(logged(ours), logged(theirs), check_exact=True)
    for name in (name for name in files(theirs) if name.endswith(".ckpt")):
        expected, got = (torch.load(e.folder / name, weights_only=False) for e in (theirs, ours))
        assert got.keys() == expected.keys()
        assert got.get("callbacks", {}).keys() == expected.get("callbacks", {}).keys()
        torch.testing.assert_close(got["state_dict"], expected["state_dict"], rtol=0, atol=0)
    for expected, got in zip(theirs.callbacks, ours.callbacks, strict=True):
        assert _state(got, ours) == _state(expected, theirs)


def _state(callback, side):
    return repr(callback.state_dict()).replace(str(side.folder), "")
