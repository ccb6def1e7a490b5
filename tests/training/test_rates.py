"""A rate held by hand: given back, shown for what it is, and not carried into the next start."""

import pytest
import torch

import livefit as lf
from support.here import fit_here, train_here
from support.toys import Regressor, StopAt, points
from support.views import card_of, click

STOPS = StopAt({("train", 2), ("train", 4)})


class TwoGroups(Regressor):
    def __init__(self, lr=0.05):
        super().__init__()
        self.lr = lr

    def training_step(self, batch, number):
        self.log("other_lr", self.optimizers().param_groups[1]["lr"])
        return super().training_step(batch, number)

    def configure_optimizers(self):
        head = {"params": self.net[3].parameters(), "lr": 0.01}
        return torch.optim.SGD([{"params": self.net[0].parameters()}, head], self.lr)


def held_and_released(model, **options):
    run = fit_here(model, points(6), callbacks=[STOPS], **options)
    run.set_lr(0.001)
    train_here(run).set_lr(None)
    return train_here(run)


def test_each_group_gets_its_own_rate_back():
    history = held_and_released(TwoGroups()).history()
    assert list(history["lr"]) == [0.05, 0.05, 0.001, 0.001, 0.05, 0.05]
    assert list(history["other_lr"]) == pytest.approx([0.01, 0.01, 0.001, 0.001, 0.01, 0.01])


def test_a_scheduler_that_steps_once_an_epoch_gets_it_back_at_once():
    rates = held_and_released(Regressor(schedule="epoch"), max_epochs=2).history()["lr"]
    assert list(rates[3:7]) == [0.001, 0.05, 0.05, 0.05 * 0.9]


def test_it_also_overrules_a_module_that_sets_the_rate_within_its_step():
    class Warming(Regressor):
        def training_step(self, batch, number):
            self.optimizers().param_groups[0]["lr"] = 0.1
            return super().training_step(batch, number)

    run = fit_here(Warming(), points(4), callbacks=[StopAt({("train", 2)})])
    run.set_lr(0)
    assert torch.equal(train_here(run).model(4).net[0].weight, run.model(2).net[0].weight)


def test_the_comparison_names_the_rate_behind_the_score():
    steered = fit_here(TwoGroups(), points(4), points(2), callbacks=[StopAt({("train", 2)})])
    steered.set_lr(0.001)
    plain = fit_here(TwoGroups(), points(4), points(2))
    fork = train_here(steered).fork(max_epochs=2).wait()
    table = lf.compare([plain, steered, fork]).table().fillna("")
    assert list(table["learning_rate"]) == [0.05, 0.001, 0.001]
    assert list(table["rate by hand"]) == ["", "0.001 from 2", "0.001 from 2"]


def test_the_next_start_begins_with_the_models_rate(cluster):
    dashboard = lf.LightningTrainer(TwoGroups(), max_epochs=-1).dashboard(points(2))
    click(dashboard, "start")
    click(dashboard, "set_lr", learning_rate="0.001")
    click(dashboard, "stop")
    dashboard.run.wait()
    assert card_of(dashboard)["rate"] == "held at 0.001"
    click(dashboard, "start", max_epochs="1")
    assert list(dashboard.run.wait().history()["lr"]) == [0.05, 0.05]


def test_a_typed_rate_that_the_optimizer_ignores_is_pointed_out(cluster):
    model = Regressor()
    model.lr = 0.3
    dashboard = lf.LightningTrainer(model).dashboard(points(2))
    click(dashboard, "start", learning_rate="0.2")
    assert "rate 0.2, but its optimizer starts at 0.05" in dashboard.run.wait().remarks[0]


def test_the_recorded_rate_is_the_one_that_the_step_used():
    class WarmingUp(Regressor):
        def on_train_batch_start(self, *args):
            self.trainer.optimizers[0].param_groups[0]["lr"] = 0.01 * (self.global_step + 1)

    assert list(fit_here(WarmingUp(), points(32), max_steps=2).history()["lr"]) == [0.01, 0.02]
    replay = lf.ReplayChanges([(1, {"optimizer.lr": 0.001}), (2, {"optimizer.lr_scale": 0.5})])
    run = fit_here(Regressor(), points(32), max_steps=3, callbacks=[replay])
    assert list(run.history()["lr"]) == [0.05, 0.001, 0.0005]
