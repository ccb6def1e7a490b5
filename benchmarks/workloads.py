"""The models and data that livefit and its peers both train, and the timing of livefit's runs."""

import json
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import livefit as lf
from livefit.cli.demo_job import BATCH_SIZE, PATCH, demo_model

WARM_UP = 30
CLASSIC = {"width": 64, "depth": 4, "growth": 2, "norm": "batch", "bias": True}
_WORKLOADS: dict[str, tuple[dict[str, Any], tuple[int, ...]]] = {
    "small": ({"width": 16, "kernel": (1, 9), "stride": (1, 4)}, (1, 512)),
    "demo": ({}, PATCH),
    "classic": (CLASSIC, (96, 512)),
    "classes": ({"classes": 3, "width": 24, "depth": 3}, (96, 96)),
}


def workload(name: str) -> tuple[lf.UNet, Any, int]:
    """A model, a dataset and a batch size, which a name like `small:24` sets.

    Noise takes as long to train on as seismic does.
    """
    name, _, batch_size = name.partition(":")
    options, patch = _WORKLOADS[name]
    torch.manual_seed(0)
    noise = np.random.default_rng(0).standard_normal(
        (1024 if name == "classic" else 96, 96, 512), np.float32
    )
    targets = np.digitize(noise, [-1, 1]).astype("u1") if name == "classes" else np.abs(noise)
    data = lf.PairedDataset(noise, targets, patch, augment=name == "classes")
    data = data.positioned(random=True)
    if name == "demo":
        return demo_model(60, seed=0), data, BATCH_SIZE
    return lf.UNet(**options), data, int(batch_size or 16)


def train(name: str, steps: int, *, watched: bool = False, **options: Any) -> tuple[float, Any]:
    """Steps per second after the warm-up, by the wall clock; and the history."""
    model, data, batch_size = workload(name)
    with TemporaryDirectory() as root:
        trainer = lf.LightningTrainer(
            model, batch_size=batch_size, max_steps=steps, root=root, **options
        )
        if watched:
            dashboard = trainer.dashboard(data, autostart=True)
            assert dashboard.widget
        run = (dashboard.run if watched else trainer.start(data)).wait()
        if unmet := [each for each in run.remarks if "CUDA graph" in each]:
            print(*unmet, flush=True)
        if watched:
            dashboard._close()  # or it would go on refreshing in the others' turns
        lines = (run.path / "events.jsonl").read_text().splitlines()
        events = [each for each in map(json.loads, lines) if each["kind"] == "metrics"]
        first, last = next(each for each in events if each["step"] >= WARM_UP), events[-1]
        return (last["step"] - first["step"]) / (last["time"] - first["time"]), run.history()
