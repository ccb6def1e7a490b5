"""One fit without livefit's trainer, in a process of its own. It prints its steps per second.

Usage: peers.py KIND WORKLOAD STEPS [gpu], where KIND is bare, plain, allocator, compiled, bar,
livelossplot or first. With `serve` as the last word, it fits once for each line of its input.
"""

import os
import sys
import time
from typing import Any

import lightning
import torch
from torch.utils.data import DataLoader
from workloads import WARM_UP, workload

from livefit.rank.setup.allocator import keep_freed_memory


class Timing(lightning.Callback):
    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if trainer.global_step in (WARM_UP, trainer.max_steps):
            if trainer.strategy.root_device.type == "cuda":
                torch.cuda.synchronize()
            self.times = [*getattr(self, "times", []), time.time()]


class LiveLoss(lightning.Callback):
    """Redraws four times a second, as the dashboard does."""

    def __init__(self) -> None:
        from livelossplot import PlotLosses
        from livelossplot.outputs import MatplotlibPlot

        self.plot, self.drawn = PlotLosses(outputs=[MatplotlibPlot(figpath=None)]), 0.0

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        import matplotlib.pyplot as plt

        self.plot.update({"loss": outputs["loss"].item()})
        if time.time() > self.drawn + 0.25:
            self.plot.send()
            plt.gcf().canvas.draw()  # which a notebook's backend does on show()
            plt.close("all")
            self.drawn = time.time()


def bare(model: Any, loader: DataLoader, steps: int) -> float:
    optimizer, times, step = model.configure_optimizers(), [], 0
    while True:
        for inputs, target in loader:
            optimizer.zero_grad()
            model.loss(model(inputs), target).backward()
            optimizer.step()
            if (step := step + 1) in (WARM_UP, steps):
                times.append(time.time())
            if step == steps:
                return times[1] - times[0]


def main(kind: str, name: str, steps: int, gpu: bool) -> None:
    model, data, batch_size = workload(name)
    workers = {"num_workers": 4, "persistent_workers": True, "pin_memory": True} if gpu else {}
    loader = DataLoader(data, batch_size, shuffle=True, drop_last=gpu, **workers)
    model.fit_scaling(data)
    if kind == "compiled":
        model.network.compile(mode="reduce-overhead")
    if kind == "bare":
        print((steps - WARM_UP) / bare(model, loader, steps))
        return
    trainer = lightning.Trainer(
        accelerator="cuda" if gpu else "cpu",
        devices=(ranks := int(os.environ.get("WORLD_SIZE", 1))),
        strategy="ddp" if ranks > 1 else "auto",
        max_steps=steps,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=kind == "bar",
        callbacks=[timing := Timing(), *([LiveLoss()] if kind == "livelossplot" else [])],
    )
    trainer.fit(model, loader)
    if kind == "first":
        print(timing.times[0])
    elif trainer.is_global_zero:
        print(f"\n{(steps - WARM_UP) / (timing.times[1] - timing.times[0])}")


if __name__ == "__main__":
    os.environ["MPLBACKEND"] = "agg"
    if sys.argv[1] == "allocator":
        keep_freed_memory()
    for _ in sys.stdin if "serve" in sys.argv else ["once"]:
        main(sys.argv[1], sys.argv[2], int(sys.argv[3]), "gpu" in sys.argv)
        if "serve" in sys.argv:
            print("done", flush=True)
    if "WORLD_SIZE" in os.environ:
        sys.stdout.flush()
        os._exit(0)  # under torchrun, a normal exit sometimes aborts after a finished fit
