"""Runs of a user's module, as 39e916b wrote them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import livefit as lf
from support.stored import Scored
from support.views import card_of


@pytest.fixture
def expected():
    shutil.copytree(Path(__file__).parent / "39e916b", ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def assert_weights(model, stored):
    for name, weight in model.state_dict().items():
        torch.testing.assert_close(weight.flatten(), torch.tensor(stored[name]), rtol=0, atol=1e-6)


def test_a_stopped_run_keeps_its_best_and_its_held_rate_and_ends_as_it_would_have(
    expected, cluster
):
    run = lf.open_run("stopped")
    assert (run.best.name, run.best.mode, run.best.step) == ("val_acc", "max", 8)
    assert run.best.value == pytest.approx(0.9)
    assert_weights(run.model(), expected["stopped"]["best"])
    assert card_of(run)["rate"] == "held at 0.03"
    assert_weights(run.resume().wait().model("last"), expected["stopped"]["finished"])
    assert (run.best.step, run.best.assumed) == (8, False)  # its EarlyStopping says so


def test_a_held_rate_is_given_back(expected, cluster):
    run = lf.open_run("stopped")
    run.set_lr(None)
    assert run.resume().wait().history()["lr"].iloc[-1] == 0.1


@pytest.mark.filterwarnings("ignore:The loaded checkpoint was produced with Lightning")
def test_its_checkpoints_give_lightning_the_hyperparameters(expected):
    model = Scored.load_from_checkpoint(lf.open_run("stopped").checkpoint_path())
    assert (model.hparams.score, type(model.hparams.folder)) == ("val_acc", type(Path()))
    assert_weights(model, expected["stopped"]["best"])


@pytest.mark.parametrize("name", ["unknown-score", "fork"])
def test_a_best_that_was_a_guess_is_none(name, expected):
    run = lf.open_run(name)
    assert run.best is None
    assert "monitor='val_top1'" in run.remarks[0]
    assert_weights(run.model(), expected[name]["last"])


def test_naming_the_best_ranks_the_checkpoints_from_before(expected, cluster):
    run = lf.open_run("unknown-score").resume(max_epochs=5, monitor="val_top1", mode="max")
    assert (run.wait().best.step, run.best.value) == (4, pytest.approx(0.9))
