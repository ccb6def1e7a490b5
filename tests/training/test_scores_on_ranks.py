"""Two ranks give the validation scores of one."""

import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MaxMetric, MeanMetric

import livefit as lf
from support.toys import Regressor, points

pytestmark = pytest.mark.slow


class LogsByValue(Regressor):
    """What it logs, and in which order, depends on the samples that a rank happens to get."""

    def __init__(self):
        super().__init__()
        self.objects = torch.nn.ModuleList([MeanMetric(), MaxMetric()])

    def validation_step(self, batch, number, dataloader_idx=0):
        value = float(batch[0])
        self.log(f"val_class_{int(value) % 3}", value)
        self.log("val_sum", value, reduce_fx="sum", sync_dist=True)
        if value > 4:
            self.log("val_least", value, reduce_fx="min")
            self.log("val_both", value, on_step=True, on_epoch=True)
        if dataloader_idx == 0 and self.counts_objects:
            (metric := self.objects[int(value) % 2]).update(value)
            self.log(f"val_{type(metric).__name__}", metric)

    def on_validation_batch_end(self, outputs, batch, number, dataloader_idx=0):
        self.log("val_after", float(batch[0]) ** 2)


@settings(
    max_examples=4,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=5), min_size=1, max_size=2))
@example([[0, 1, 1, 0, 5], [7]])
def test_whatever_is_logged_and_however_few_the_samples(cluster, sets):
    loaders = [DataLoader(TensorDataset(torch.tensor(each).float())) for each in sets]
    histories = []
    for devices in (1, 2):
        model = LogsByValue()
        model.counts_objects = len(sets[0]) > 1
        trainer = lf.LightningTrainer(model, max_epochs=2, devices=devices, batch_size=4 // devices)
        history = trainer.start(points(4), loaders).wait(120).history().filter(regex="^val_")
        histories.append(history.drop(columns=history.filter(like="_step")).sort_index(axis=1))
    assert histories[0].shape[1] >= 3
    pd.testing.assert_frame_equal(*histories, rtol=1e-6)
