"""Salt and facies with livefit's defaults, beside MONAI and beside copying a labelled section.

The salt data has no licence, so its folder is an argument. It holds `images` and `masks`, from
data/train of github.com/nnnnew/TGS-Salt-Identification-Challenge, and the folds are
data/train_proc_v2_gr.csv of github.com/ybabakhin/kaggle_salt_bes_phalanx.
"""

import argparse
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lightning as L
import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader

import livefit as lf

SALT_BATCH, FACIES_BATCH = 32, 4
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}


def salt_score(predicted: Any, true: Any) -> float:
    """The competition's metric: the share of IoU thresholds, 0.5 to 0.95, that an image beats."""
    predicted, true = np.asarray(predicted) > 0, np.asarray(true) > 0
    shared, joint = (predicted & true).sum((1, 2)), (predicted | true).sum((1, 2))
    ious = np.where(joint, shared / np.maximum(joint, 1), 1)
    return float((ious[:, None] > np.linspace(0.5, 0.95, 10)).mean())


def mean_iou(predicted: Any, true: Any) -> float:
    pairs = [(predicted == each, true == each) for each in np.union1d(predicted, true)]
    return float(np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]))


def trained(model: Any, train: Any, seconds: float, batch_size: int) -> Any:
    """Nothing is validated, so the last weights are scored."""
    with TemporaryDirectory() as root:
        trainer = lf.LightningTrainer(model, batch_size=batch_size, max_time=seconds, root=root)
        run = trainer.start(train).wait()
        print(f"  ({run.step:,} steps)")
        return run.model()


class Monai(L.LightningModule):
    """MONAI's residual U-Net, loss and optimizer, at the sizes of its own tutorials."""

    def __init__(self) -> None:
        from monai.losses import DiceCELoss
        from monai.networks.nets import UNet

        super().__init__()
        self.network = UNet(
            2, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2, norm="batch"
        )
        self.network.to(memory_format=torch.channels_last)
        self.loss = DiceCELoss(to_onehot_y=True, softmax=True, batch=True)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        padded = torch.nn.functional.pad(images / 64 - 2, (0, 11, 0, 11))
        return self.network(padded)[..., :101, :101]

    def training_step(self, batch: Any, number: int) -> torch.Tensor:
        return self.loss(self(batch[0]), batch[1])

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters(), 1e-3, fused=True)


def salt(folder: Path, folds: Path, short: float, long: float) -> None:
    table = pd.read_csv(folds)
    parts = folder / "images", folder / "masks"
    train = lf.ImageDataset(*parts, names=table.id[table.fold != 0], augment=True)
    scored = lf.ImageDataset(*parts, names=table.id[table.fold == 0])

    def report(name: str, model: Any) -> float:
        options: dict[str, Any] = {"output": "classes", "progress": False}
        plain, mirrored = (
            salt_score(lf.predict(model, scored.inputs, mirror=each, **options), scored.targets)
            for each in (False, True)
        )
        print(f"  {name:28} {plain:.3f}, and {mirrored:.3f} with mirror=True", flush=True)
        return plain

    print(
        f"TGS Salt, fold 0. No salt scores {salt_score(0 * scored.targets[:], scored.targets):.3f}."
    )
    torch.manual_seed(0)
    trainer = L.Trainer(max_time=timedelta(seconds=short), enable_checkpointing=False, **QUIET)
    trainer.fit(peer := Monai(), DataLoader(train, SALT_BATCH, shuffle=True))
    print(f"  ({trainer.global_step:,} steps)")
    theirs = report(f"MONAI, {short:g} s", peer)
    ours = report(f"livefit, {short:g} s", trained(lf.UNet(classes=2), train, short, SALT_BATCH))
    print(f"  livefit is {ours - theirs:+.3f} above MONAI; target +0.08.")
    if long:
        report(
            f"livefit, {long:g} s; target 0.75",
            trained(lf.UNet(classes=2), train, long, SALT_BATCH),
        )


def facies(file: Path, seconds: float) -> None:
    with np.load(file) as stored:
        amplitudes, labels = stored["amplitudes"], stored["facies"]
    known = np.arange(len(labels)) % 3 == 0
    distances = [
        ((amplitudes[known] - each.astype("f4")) ** 2).sum((1, 2)) for each in amplitudes[~known]
    ]
    copied = labels[known][np.argmin(distances, 1)]
    copying = mean_iou(copied, labels[~known])
    print(f"F3 facies. Copying the most similar section scores {copying:.3f}.")
    torch.manual_seed(0)
    train = lf.PairedDataset(amplitudes[known], labels[known], (32, None), augment=True)
    model = trained(lf.UNet(classes=10, position=True), train, seconds, FACIES_BATCH)
    plain, mirrored = (
        mean_iou(lf.predict(model, amplitudes[~known], mirror=each, progress=False), labels[~known])
        for each in (False, True)
    )
    print(
        f"  livefit, {seconds:g} s; target 0.89: {plain:.3f}, and {mirrored:.3f} with mirror=True"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--salt", nargs=2, type=Path, metavar=("FOLDER", "FOLDS"))
    parser.add_argument("--facies", type=Path, help="an .npz file of amplitudes and facies")
    parser.add_argument("--seconds", nargs=3, type=float, default=[120, 900, 300])
    given = parser.parse_args()
    cluster = lf.Cluster.local(use_gpu=False)
    try:
        if given.salt:
            salt(*given.salt, *given.seconds[:2])
        if given.facies:
            facies(given.facies, given.seconds[2])
    finally:
        cluster.shutdown()
