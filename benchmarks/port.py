"""`lf.Trainer` in the caller, against plain Lightning: `port.py [WORKLOAD ...]`."""

import logging
import re
import subprocess
import sys
import time
import warnings
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lightning
import torch
from measuring import in_turns, show
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import livefit as lf
from livefit.files import disk_use
from livefit.widgets.dashboard import Dashboard

MEGABYTE = 2**20
QUIET = dict.fromkeys(
    ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
)


class Adapted(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.base = nn.Linear(width, width).requires_grad_(False)
        self.down, self.up = nn.Linear(width, 4, bias=False), nn.Linear(4, width, bias=False)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs + (self.base(inputs) + self.up(self.down(inputs))).tanh()


class Module(lightning.LightningModule):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.net(inputs)

    def training_step(self, batch: Any) -> torch.Tensor:
        self.log("loss", loss := nn.functional.mse_loss(self(batch[0]), batch[1]))
        return loss

    validation_step = test_step = training_step

    def predict_step(self, batch: Any) -> torch.Tensor:
        return self(batch[0])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam([each for each in self.parameters() if each.requires_grad])


class Silent(Module):
    """It logs nothing, so it gains nothing from livefit's quicker `log`."""

    def log(self, *arguments: Any) -> None:
        pass


def workload(name: str) -> tuple[Module, TensorDataset, int, int]:
    """A model, its data, the batch size, and the steps that take a few seconds."""
    torch.manual_seed(0)
    if name == "lora":  # 336 MB of frozen weights
        rows = torch.randn(2048, 1024)
        return Module(nn.Sequential(*map(Adapted, [1024] * 84))), TensorDataset(rows, rows), 16, 40
    if name == "data":  # 1 GB
        images = torch.rand(2**16, 1, 64, 64)
        net = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 1, 3, 1, 1))
        return Module(net), TensorDataset(images, images), 64, 150
    rows = torch.randn(2**17, 8)
    net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 8))
    return (Silent if name == "silent" else Module)(net), TensorDataset(rows, rows), 32, 3000


class Timing(lightning.Callback):
    """It times the steps after the first tenth, and opens the dashboard that a notebook shows."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self.dashboard = Dashboard("", run=trainer.run) if hasattr(trainer, "run") else None
        assert not self.dashboard or self.dashboard.widget

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step == (first := trainer.max_steps // 10):
            self.began = time.perf_counter()
        elif trainer.global_step == trainer.max_steps:
            self.rate = (trainer.max_steps - first) / (time.perf_counter() - self.began)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if self.dashboard:
            self.dashboard._close()


def compare(name: str) -> None:
    model, data, batch_size, steps = workload(name)
    loader = DataLoader(data, batch_size, shuffle=True)
    fitted: dict[Any, Any] = {}

    def fit(kind: Any, **options: Any) -> float:
        trainer = kind(max_steps=steps, callbacks=[timing := Timing()], **QUIET | options)
        began = time.perf_counter()
        trainer.fit(model, loader)
        fitted[kind] = trainer
        beside.setdefault(kind, []).append(time.perf_counter() - began - steps / timing.rate)
        return timing.rate

    beside: dict[Any, list[float]] = {}
    kinds = {"livefit": lf.Trainer, "plain Lightning": lightning.Trainer}
    rates = in_turns({title: partial(fit, kind) for title, kind in kinds.items()}, 15)
    show(f"{name}: steps per second, dashboard live", rates, {"plain Lightning": "0.97"})
    show(
        f"{name}: seconds of a fit besides its steps", {t: beside[k] for t, k in kinds.items()}, {}
    )

    def seconds(kind: Any, method: str) -> float:
        quiet, began = {} if method == "predict" else {"verbose": False}, time.perf_counter()
        getattr(fitted[kind], method)(model, held_out, **quiet)
        return time.perf_counter() - began

    fit(lf.Trainer)  # so that `test` finds the run's own weights, and keeps its scores
    held_out = DataLoader(Subset(data, range(batch_size * steps // 2)), batch_size)
    for method in ("validate", "test", "predict"):
        times = in_turns({title: partial(seconds, e, method) for title, e in kinds.items()}, 10)
        show(f"{name}: seconds to {method}", times, {"plain Lightning": "1.1"})

    stored = sum(each.nbytes for each in (*model.parameters(), data.tensors[0])) / MEGABYTE
    used, runs = disk_use(Path("runs")).own / MEGABYTE, len(lf.list_runs())
    print(f"\n{name}: {runs} runs take {used:.0f} MB. The model and the data have {stored:.0f} MB.")
    peaks = [
        float(subprocess.check_output([sys.executable, __file__, "peak", name, each]))
        for each in ("livefit", "lightning")
    ]
    weights = sum(each.nbytes for each in model.parameters()) / MEGABYTE
    print(
        f"{name}: peak memory {peaks[0]:.0f} MB, against {peaks[1]:.0f} MB. The model has "
        f"{weights:.0f} MB, and the target is at most that much more."
    )


def peak(name: str, library: str) -> None:
    """Both sides import the same, so that the difference is what the calls hold."""
    kinds = {"livefit": lf.Trainer, "lightning": lightning.Trainer}
    model, data, batch_size, _ = workload(name)
    trainer = kinds[library](max_epochs=2, limit_train_batches=4, limit_val_batches=2, **QUIET)
    trainer.fit(model, DataLoader(data, batch_size), DataLoader(data, batch_size))
    trainer.test(model, DataLoader(Subset(data, range(batch_size)), batch_size), verbose=False)
    # getrusage would give the peak of the process that started this one.
    print(int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    if sys.argv[1:2] == ["peak"]:
        with TemporaryDirectory() as folder, chdir(folder):
            peak(*sys.argv[2:])
        sys.exit()
    for each in sys.argv[1:] or ("tiny", "silent", "lora", "data"):
        with TemporaryDirectory() as folder, chdir(folder):
            compare(each)
