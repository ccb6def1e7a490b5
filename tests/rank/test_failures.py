"""An exception costs no step, and leaves no trace in what the resume trains and logs."""

from collections import defaultdict
from pathlib import Path

import lightning.pytorch as L
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging
from torch.utils.data import DataLoader
from torchmetrics import CatMetric, MeanMetric

import livefit as lf
from support.here import fit_here, train_here, write_run
from support.programs import AskAt, Noisy
from support.toys import Jittered, Regressor, StopAt, assert_same_weights, points
from support.views import card_of


class BugError(Exception):
    pass


class Meter:
    total, count = 0.0, 0


class Keeping(Noisy):
    """It keeps state in each of the usual ways, and fails once in a hook at a step."""

    def __init__(self, bug=None):
        torch.manual_seed(1)
        super().__init__()
        self.bug, self.mean, self.seen = bug, MeanMetric(), CatMetric()
        self.outputs, self.by_name, self.meter = [], defaultdict(list), Meter()
        self.count, self.total, self.weight, self.validated = 0, torch.zeros(()), 1.0, []

    def fail_in(self, hook):
        mark = Path(f"failed-{self.bug}-{self.global_rank}")
        if self.bug == (hook, self.global_step) and not mark.exists():
            mark.touch()
            self.eval().requires_grad_(False)
            raise BugError

    def training_step(self, batch, number):
        loss = self.weight * super().training_step(batch, number)
        self.mean(loss)
        self.seen.update(loss.detach())
        self.outputs.append(loss)
        self.by_name["loss"].append(loss.item())
        self.meter.total, self.meter.count = self.meter.total + loss.item(), self.meter.count + 1
        self.count += 1
        self.total += loss.detach()
        self.log("loss_object", self.mean, on_step=False, on_epoch=True)
        self.fail_in("training_step")
        return loss

    def on_before_batch_transfer(self, batch, loader):
        self.fail_in("fetch" if self.trainer.training else "")
        return batch

    def on_after_backward(self):
        self.fail_in("backward")

    def on_train_batch_end(self, *args):
        self.fail_in("batch_end")

    def validation_step(self, batch, number):
        super().validation_step(batch, number)
        self.validated.append(number)
        self.fail_in("validation_step")

    def on_validation_epoch_end(self):
        self.log("val_loss_count", float(len(self.validated)))
        self.validated.clear()

    def on_validation_end(self):
        self.fail_in("validation_end")

    def on_train_epoch_end(self):
        self.log("loss_seen", self.seen.compute().sum())
        self.log("loss_outputs", torch.stack(self.outputs).mean())
        self.log("loss_ever", self.total / self.count + sum(self.by_name["loss"]))
        self.log("loss_meter", self.meter.total / self.meter.count)
        self.seen.reset()
        self.outputs.clear()
        self.weight *= 0.9
        self.fail_in("epoch_end")


def assert_same_runs(first, second):
    for which in ("last", "best"):
        assert_same_weights(first.model(which), second.model(which))
    histories = [
        e.history().filter(regex="^(step|lr)$|loss").sort_index(axis=1) for e in (first, second)
    ]
    pd.testing.assert_frame_equal(*histories, check_exact=True)


BUGS = [
    *[("training_step", 6), ("fetch", 6), ("backward", 6), ("training_step", 3)],
    *[("validation_step", 4), ("validation_end", 8), ("epoch_end", 8), ("epoch_end", 12)],
]


