"""Two ranks give the validation scores of one."""

import time

import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from torchmetrics import MeanMetric, SumMetric

import livefit as lf
from support.toys import Regressor, points

pytestmark = pytest.mark.slow


class LogsByValue(Regressor):
    """What it logs, and in which order, depends on the samples that a rank happens to get."""

    def __init__(self):
        super().__init__()
        self.objects = torch.nn.ModuleList([MeanMetric(), SumMetric()])

    def validation_step(self, batch, number, dataloader_idx=0):
        value = float(batch[0])
        self.log(f"val_class_{int(value) % 3}", value)
        self.log("val_sum", value, reduce_fx="sum", sync_dist=True)
        if value > 4:
            self.log("val_least", value, reduce_fx="min")
            self.log("val_both", value, on_step=True, on_epoch=True)
        self.log("val_synced", value, on_step=True, on_epoch=True, sync_dist=True)
        if dataloader_idx == 0:
            (metric := self.objects[int(value) % 2]).update(value)
            self.log(f"val_{type(metric).__name__}", metric)

    def on_validation_batch_end(self, outputs, batch, number, dataloader_idx=0):
        self.log("val_after", float(batch[0]) ** 2)


class Given(LightningDataModule):
    def __init__(self, training, validation):
        super().__init__()
        self.training, self.validation = training, validation

    def train_dataloader(self):
        return self.training

    def val_dataloader(self):
        return self.validation


@settings(
    max_examples=3,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=5), min_size=1, max_size=2),
    st.booleans(),
)
@example([[0, 1, 1, 0, 5], [7]], False)
@example([[3], [0, 1, 6]], True)
def test_whatever_is_logged_and_however_few_the_samples(cluster, sets, is_in_a_data_module):
    loaders = [DataLoader(TensorDataset(torch.tensor(each).float())) for each in sets]
    histories = []
    for devices in (1, 2):
        training = DataLoader(points(4), 4 // devices)
        data = [Given(training, loaders)] if is_in_a_data_module else [training, loaders]
        trainer = lf.LightningTrainer(LogsByValue(), max_epochs=2, devices=devices)
        history = trainer.start(*data).wait(120).history().filter(regex="^val_")
        history = history.drop(columns=history.filter(like="_step")).dropna(how="all")
        histories.append(history.sort_index(axis=1).reset_index(drop=True))
    assert histories[0].shape[1] >= 3
    pd.testing.assert_frame_equal(*histories, rtol=1e-6)


class Gathering(Regressor):
    def validation_step(self, batch, number):
        self.log("val_loss", self.all_gather(batch[0]).mean())


def test_code_that_gathers_keeps_its_equal_shares_and_is_told(cluster):
    data = Given(DataLoader(points(4), 2), DataLoader(points(5), 2))
    run = lf.LightningTrainer(Gathering(), devices=2).start(data).wait(120)
    assert "count twice" in str(run.remarks)


class Unequal(IterableDataset):
    def __iter__(self):
        return iter(points(6 + 4 * torch.distributed.get_rank()))


class Aloof(Regressor):
    def on_train_batch_end(self, *args):
        if self.global_rank == 1 and self.global_step == 2:
            self.all_gather(torch.ones(1))


@pytest.mark.parametrize(
    ("model", "data", "said"),
    [
        (Regressor, DataLoader(Unequal(), 2), r"rank 0 in \w+, after 3 batches of epoch 1"),
        (Aloof, points(12), r"rank 1 in all_gather, after 2 batches"),
    ],
    ids=["streams", "a collective"],
)
def test_ranks_that_wait_for_each_other_in_vain_end_with_the_cause(cluster, model, data, said):
    run = lf.LightningTrainer(model(), devices=2, max_epochs=2).start(data, points(4))
    with pytest.raises(lf.LivefitError, match=f"in vain: .*{said}"):
        run.wait(60)


class Dawdling(Regressor):
    def on_train_batch_end(self, *args):
        if self.global_step == 1 + self.global_rank:
            time.sleep(4)


def test_a_slow_rank_is_waited_for(cluster):
    run = lf.LightningTrainer(Dawdling(), devices=2).start(points(8))
    assert run.wait(60).state == "finished"
