"""Segmentation with livefit's plan, beside a MONAI U-Net that was tuned by hand.

Nothing is validated, so the last weights are scored. segmentation_data.py says where the data is.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from segmentation_data import TASKS, Predict, Task, standardised
from torch.utils.data import DataLoader

import livefit as lf
from livefit.rank.setup.allocator import keep_freed_memory

PEERS = {  # the channels of each level, and the batch size
    "vessels": ((32, 48, 64, 128), 8),
    "salt": ((16, 32, 64, 128, 256), 32),
    "hippocampus": ((16, 32, 64), 4),
    "faults": ((16, 32, 64, 128), 8),
}
PEER_RATE = 6e-3


def with_livefit(task: Task, seconds: float, seed: int) -> Predict:
    with TemporaryDirectory() as root:
        trainer = lf.LightningTrainer(lf.UNet(**task.model), max_time=seconds, seed=seed, root=root)
        run = trainer.start(task.train).wait()
        print(f"  {run.step:,} steps with {run.plan.summary()}")
        model = run.model()
    return lambda values: lf.predict(model, values, progress=False)[:, 0]


def with_monai(name: str, task: Task, seconds: float, seed: int) -> Predict:
    """A bare loop, with standardised images, flips, and a rate that warms up and decays."""
    from monai.losses import DiceCELoss
    from monai.networks.nets import UNet

    (channels, batch_size), dims = PEERS[name], task.model.get("dims", 2)
    inputs, strides = task.model.get("n_channels", 1), [2] * (len(channels) - 1)
    network = UNet(
        dims,
        inputs,
        task.model["classes"],
        channels,
        strides,
        num_res_units=1,
        norm="batch",
        act="relu",
    )
    network.to(memory_format=torch.channels_last if dims == 2 else torch.channels_last_3d)
    loss = DiceCELoss(to_onehot_y=True, softmax=True, batch=True)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)

    def logits(values: torch.Tensor) -> torch.Tensor:
        space = values.shape[2:]
        margins = [each for size in space[::-1] for each in (0, -size % 2 ** len(strides))]
        return network(torch.nn.functional.pad(values, margins, "replicate"))[
            ..., *map(slice, space)
        ]

    parts = getattr(task.peer_train, "datasets", [task.peer_train])
    data = torch.utils.data.ConcatDataset([each.positioned(random=True) for each in parts])
    start, steps, done = time.monotonic(), 0, 0.0
    while done < 1:
        for values, labels in DataLoader(data, batch_size, shuffle=True, drop_last=True):
            if (done := (time.monotonic() - start) / seconds) >= 1:
                break
            steps += 1
            optimizer.param_groups[0]["lr"] = PEER_RATE * min(steps / 60, 1, 2 - 2 * done)
            loss(logits(values), labels.nan_to_num()).backward()
            optimizer.step()
            optimizer.zero_grad()
    print(f"  {steps:,} steps")
    network.eval().requires_grad_(False)
    return lambda values: logits(torch.from_numpy(standardised(values))).argmax(1).numpy()


def report(title: str, task: Task, train: Any, seconds: float, seeds: list[int]) -> None:
    scores = []
    for seed in seeds:
        torch.manual_seed(seed)
        scores.append(task.score(train(task, seconds, seed)))
    listed = ", ".join(f"{each:.4f}" for each in scores)
    print(f"{title}, {seconds:g} s: {statistics.median(scores):.4f} ({listed})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for each in TASKS:
        parser.add_argument(f"--{each}", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--shares", nargs="*", type=float, default=[1, 0.5], help="of the time")
    parser.add_argument("--no-peer", action="store_true")
    given = parser.parse_args()
    keep_freed_memory()  # as a rank does, so that the peer has it too
    cluster = lf.Cluster.local(use_gpu=False)
    try:
        for name, load in TASKS.items():
            if path := getattr(given, name):
                task = load(path)
                for share in given.shares:
                    report(
                        f"{name}, livefit", task, with_livefit, share * task.seconds, given.seeds
                    )
                if name in PEERS and not given.no_peer:
                    peer = partial(with_monai, name)
                    report(f"{name}, MONAI", task, peer, task.seconds, given.seeds)
    finally:
        cluster.shutdown()
