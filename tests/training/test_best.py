"""What "best" means: told, asked of Lightning or plainly named, and the same everywhere."""

import pytest
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torchmetrics import MeanMetric
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from livefit.runs.recorded.metric_names import plain_mode
from support.here import fit_here, train_here, write_run
from support.toys import points
from support.views import facts_of, notices_of

UP, DOWN = [0.5, 0.9, 0.1, 0.4], [0.6, 0.3, 0.7, 0.2]  # highest at 2 and 3, lowest at 3 and 4


class Rising(MeanMetric):
    higher_is_better = True


class Counter(LightningModule):
    """Its weight is its step, and it logs the given values, one at each validation."""

    def __init__(self, logs, meter=None, trained=None):
        super().__init__()
        self.logs, self.meter, self.trained = logs, meter, trained
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, number):
        if self.trained:
            self.log("fit", self.trained[self.current_epoch], on_step=False, on_epoch=True)
        return -self.weight

    def validation_step(self, batch, number):
        for name, values in self.logs.items():
            value = values[(self.trainer.fit_loop.total_batch_idx) % len(values)]
            if name == "val_kappa" and self.meter is not None:
                self.meter(value)
            self.log(name, self.meter if name == "val_kappa" and self.meter is not None else value)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1)


def fit(model, **options):
    return fit_here(model, points(1), points(1), **{"max_epochs": 4, **options})


def delivered(run, which="best"):
    return run.model(which).weight.item()


BOTH = {"val_top1": UP, "val_loss": DOWN}
WATCHERS = [EarlyStopping("val_loss", mode="max", patience=9), ModelCheckpoint(monitor="val_top1")]


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (Counter(BOTH), {"monitor": "val_top1", "mode": "max"}, ("val_top1", "max", 2, False)),
        (Counter(BOTH), {"callbacks": WATCHERS}, ("val_top1", "min", 3, False)),
        (Counter(BOTH), {"callbacks": WATCHERS[:1]}, ("val_loss", "max", 3, False)),
        (Counter(BOTH), {"callbacks": WATCHERS, "monitor": "val_loss"}, ("val_loss", "max", 3, 0)),
        (Counter(BOTH), {"callbacks": [ModelCheckpoint()]}, ("val_loss", "min", 4, False)),
        (Counter({"val_acc": UP, "val_loss": DOWN}), {}, ("val_loss", "min", 4, False)),
        (Counter({"kl_loss": UP, "val/loss": DOWN}), {}, ("val/loss", "min", 4, False)),
        (Counter({"kl_loss": UP, "pixel_loss": DOWN}), {}, ("kl_loss", "min", 3, True)),
        (Counter({"val_mae": DOWN, "val_kappa": UP}, Rising()), {}, ("val_kappa", "max", 2, False)),
        (
            Counter({"val_kappa": UP}, Rising()),
            {"monitor": "val_kappa"},
            ("val_kappa", "max", 2, 0),
        ),
        (Counter({"val_brier": DOWN, "val_f1": UP}), {}, ("val_f1", "max", 2, True)),
        (Counter({"val_mae": UP}), {"monitor": "val_mae"}, ("val_mae", "min", 3, True)),
        (Counter(BOTH, trained=UP), {"monitor": "fit", "mode": "max"}, ("fit", "max", 2, False)),
    ],
)
def test_the_order_of_who_decides(model, options, expected):
    run = fit(model, **options)
    best = run.best
    assert (best.name, best.mode, best.step, best.assumed) == expected
    assert delivered(run) == best.step
    assert best.value == pytest.approx(run.history().set_index("step")[best.name][best.step])
    assert any("assumed" in remark for remark in run.remarks) == best.assumed


@pytest.mark.parametrize("name", ["val_top1", "val_kappa", "val_mAP", "val_mcc", "val_brier_score"])
def test_any_other_name_gives_no_best_and_says_how_to_name_one(name):
    run = fit(Counter({name: UP}))
    assert (run.best, delivered(run)) == (None, 4)
    assert f"monitor='{name}' and mode=" in notices_of(run)
    assert "best" not in str(facts_of(run))
    assert lf.compare(run).table()[f"last {name}"][0] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("mode", "names"),
    [
        ("max", "val_acc valAcc val/F1 val_mIoU dice_val val_r2 BinaryF1Score val_top1_acc"),
        ("min", "val_mae val_RMSE val_dice_loss ValLoss val_logloss"),
        (None, "val_accel val_previous val_acc_gap val_dice_error val_gloss val_r2d2 neg_mae"),
    ],
)
def test_only_whole_words_count(mode, names):
    assert {name: plain_mode(name) for name in names.split()} == dict.fromkeys(names.split(), mode)


def test_the_card_the_tables_and_the_files_agree():
    run = fit(Counter(BOTH), monitor="val_top1", mode="max")
    assert facts_of(run)["best val top1"] == "0.9 step 2"
    assert "val_top1 0.9" in CliRunner().invoke(app, ["runs"]).output
    row = lf.compare(run).table().iloc[0]
    assert (row["best val_top1"], row["val_loss at best"]) == pytest.approx((0.9, 0.3))
    assert lf.load_model(run.export("m.safetensors"), into=Counter({})).weight == 2
    assert torch.load(run.checkpoint_path())["global_step"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monitor": "val_top", "mode": "max"}, "names no metric. The module logs val_top1"),
        ({"monitor": "val_top1"}, "cannot tell whether val_top1 should rise or fall"),
    ],
)
def test_a_monitor_that_cannot_rank_fails_after_one_epoch_and_loses_nothing(options, message):
    run = write_run(Counter({"val_top1": UP[1:]}), points(1), points(1), max_epochs=3, **options)
    with pytest.raises(lf.LivefitError, match=message):
        train_here(run)
    best = run.resume(monitor="val_top1", mode="max").wait().best
    assert (best.step, delivered(run), run.step) == (1, 1, 3)


def test_a_best_in_mid_epoch_and_between_two_accumulated_batches_is_delivered():
    options = {"val_check_interval": 1, "accumulate_grad_batches": 2}
    run = fit_here(Counter({"val_loss": [4, 3, 1, 2, 5, 6]}), points(6), points(1), **options)
    assert (run.best.value, run.best.step, delivered(run)) == (1, 1, 1)
    assert delivered(run.fork("best").wait(), "last") == delivered(run, "last") == 3


def test_a_fork_delivers_the_best_that_it_shows():
    parent = fit(Counter({"val_loss": [5, 1, 3, 0, 4, 2]}))
    fork = parent.fork(3, monitor="val_loss", mode="min", max_epochs=4, limit_val_batches=0).wait()
    assert (fork.best.value, fork.best.step, delivered(fork)) == (1, 2, 2)
    assert facts_of(fork)["best val loss"] == "1 step 2"
