import csv
from pathlib import Path

import pytest
from lightning.pytorch import Callback
from lightning.pytorch.loggers import CSVLogger
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from support.here import fit_here, train_here, write_run
from support.steered import At, Tunable, command
from support.toys import assert_same_weights, points
from support.views import card_of


def fit(*callbacks, model=None, **options):
    options = {"batch_size": 2, "max_epochs": 4, "callbacks": callbacks} | options
    return fit_here(model or Tunable(), points(8), points(2), **options)


class Flattering(Callback):
    """Gives the best score of all, once."""

    def on_validation_epoch_end(self, trainer, module):
        is_first = trainer.global_step == 12 and not Path("flattered").exists()
        module.log("val_score", -1.0 if is_first else 1 / trainer.global_step)
        if is_first:
            Path("flattered").touch()


@pytest.mark.parametrize("step", [0, 4, 6])
def test_a_rewound_run_is_the_unbroken_one_and_its_abandoned_steps_are_grey(step):
    actions = {6: command("checkpoint", "six"), 13: command("rewind", step)}
    options = {"monitor": "val_score", "mode": "min", "log_every_n_steps": 1}
    run = fit(At(actions), Flattering(), logger=CSVLogger("csv", version=0), **options)
    whole = fit(Flattering(), **options)
    assert_same_weights(run.model("last"), whole.model("last"))
    columns = ["step", "train_loss", "val_score"]
    assert run.history()[columns].equals(whole.history()[columns])
    assert (run.best.step, len(run._directory.attempts())) == (16, 1)

    card = card_of(run)
    assert dict(card["marks 0"])[step].endswith("rewound")
    assert (12, -1) in card["abandoned"][0]["val_score"]
    assert card["abandoned"][0]["train_loss"][-1][0] == 13
    assert len(list(run.path.glob("rewinds/*.ckpt"))) == (step < 6)  # the one that was asked for
    rows = csv.DictReader(Path("csv/lightning_logs/version_0/metrics.csv").read_text().splitlines())
    assert [row["step"] for row in rows if row["val_score"]] == ["3", "7", "11", "15"]


def test_an_ended_run_is_rewound_and_waits_for_its_resume():
    run, whole = fit(At({13: command("set", {"gain": 1.0})})), fit()
    with pytest.warns(UserWarning, match="since step 8 still holds: gain 1"):
        assert "stopped at step 8" in CliRunner().invoke(app, ["rewind", str(run.path), "8"]).output
    assert (run.history()["step"].max(), run.layers()["step"].max()) == (8, 1)
    assert run.best.step <= 8
    assert_same_weights(run.model("last"), whole.model(8))
    assert_same_weights(train_here(run).model("last"), whole.model("last"))
    assert run.changes == [(8, {"gain": 1})]
    with pytest.raises(lf.LivefitError, match="no checkpoint at step 7"):
        run.rewind(7)


def diverging(**options):
    return write_run(Tunable(rate=8.0), points(64), batch_size=4, max_epochs=8, **options)


def test_a_loss_that_is_not_finite_rewinds_with_a_lower_rate_and_says_so():
    run = train_here(diverging(max_rewinds=6))
    history, (step, values) = run.history(), run.changes[-1]
    assert run.state == "finished"
    assert history["train_loss"].iloc[-16:].mean() < 1
    scale = values["optimizer.lr_scale"]
    assert list(history["lr"][step:]) == pytest.approx(
        [8 * scale * 0.99**n for n in range(step, 128)]
    )
    assert f"with {scale:g} times its learning rate" in run.remarks[-1]
    again = train_here(diverging(callbacks=[lf.ReplayChanges(run.changes)]))
    assert_same_weights(run.model("last"), again.model("last"))


def test_the_rewinds_are_bounded_and_go_to_the_last_good_checkpoint():
    class Poisoned(Tunable):
        def training_step(self, batch, number):
            factors = {8: 1e4, 10: float("nan")}
            return super().training_step(batch, number) + factors.get(self.global_step + 1, 0)

    run = write_run(Poisoned(), points(8), batch_size=2, max_epochs=4, max_rewinds=2)
    with pytest.raises(lf.LivefitError, match="became nan at step 10"):
        train_here(run)
    assert run.changes == [(4, {"optimizer.lr_scale": 0.3}), (4, {"optimizer.lr_scale": 0.09})]
    assert "rewind 2 of max_rewinds=2" in run.remarks[-1]
