"""The searches that `sweeps.py` measures: a space, a Lightning module and its data."""

import gzip
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule
from torch import nn
from torch.utils.data import TensorDataset

import livefit as lf

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
EPOCHS = 9


class Classifier(LightningModule):
    def __init__(self, lr: float, width: int, dropout: float, decay: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        hidden = nn.Linear(784, width), nn.ReLU(), nn.Dropout(dropout)
        self.network = nn.Sequential(*hidden, nn.Linear(width, 10))

    def training_step(self, batch: Any, number: int) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch: Any, number: int) -> None:
        self.log("val_loss", self.training_step(batch, number))

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(
            self.parameters(), self.hparams.lr, weight_decay=self.hparams.decay
        )


def fashion_model(trial: Any) -> LightningModule:
    return Classifier(
        trial.suggest_float("lr", 1e-5, 1e-1, log=True),
        trial.suggest_int("width", 16, 256, log=True),
        trial.suggest_float("dropout", 0, 0.7),
        trial.suggest_float("decay", 1e-4, 1, log=True),
    )


def fashion_data() -> tuple[Any, Any]:
    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((FASHION / f"train-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    images, labels = read("images-idx3", 16).view(-1, 784), read("labels-idx1", 8).long()
    parts = slice(20_000), slice(-5_000, None)
    train, val = (TensorDataset(images[each] / 255, labels[each].clone()) for each in parts)
    return train, val


def envelope_model(trial: Any) -> LightningModule:
    return lf.UNet(
        learning_rate=trial.suggest_float("lr", 1e-5, 1e-1, log=True),
        width=trial.suggest_int("width", 4, 16),
        depth=trial.suggest_int("depth", 1, 3),
        kernel=(1, trial.suggest_int("kernel", 3, 11, step=2)),
        stride=(1, 4),
        growth=1.2,
    )


def envelope_data() -> tuple[Any, Any]:
    original = np.asarray(lf.synthetic_survey((120, 8, 256), seed=0))
    return lf.split(
        lf.PairedDataset(original, np.asarray(lf.envelope(original)), (1, 256)), val=0.2
    )


class NextLetter(LightningModule):
    """It has another optimizer, schedule and kind of data, and played no part in the defaults."""

    def __init__(self, lr: float, momentum: float, context: int, size: int, kind: str) -> None:
        super().__init__()
        self.save_hyperparameters()
        hidden = nn.Linear(context * size, 128), getattr(nn, kind)()
        self.network = nn.Sequential(
            nn.Embedding(128, size), nn.Flatten(), *hidden, nn.Linear(128, 128)
        )

    def training_step(self, batch: Any, number: int) -> torch.Tensor:
        logits = self.network(batch[0][:, -self.hparams.context :])
        return nn.functional.cross_entropy(logits, batch[1])

    def validation_step(self, batch: Any, number: int) -> None:
        self.log("val_loss", self.training_step(batch, number))

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, self.hparams.momentum)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)]


def letters_model(trial: Any) -> LightningModule:
    return NextLetter(
        trial.suggest_float("lr", 1e-3, 3, log=True),
        trial.suggest_float("momentum", 0, 0.95),
        trial.suggest_int("context", 1, 12),
        trial.suggest_int("size", 2, 32, log=True),
        trial.suggest_categorical("kind", ["ReLU", "Tanh", "Sigmoid"]),
    )


def letters_data() -> tuple[Any, Any]:
    """Windows of Python's own help texts."""
    text = " ".join("".join(topics.values()).split()).encode("ascii", "ignore")
    windows = torch.tensor(list(text)).unfold(0, 13, 13)
    windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]
    parts = windows[:12_800], windows[-3_200:]
    train, val = (TensorDataset(each[:, :-1].clone(), each[:, -1].clone()) for each in parts)
    return train, val


class Search(NamedTuple):
    model: Any
    data: Any
    batch_size: int


SEARCHES = {
    "Fashion-MNIST": Search(fashion_model, fashion_data, 128),
    "the envelope": Search(envelope_model, envelope_data, 16),
    "the next letter": Search(letters_model, letters_data, 128),
}


class Stopwatch(Callback):
    """Adds the seconds from the first training step to the last validation to a file."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def on_train_start(self, *_: Any) -> None:
        self.began = time.perf_counter()

    def on_train_end(self, *_: Any) -> None:
        with self.file.open("a") as log:
            print(time.perf_counter() - self.began, file=log)