@pytest.mark.parametrize("bug", BUGS, ids=str)
@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_resume_begins_at_the_step_that_failed_and_is_exact(bug, accumulate):
    def options():
        callbacks = [EMAWeightAveraging(decay=0.7), EarlyStopping("val_loss", patience=9)]
        more = {"accumulate_grad_batches": accumulate, "callbacks": callbacks * (accumulate > 1)}
        return {"batch_size": 4 // accumulate, "max_epochs": 3, **more}

    run = write_run(Keeping(bug), Jittered(16), points(6), **options())
    with pytest.raises(BugError):
        train_here(run)
    assert run._directory.checkpoints.last() == bug[1]
    assert "goes back" not in str(card_of(run))
    assert_same_runs(train_here(run), fit_here(Keeping(), Jittered(16), points(6), **options()))


def test_after_the_optimizers_step_it_goes_back_and_the_card_says_so():
    options = {"batch_size": 4, "max_epochs": 3}
    run = write_run(Keeping(("batch_end", 7)), Jittered(16), points(6), **options)
    with pytest.raises(BugError):
        train_here(run)
    assert "A resume goes back to step 4." in str(card_of(run))
    assert_same_runs(train_here(run), fit_here(Keeping(), Jittered(16), points(6), **options))


@pytest.mark.parametrize("bug", [("validation_step", 6), ("epoch_end", 6)], ids=str)
def test_so_it_is_at_the_last_of_max_steps(bug):
    options = {"batch_size": 4, "max_steps": 6, "val_check_interval": 2}
    run = write_run(Keeping(bug), Jittered(16), points(6), **options)
    with pytest.raises(BugError):
        train_here(run)
    assert_same_runs(train_here(run), fit_here(Keeping(), Jittered(16), points(6), **options))


def test_what_a_module_gathers_outlasts_any_stop():
    everywhere = StopAt({(phase, step) for phase in ("train", "val") for step in range(9)})
    job, options = (Keeping(), Jittered(12), points(6)), {"batch_size": 4, "max_epochs": 2}
    run = fit_here(*job, callbacks=[everywhere], **options)
    while run.state == "stopped":
        train_here(run)
    assert_same_runs(run, fit_here(*job, **options))


class Switching(Regressor):
    """Its flag and its stage stand for a change that no checkpoint holds."""

    is_switched, stage = False, 0

    def on_train_epoch_start(self):
        if not self.is_switched:
            self.net[2].p, self.is_switched = 0.5, True
        if self.stage != 1:
            self.net[1], self.stage = torch.nn.ReLU(), 1


def test_flags_are_left_to_the_hooks_that_set_them():
    job, options = (Switching(), points(12)), {"batch_size": 4, "max_epochs": 2}
    run = train_here(fit_here(*job, callbacks=[StopAt({("train", 4)})], **options))
    assert_same_runs(run, fit_here(*job, **options))


def fit_in_caller(kind, bug=None, **options):
    L.seed_everything(3, verbose=False)
    trainer, model = (
        kind(max_epochs=3, logger=False, enable_checkpointing=False, **options),
        Keeping(bug),
    )
    loaders = DataLoader(Jittered(16), 4, shuffle=True), DataLoader(points(6), 4)
    with pytest.raises(BugError) if bug else torch.enable_grad():
        trainer.fit(model, *loaders)
    return trainer, model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("bug", [("training_step", 6), ("epoch_end", 8)], ids=str)
def test_in_the_caller_the_model_stays_as_the_failure_left_it(bug):
    _, theirs = fit_in_caller(L.Trainer, bug)
    next(Path().glob("failed-*")).unlink()
    trainer, ours = fit_in_caller(lf.Trainer, bug)
    assert_same_weights(ours, theirs)
    assert (ours.count, len(ours.outputs), ours.training) == (
        theirs.count,
        len(theirs.outputs),
        False,
    )
    assert trainer.run._directory.checkpoints.last() == bug[1]
    assert_same_runs(train_here(trainer.run), fit_in_caller(lf.Trainer)[0].run)


@pytest.mark.filterwarnings("ignore")
def test_a_stop_in_a_validation_leaves_the_weights_that_were_trained():
    class Noting(L.Callback):
        def on_train_batch_end(self, trainer, module, *args):
            self.weight = module.net[0].weight.clone()

    callbacks = [EMAWeightAveraging(decay=0.7), noting := Noting(), AskAt(("val", 4))]
    trainer, model = fit_in_caller(lf.Trainer, callbacks=callbacks)
    assert trainer.run.state == "stopped"
    assert torch.equal(model.net[0].weight, noting.weight)


@pytest.mark.slow
@pytest.mark.parametrize("bug", [("training_step", 6), ("validation_step", 8)], ids=str)
def test_two_ranks_that_meet_the_same_bug_lose_no_step(cluster, bug):
    def start(model):
        trainer = lf.LightningTrainer(model, batch_size=2, devices=2, max_epochs=3)
        return trainer.start(Jittered(16), points(8))

    with pytest.raises(lf.LivefitError, match="BugError"):
        (run := start(Keeping(bug))).wait()
    assert run._directory.checkpoints.last() == bug[1]
    assert_same_runs(run.resume().wait(), start(Keeping()).wait())


class Climbing(Regressor):
    """From its fourth epoch on, its rate is so high that the loss climbs for many epochs."""

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.05)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [3], 16)]


def test_after_a_divergence_a_resume_and_a_fork_go_on_from_before_it(cluster):
    run = lf.LightningTrainer(Climbing(), batch_size=16, max_epochs=30).start(
        points(256), points(32)
    )
    with pytest.raises(lf.LivefitError, match="from before the loss began to climb"):
        run.wait()
    last = run._directory.checkpoints.last()
    assert last > 48
    assert "A resume goes back to step 48." in str(card_of(run))
    fork = run.fork(learning_rate=0.05, max_epochs=6).wait()
    run.set_lr(0.05)
    run.resume(max_epochs=6).wait()
    assert_same_weights(run.model("last"), fork.model("last"))
    assert run.best.step == 96
    assert len(list(run.path.glob(f"rewinds/*{last}.ckpt"))) == 1


def test_a_failed_run_shows_the_epoch_in_which_it_failed():
    class Late(Regressor):
        def on_train_batch_start(self, *_):
            if self.global_step == 14:
                raise BugError

    with pytest.raises(BugError):
        lf.Trainer(max_epochs=9, logger=False).fit(Late(), DataLoader(points(4)))
    (run,) = lf.list_runs()
    assert (run.status.step, run.status.epoch) == (14, 3)
