import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from lightning.pytorch import LightningDataModule
from torchmetrics import CatMetric, MeanMetric

import livefit as lf
from livefit.runs.saved import Saved
from support.here import fit_here, train_here
from support.toys import Jittered, Regressor, StopAt, assert_same_weights, points

EVERYWHERE = {(phase, step) for phase in ("train", "val") for step in range(99)}


def assert_stops_change_nothing(model, train, val, places, **options):
    unbroken = fit_here(model, train, val, **options)
    broken = fit_here(model, train, val, callbacks=[StopAt(places)], **options)
    stops = 0
    while broken.state == "stopped":
        stops += 1
        train_here(broken)
    assert_same_weights(broken.model("last"), unbroken.model("last"))
    assert_same_weights(broken.model("best"), unbroken.model("best"))
    histories = [
        run.history().filter(regex="^(step|lr)$|loss").sort_index(axis=1)
        for run in (broken, unbroken)
    ]
    pd.testing.assert_frame_equal(*histories, check_exact=True)
    return stops, histories[0]


@pytest.mark.parametrize("schedule", ["step", "epoch", "val_loss", "mean_loss"])
def test_a_stop_at_every_step_and_in_every_validation_changes_nothing(schedule):
    model = Regressor(dropout=0.3, schedule=schedule)
    stops, history = assert_stops_change_nothing(
        model,
        Jittered(9),
        points(5),
        EVERYWHERE,
        batch_size=2,
        max_epochs=4,
        accumulate_grad_batches=2,
    )
    assert stops >= 12
    assert history["lr"].nunique() > 1


class Measuring(Regressor):
    def __init__(self):
        super().__init__()
        self.mean, self.seen, self.ever = MeanMetric(), CatMetric(), MeanMetric()

    def training_step(self, batch, number):
        self.mean.update(loss := super().training_step(batch, number))
        self.seen.update(loss.detach())
        self.log("loss_object", self.mean, on_step=False, on_epoch=True)
        self.log("loss_most", loss, on_step=False, on_epoch=True, reduce_fx="max")
        return loss

    def validation_step(self, batch, number):
        super().validation_step(batch, number)
        self.ever.update(self(batch[0]))

    def on_train_epoch_end(self):
        self.log_dict({"loss_sum": self.seen.compute().sum(), "loss_ever": self.ever.compute()})
        self.seen.reset()


def test_torchmetrics_objects_and_every_reduction_outlast_a_stop():
    stops, history = assert_stops_change_nothing(
        Measuring(), points(6), points(4), EVERYWHERE, batch_size=2, max_epochs=2
    )
    assert stops >= 6
    assert set(history[["loss_object", "loss_most", "loss_sum", "loss_ever"]].count()) == {2}


@pytest.mark.slow
@settings(
    max_examples=12,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    places=st.sets(st.tuples(st.sampled_from(["train", "val"]), st.integers(1, 8)), max_size=3),
    accumulate=st.integers(1, 3),
    interval=st.sampled_from([1.0, 2]),
    limit=st.sampled_from([None, 4]),
    validates=st.booleans(),
)
def test_stops_change_nothing_under_any_options(places, accumulate, interval, limit, validates):
    stops, _ = assert_stops_change_nothing(
        Regressor(dropout=0.3, schedule="mean_loss"),
        Jittered(11),
        points(5) if validates else None,
        places | {("train", 1)},
        batch_size=2,
        max_epochs=4,
        accumulate_grad_batches=accumulate,
        val_check_interval=interval,
        limit_train_batches=limit,
    )
    assert stops


def test_the_unet_resumes_with_its_scaling_schedule_and_random_patches():
    survey = 1e5 * lf.synthetic_survey((4, 16, 32))
    train, val = lf.split(lf.PairedDataset(survey, lf.envelope(survey), (8, 16)))
    model, places = (
        lf.UNet(width=4, depth=1, norm="batch"),
        {("train", 2), ("val", 3), ("train", 6)},
    )
    assert (
        assert_stops_change_nothing(model, train, val, places, batch_size=4, max_epochs=3)[0] == 3
    )


def test_one_rank_equals_a_plain_pytorch_loop():
    data, plain = points(10), Regressor().net
    run = fit_here(lf.Supervised(Regressor().net), data, batch_size=4, max_epochs=3, shuffle=False)
    optimizer = torch.optim.Adam(plain.parameters(), 1e-3)
    for _ in range(3):
        for inputs, target in torch.utils.data.DataLoader(data, 4):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(plain(inputs), target).backward()
            optimizer.step()
    assert_same_weights(run.model("last").network, plain)


def test_another_seed_gives_another_run():
    first, second = (fit_here(Regressor(), points(8), seed=seed).model() for seed in (0, 1))
    assert not torch.equal(first.net[0].weight, second.net[0].weight)


def test_a_cut_checkpoint_falls_back_to_the_one_before_and_says_so():
    options = {"batch_size": 2, "max_epochs": 3}
    run = fit_here(Regressor(0.3), points(8), callbacks=[StopAt({("train", 6)})], **options)
    newest = run._directory.checkpoints.file(Saved(6))
    newest.write_bytes(newest.read_bytes()[:-50])
    with run._directory.events.open("a") as events:
        events.write('{"kind":"metr')
    train_here(run)
    assert "step 6 is damaged, so this resumed from step 4" in run.status.cause
    assert list(run.history()["step"]) == list(range(1, 13))
    assert_same_weights(run.model("last"), fit_here(Regressor(0.3), points(8), **options).model())


def test_a_rate_set_by_hand_holds_under_a_scheduler_and_across_resumes():
    stops = StopAt({("train", 2), ("train", 4), ("train", 6)})
    run = fit_here(Regressor(schedule="step"), points(8), callbacks=[stops])
    run.set_lr(0.5e-3)
    train_here(train_here(run)).set_lr(None)
    rates = list(train_here(run).history()["lr"])
    assert rates[:6] == [0.05, 0.05 * 0.9, *[0.5e-3] * 4]
    assert rates[7] == pytest.approx(0.9 * rates[6])


class Shuffled(LightningDataModule):
    def __init__(self, workers):
        super().__init__()
        self.workers = workers

    def train_dataloader(self):
        return torch.utils.data.DataLoader(points(12), 2, shuffle=True, num_workers=self.workers)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_modules_loader_goes_on_where_it_was(workers):
    places = {("train", 2), ("train", 6), ("train", 9), ("train", 11)}
    job = Regressor(dropout=0.3), Shuffled(workers), None
    assert assert_stops_change_nothing(*job, places, max_epochs=3)[0] == 4
