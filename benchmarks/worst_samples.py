"""Swap 2% of Fashion-MNIST's labels, train on them, and see how many the worst 2% find.

python benchmarks/worst_samples.py /usr/share/datasets/fashion-mnist
"""

import argparse
import gzip
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

import livefit as lf

SHARE = 0.02
CLASSES = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot".split()  # noqa: SIM905


def with_swaps(folder: Path, part: str, count: int | None) -> tuple[TensorDataset, np.ndarray]:
    """Return the samples, and the numbers of those that were given another class at random."""

    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)[:count]
    labels = read("labels-idx1", 8)[:count].astype(np.int64)
    random = np.random.default_rng(0)
    swapped = random.choice(len(labels), round(SHARE * len(labels)), replace=False)
    labels[swapped] = (labels[swapped] + random.integers(1, 10, len(swapped))) % 10
    return TensorDataset(torch.tensor(images) / 255, torch.tensor(labels)), swapped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="It holds the four files that end in ubyte.gz.")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--samples", type=int, help="Take only so many of each part.")
    parser.add_argument("--root", help="Keep the run in this folder.")
    options = parser.parse_args()
    parts = {name: with_swaps(options.folder, name, options.samples) for name in ("train", "t10k")}
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    with tempfile.TemporaryDirectory() as scratch:
        trainer = lf.LightningTrainer(
            lf.Supervised(network, classes=CLASSES),
            max_epochs=options.epochs,
            batch_size=128,
            seed=0,
            root=options.root or scratch,
        )
        run = trainer.start(parts["train"][0], parts["t10k"][0]).wait()
        for name, (data, swapped) in parts.items():
            began = time.monotonic()
            worst = run.score_samples(data, "last").nlargest(len(swapped), "val_loss")
            print(
                f"{name}: {worst.index.isin(swapped).mean():.1%} of the worst {len(swapped):,} "
                f"of {len(data):,} were swapped. Scoring took {time.monotonic() - began:.0f} s."
            )


if __name__ == "__main__":
    main()
