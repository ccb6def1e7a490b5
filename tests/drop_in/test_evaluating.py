"""Testing and predicting with a stored run, on any number of ranks."""

import warnings

import lightning.pytorch as L
import pytest
import torch
from torch.utils.data import DataLoader

import livefit as lf
from support.programs import Noisy, Points, Stream, assert_same, shuffled
from support.toys import points

pytestmark = pytest.mark.usefixtures("cluster")


def plain(method, model, data):
    with warnings.catch_warnings(action="ignore"):
        return getattr(L.Trainer(logger=False, enable_progress_bar=False), method)(model, data)


def test_a_stored_run_is_tested_as_in_lightning_and_keeps_its_scores():
    run = lf.LightningTrainer(Noisy(), max_epochs=2, name="first").fit(Points())
    other = run.fork(max_epochs=3).wait()
    results = lf.open_run(run.path).test(which=5)
    assert results == plain("test", run.model(5), Points())
    assert (run.test_scores, other.test_scores) == (results[0], {})
    assert "test_count 11" in lf.list_runs()._repr_html_()
    counts = lf.compare([run, other]).table().filter(like="test_count")
    assert counts.fillna(0).to_numpy().tolist() == [[11], [0]]
    assert_same(plain("predict", run.model(), DataLoader(points(3))), run.predict(points(3)))
    assert len(lf.list_runs()) == 2


@pytest.mark.slow
def test_the_trainers_test_keeps_only_scores_of_the_runs_own_weights():
    model, trainer = Noisy(), lf.Trainer(max_epochs=2)
    trainer.fit(model, Points())
    trainer.test(Noisy(), Points())
    assert trainer.run.test_scores == {}
    assert trainer.test(model, Points()) == [trainer.run.test_scores]
    assert trainer.run.tests().step.iloc[-1] == 10


@pytest.mark.slow
def test_our_models_can_be_tested_and_predict():
    original = lf.synthetic_survey((6, 16, 32))
    train, val = lf.split(lf.PairedDataset(original, lf.envelope(original)), val=0.5)
    run = lf.LightningTrainer(lf.UNet(width=2, depth=1), batch_size=2).fit(train, val)
    last = run.history().iloc[-1]
    expected = {f"test_{name}": last[f"val_{name}"] for name in ("loss", "mae", "r2")}
    assert run.test(val) == [pytest.approx(expected)]
    inputs = torch.stack([torch.as_tensor(val[number][0]) for number in range(len(val))])
    torch.testing.assert_close(torch.cat(run.predict(val)), run.model()(inputs))


class Sharing(Noisy):
    def test_step(self, *args, **named):
        super().test_step(*args, **named)
        self.log("ranks", float(self.trainer.world_size))

    def predict_step(self, batch, number, dataloader_idx=0):
        return super().predict_step(batch, number), self.trainer.world_size


@pytest.mark.slow
def test_several_ranks_count_each_sample_once_and_keep_the_order():
    model, loaders = Sharing(), [DataLoader(points(13), 2), DataLoader(points(9, seed=1), 2)]
    run = lf.Trainer(devices=3, max_steps=1).start(model, shuffled()).wait()
    for expected, got in zip(plain("test", run.model(), loaders), run.test(loaders), strict=True):
        ranks = {name: 3 for name in expected if "ranks" in name}
        assert got == pytest.approx(expected | ranks)
    got, expected = run.predict(loaders), plain("predict", run.model(), loaders)
    assert_same([[(each, 3) for each, _ in batches] for batches in expected], got)


class Collecting(Sharing):
    def __init__(self):
        super().__init__()
        self.seen = []

    def test_step(self, batch, number):
        super().test_step(batch, number)
        self.seen.append(number)


class Summing(Sharing):
    def on_test_epoch_end(self):
        self.log("batches", float(self.trainer.num_test_batches[0]))


class Syncing(Sharing):
    def test_step(self, batch, number):
        super().test_step(batch, number)
        self.log("mean", batch[0].mean(), on_step=True, sync_dist=True)


class Unsynced(Sharing):
    def test_step(self, batch, number):
        super().test_step(batch, number)
        self.log("mean", batch[0].mean(), on_step=True, on_epoch=True)


class Rare(Sharing):
    def test_step(self, batch, number):
        super().test_step(batch, number)
        if number == 1:
            self.log("second", 1.0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Syncing, Unsynced, Rare])
def test_what_only_some_ranks_log_is_combined_by_name(kind):
    model, loader = kind(), DataLoader(points(9), 2)
    (expected,) = plain("test", model, loader)
    assert lf.Trainer(devices=2).test(model, loader) == [pytest.approx(expected | {"ranks": 2})]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "loader"),
    [
        *((kind, DataLoader(points(9), 2)) for kind in (Collecting, Summing)),
        (Sharing, DataLoader(points(3), 4)),
        (Sharing, DataLoader(Stream(), 5)),
    ],
)
def test_what_cannot_be_shared_out_runs_on_one_rank(kind, loader):
    results = []
    for test in (lambda *args: plain("test", *args), lf.Trainer(devices=2).test):
        L.seed_everything(0)
        model = kind()
        L.seed_everything(0)  # as DDP does when it starts
        results.append((test(model, loader), getattr(model, "seen", None)))
    assert results[1] == results[0]
    assert results[1][0][0]["ranks"] == 1
