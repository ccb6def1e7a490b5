"""Lightning programs that take their trainer's class, to run under Lightning's and under ours."""

import random
import warnings
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import lightning.pytorch as L
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from torchmetrics import MeanAbsoluteError

import livefit as lf
from livefit.runs.directory import RunDirectory
from support.toys import Jittered, points


def both(program, **ours):
    """What `program(Trainer)` returns under each, with the next random numbers and its files."""
    results = []
    for trainer in (L.Trainer, partial(lf.Trainer, **ours)):
        with chdir(mkdtemp(dir=".")), warnings.catch_warnings(action="ignore"):
            L.seed_everything(7, workers=True, verbose=False)
            result = program(trainer)
            files = (str(each) for each in Path().rglob("*") if each.is_file())
            names = sorted(e.partition(".tfevents")[0] for e in files if not e.startswith("runs"))
            results.append([result, torch.rand(1), random.random(), np.random.rand(), set(names)])
    return results


def assert_same(theirs, ours, place="result"):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), place
        for key in theirs:
            assert_same(theirs[key], ours[key], f"{place}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), place
        for number, pair in enumerate(zip(theirs, ours, strict=True)):
            assert_same(*pair, f"{place}[{number}]")
    elif torch.is_tensor(theirs):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, msg=place)
    else:
        assert ours == theirs, place


def left_by(trainer, model):
    """What a program can read after a call."""
    return {
        "weights": {name: each.clone() for name, each in model.state_dict().items()},
        "counters": (trainer.global_step, trainer.current_epoch, trainer.max_epochs),
        "callback_metrics": dict(sorted(trainer.callback_metrics.items())),
        "logged_metrics": dict(sorted(trainer.logged_metrics.items())),
        "optimizers": [each.state_dict() for each in trainer.optimizers],
        "log_dir": Path(trainer.log_dir or "none").absolute().relative_to(Path.cwd()),
        "modes": [each.training for each in model.modules()],
        "ckpt_path": Path(trainer.ckpt_path or "").name,
        "batches": (
            trainer.num_training_batches,
            trainer.num_val_batches,
            trainer.num_test_batches,
        ),
        "loaders": [type(each) for each in (trainer.val_dataloaders, trainer.test_dataloaders)],
        "is_finished": trainer.state.finished,
    }


class Noisy(L.LightningModule):
    """It has dropout and batch norm, and a `forward` with a state of its own."""

    def __init__(self, lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        layers = nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1)
        self.net, self.error = nn.Sequential(*layers), MeanAbsoluteError()

    def forward(self, inputs):
        return self.net(inputs)

    def training_step(self, batch, number):
        loss = nn.functional.mse_loss(self(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, number, dataloader_idx=0):
        noise = torch.rand(()) / 100
        self.log("val_loss", nn.functional.mse_loss(self(batch[0]), batch[1]) + noise)

    def test_step(self, batch, number, dataloader_idx=0):
        self.log("test_loss", nn.functional.mse_loss(self(batch[0]), batch[1]))
        self.log("test_count", float(len(batch[0])), reduce_fx="sum")
        if not dataloader_idx:
            self.error(self(batch[0]), batch[1])
            self.log("test_error", self.error)

    def predict_step(self, batch, number, dataloader_idx=0):
        return {"number": number, "output": self(batch[0])}

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.lr)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


class Points(L.LightningDataModule):
    def setup(self, stage):
        self.stages = [*getattr(self, "stages", []), str(stage.value)]
        self.train, self.val = torch.utils.data.random_split(Jittered(26), [20, 6])

    def train_dataloader(self):
        return DataLoader(self.train, 4, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, 4)

    def test_dataloader(self):
        return DataLoader(points(11, seed=2), batch_size=2)

    predict_dataloader = test_dataloader


class Stream(IterableDataset):
    def __iter__(self):
        return (Jittered(12)[number] for number in range(12))


def shuffled(count=20, **options):
    return DataLoader(Jittered(count), 4, shuffle=True, **options)


class AskAt(L.Callback):
    """Gives the newest run under `runs` a command once, at each ("train" or "val", step)."""

    def __init__(self, *places, command="stop"):
        self.places, self.command = places, command

    def on_train_batch_end(self, trainer, *args):
        self.ask(trainer, "train")

    def on_validation_batch_end(self, trainer, *args):
        self.ask(trainer, "val")

    def ask(self, trainer, phase):
        runs = sorted(Path("runs").glob("*/run.json"), key=lambda each: each.stat().st_mtime)
        if (phase, trainer.global_step) in self.places and runs and trainer.is_global_zero:
            asked = runs[-1].with_name(f"asked-{phase}-{trainer.global_step}")
            if not asked.exists():
                asked.touch()
                RunDirectory(asked.parent).commands.add(self.command)
