"""What a blocking call on the cluster leaves as it is, brings back, and names."""

from functools import partial

import lightning.pytorch as L
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

import livefit as lf
from support.programs import Noisy, shuffled
from support.toys import points

QUIET = {"max_epochs": 1, "logger": False, "enable_progress_bar": False}


def test_metrics_that_were_kept_stay(cluster):
    model, trainer = Noisy(), lf.Trainer(cluster=cluster, **QUIET)
    trainer.fit(model, shuffled(), shuffled(8))
    kept = trainer.callback_metrics
    before = dict(kept)
    trainer.test(model, shuffled(8))
    assert kept == before
    assert "val_loss" in kept
    assert "val_loss" not in trainer.callback_metrics


@pytest.mark.parametrize("front", ["Trainer", "LightningTrainer"])
def test_hooks_stay_alive_and_what_did_not_come_back_is_named(cluster, front):
    class Counter:
        calls = 0

        def __call__(self, *args):
            self.calls += 1

    class Harder(L.Callback):
        def on_train_epoch_end(self, trainer, module):
            trainer.train_dataloader.dataset.dataset.tensors[0][3, 1] = 7
            module.history.append("epoch")

    model, seen, counter, history = Noisy(), {}, Counter(), []
    model.history = history
    model.net.register_forward_hook(lambda layer, x, y: seen.update(features=y.detach()))
    model.net.register_forward_pre_hook(counter)
    data = DataLoader(Subset(points(8), range(8)), 4)
    named = r"^seen, TensorDataset.tensors changed on the cluster, and not in your process"
    fit = lf.LightningTrainer(model, callbacks=[Harder()], logger=False).fit
    if front == "Trainer":
        fit = partial(lf.Trainer(cluster=cluster, callbacks=[Harder()], **QUIET).fit, model)
    with pytest.warns(UserWarning, match=named):
        fit(data)
    assert (seen, counter.calls, history) == ({}, 2, ["epoch"])
    model(torch.zeros(2, 3))
    assert (list(seen), counter.calls) == (["features"], 3)


def test_a_recurrent_layer_comes_back_without_a_word(cluster):
    class Recurrent(Noisy):
        def __init__(self):
            super().__init__()
            self.net = nn.LSTM(3, 1)

        def forward(self, inputs):
            return self.net(inputs)[0]

    model, trainer = Recurrent(), lf.Trainer(cluster=cluster, **QUIET)
    trainer.fit(model, shuffled())
    assert trainer.run.remarks == []
    assert torch.equal(model(given := torch.ones(2, 3)), trainer.run.model("last")(given))


def test_our_models_weights_are_trained_in_place(cluster):
    model, pairs = lf.UNet(width=2, depth=1), [tuple(torch.rand(2, 1, 8, 8))] * 2
    weight = model.network.head.weight
    (trainer := lf.Trainer(cluster=cluster, **QUIET)).fit(model, DataLoader(pairs))
    assert model.network.head.weight is weight
    assert torch.equal(weight, trainer.run.model("last").network.head.weight)
    assert b"livefit." not in (trainer.run.path / "job/job.pkl").read_bytes()


def test_evaluate_changes_nothing_and_says_what_it_would_have(cluster):
    class Collecting(Noisy):
        def on_validation_batch_end(self, outputs, batch, number):
            self.seen.append(number)

    (model := Collecting()).seen = []
    with pytest.warns(UserWarning, match="^Collecting.seen changed on the cluster"):
        lf.LightningTrainer(model, logger=False).evaluate(points(3))
    assert model.seen == []
