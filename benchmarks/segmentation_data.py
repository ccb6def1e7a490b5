"""The public data sets of segmentation.py, each with its split and its score.

None of them may be copied, so each is an argument:
- vessels: DRIVE/datasets of github.com/mipple1986/data.
- salt: data/train of github.com/nnnnew/TGS-Salt-Identification-Challenge, with
  data/train_proc_v2_gr.csv of github.com/ybabakhin/kaggle_salt_bes_phalanx copied in as folds.csv.
- hippocampus: data/TrainingSet of github.com/udacity/nd320-c3-3d-imaging-starter.
- faults: an .npz file of real sections, `amplitudes_N`, and their faults, `faults_N`.
- facies: an .npz file of `amplitudes` and `facies`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from torch.utils.data import ConcatDataset

import livefit as lf

Predict = Callable[[Any], Any]
"""From an array of shape (N, C, *space) to its classes, of shape (N, *space)."""


@dataclass
class Task:
    train: Any
    model: dict[str, Any]
    """The only arguments that `UNet` is given."""
    score: Callable[[Predict], float]
    seconds: float
    peer_train: Any = None
    """The same data, in the patches that suit the peer best."""


def vessels(folder: Path) -> Task:
    """F1 within the field of view, over the 20 test images."""

    def read(part: str) -> Any:
        return np.stack([Image.open(each) for each in sorted((folder / part).iterdir())])

    images, tested = (read(f"{e}/images").transpose(0, 3, 1, 2) for e in ("training", "testing"))
    labels, is_seen = read("training/1st_manual") > 0, read("testing/mask") > 0
    true = (read("testing/1st_manual") > 0)[is_seen]
    options: dict[str, Any] = {"augment": True, "time_axis": None}
    return Task(
        lf.PairedDataset(images, labels, **options),
        {"classes": 2, "n_channels": 3},
        lambda predict: _dice(predict(tested)[is_seen] == 1, true),
        120,
        lf.PairedDataset(standardised(images), labels, (96, 96), **options),
    )


def salt(folder: Path) -> Task:
    """The competition's metric on fold 0: the share of IoU thresholds that an image beats."""
    table, parts = pd.read_csv(folder / "folds.csv"), (folder / "images", folder / "masks")
    train = lf.ImageDataset(*parts, names=table.id[table.fold != 0], augment=True)
    tested = lf.ImageDataset(*parts, names=table.id[table.fold == 0])
    images, true = np.asarray(tested.inputs)[:, None], np.asarray(tested.targets) == 1

    def score(predict: Predict) -> float:
        found = predict(images) == 1
        shared, joint = (found & true).sum((1, 2)), (found | true).sum((1, 2))
        ious = np.where(joint, shared / np.maximum(joint, 1), 1)
        return float((ious[:, None] > np.linspace(0.5, 0.95, 10)).mean())

    scaled = standardised(np.asarray(train.inputs)[:, None])
    peer_train = lf.PairedDataset(scaled, train.targets, augment=True, time_axis=-2)
    return Task(train, {"classes": 2}, score, 900, peer_train)


def hippocampus(folder: Path) -> Task:
    """The mean Dice of its two parts in every fifth volume."""
    import nibabel

    volumes = []
    for file in sorted(folder.glob("images/*.nii.gz")):
        if not (folder / "labels" / file.name).exists():
            continue
        pair = [np.asarray(nibabel.load(e).dataobj) for e in (file, folder / "labels" / file.name)]
        if pair[0].shape == pair[1].shape:  # or the file holds something else
            volumes.append(pair)
    trained = [pair for number, pair in enumerate(volumes) if number % 5]

    def score(predict: Predict) -> float:
        pairs = [(predict(volume[None, None])[0], true) for volume, true in volumes[::5]]
        return float(np.mean([_dice(a == part, b == part) for a, b in pairs for part in (1, 2)]))

    scaled = [(standardised(volume[None, None])[0, 0], true) for volume, true in trained]
    return Task(
        ConcatDataset([lf.PairedDataset(*pair, time_axis=None) for pair in trained]),
        {"classes": 3, "dims": 3},
        score,
        300,
        ConcatDataset([lf.PairedDataset(*pair, (32, 48, 32), pad=True) for pair in scaled]),
    )


def faults(file: Path) -> Task:
    """F1 within two traces on real sections, after training on synthetic ones alone."""
    surveys = [lf.synthetic_labelled_survey((8, 128, 128), seed=seed) for seed in range(128)]
    amplitudes, _, labels = map(np.concatenate, zip(*surveys, strict=True))
    stored = np.load(file)
    names = [name for name in stored if name.startswith("amplitudes")]

    def score(predict: Predict) -> float:
        found = np.concatenate([predict(stored[name][None, None])[0] == 1 for name in names])
        true = np.concatenate([stored[name.replace("amplitudes", "faults")] > 0 for name in names])
        precision, recall = (
            ndimage.maximum_filter1d(other, 5, axis=0)[one].mean()
            for one, other in ((found, true), (true, found))
        )
        return float(2 * precision * recall / (precision + recall))

    train, peer_train = (
        lf.PairedDataset(amplitudes, labels, patch, augment=True) for patch in (None, (96, 96))
    )
    return Task(train, {"classes": 2}, score, 120, peer_train)


def facies(file: Path) -> Task:
    """The mean IoU of the other sections, after training on every third."""
    amplitudes, labels = (np.load(file)[name] for name in ("amplitudes", "facies"))
    known = np.arange(len(labels)) % 3 == 0
    distances = [
        ((amplitudes[known] - each.astype("f4")) ** 2).sum((1, 2)) for each in amplitudes[~known]
    ]
    copying = mean_iou(labels[known][np.argmin(distances, 1)], labels[~known])
    print(f"Copying the most similar section scores {copying:.3f}.")
    return Task(
        lf.PairedDataset(amplitudes[known], labels[known], augment=True),
        {"classes": 10, "position": True},
        lambda predict: mean_iou(predict(amplitudes[~known, None]), labels[~known]),
        300,
    )


TASKS = {each.__name__: each for each in (vessels, salt, hippocampus, faults, facies)}


def mean_iou(predicted: Any, true: Any) -> float:
    pairs = [(predicted == each, true == each) for each in np.union1d(predicted, true)]
    return float(np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]))


def _dice(found: Any, true: Any) -> float:
    return float(2 * (found & true).sum() / (found.sum() + true.sum()))


def standardised(batch: Any) -> Any:
    space = tuple(range(2, batch.ndim))
    values = batch.astype("f4") - batch.mean(space, keepdims=True, dtype="f4")
    return values / values.std(space, keepdims=True).clip(min=1e-6)
