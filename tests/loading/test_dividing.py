import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback, LightningDataModule
from torch.utils.data import DataLoader

import livefit as lf
from livefit.loading.loaders import DividedBatches
from livefit.loading.samplers import divide
from support.fields import noise, save_fields
from support.toys import StopAt, assert_same_weights


def numbered(count, **options):
    """Each value of simulation n rounds to n."""
    fields = save_fields("x", *(n + noise(1, 4, 4, seed=n) / 20 for n in range(count)))
    return lf.FieldDataset(fields, fields, crop=2, pad=1, div_data=True, **options)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=4), st.integers(1, 7), st.booleans())
def test_all_ranks_step_alike_and_every_sample_counts_once_and_equally(shares, size, shuffle):
    ranks = [
        DividedBatches(shares, size, shuffle, 0, n, lambda: (1, 0)) for n in range(len(shares))
    ]
    seen = [[] for _ in ranks]
    for number, batches in enumerate(zip(*ranks, strict=True)):
        weights = np.array([rank.weight(number) for rank in ranks])
        per_sample = weights / [len(batch) for batch in batches]
        assert max(map(len, batches)) <= size
        assert weights.mean() == pytest.approx(1)
        assert per_sample[weights > 0] == pytest.approx(per_sample.max())
        for indices, batch, weight in zip(seen, batches, weights, strict=True):
            indices += [index for _, index in batch if weight]
    assert number + 1 == len(ranks[0])
    assert [sorted(indices) for indices in seen] == [list(range(share)) for share in shares]


def test_subsets_are_divided_by_file_and_what_cannot_be_divided_is_refused():
    subset = numbered(3).get_subset([9, 0, 10, 1])
    assert [share.tolist() for share in divide(subset, 2, training=True)] == [[1, 3], [0, 2]]
    assert divide(subset, 3, training=False) is None
    with pytest.raises(lf.LivefitError, match="3 ranks.*only 2"):
        divide(subset, 3, training=True)
    with pytest.raises(lf.LivefitError, match="Leave rank and world_size out"):
        divide(numbered(3, rank=0, world_size=2), 2, training=True)


class TellFiles(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, number):
        self.tell(trainer, "train", batch[1].mean((1, 2, 3)).round().tolist())

    def on_validation_batch_end(self, trainer, module, outputs, batch, number):
        self.tell(trainer, "val", batch[1].mean((1, 2, 3)).round().tolist())

    def on_train_end(self, trainer, module):
        self.tell(trainer, "scale", module.target_scaling.scale.item())

    def tell(self, trainer, name, value):
        with Path(trainer.default_root_dir, f"{name}-{trainer.global_rank}").open("a") as file:
            print(json.dumps(value), file=file)


def test_two_ranks_train_on_their_own_files_and_resume_exactly(cluster):
    train, val = lf.split(numbered(8, augment=True), val=3 / 8)
    model = lf.UNet(width=4, depth=1)

    def fit(*callbacks):
        options = {"batch_size": 5, "max_epochs": 2, "devices": 2, "callbacks": callbacks}
        return lf.LightningTrainer(model, **options).start(train, val).wait()

    def told(name, rank):
        return list(map(json.loads, (run.path / f"{name}-{rank}").read_text().splitlines()))

    run = fit(TellFiles())
    assert len(told("train", 0)) == len(told("train", 1)) == run.step == 6
    for rank, training, validation in ((0, [0, 2, 4], [5, 7]), (1, [1, 3], [6])):
        assert sorted(np.concatenate(told("train", rank))) == sorted(training * 8)
        assert sorted(np.concatenate(told("val", rank))) == sorted(validation * 8)
    assert told("scale", 0) == told("scale", 1) != [1]

    broken = fit(StopAt({("train", 1)}))
    assert (broken.state, broken.step) == ("stopped", 1)
    broken.resume()
    assert_same_weights(broken.wait().model("last"), run.model("last"))


class OwnLoaders(LightningDataModule):
    def train_dataloader(self):
        data = lf.FieldDataset("x-*.npy", "x-*.npy", div_data=True)
        assert (data.rank, data.world_size) == (torch.distributed.get_rank(), 2)
        return DataLoader(data)


def test_a_dataset_made_in_a_rank_knows_its_rank_and_is_not_divided_twice(cluster):
    numbered(3)
    trainer = lf.LightningTrainer(lf.UNet(width=4, depth=1), devices=2)
    with pytest.raises(lf.LivefitError, match="use_distributed_sampler=False"):
        trainer.start(OwnLoaders()).wait()
