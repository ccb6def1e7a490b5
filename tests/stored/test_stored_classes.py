"""Models with classes, as 341a309 stored them: before they had plans, or filled gaps."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import livefit as lf

BLANK = {
    "unet": lambda: lf.UNet(classes=2, width=2, depth=1, scaling="sample"),
    "wrapped": lambda: lf.Supervised(torch.nn.Conv2d(1, 2, 3, padding=1), classes=2),
}


@pytest.fixture
def expected():
    shutil.copytree(Path(__file__).parent / "classes-1", ".", dirs_exist_ok=True)
    return np.load("expected.npz")


def assert_predicts(model, expected, name):
    predicted = lf.predict(model, expected["probe"], output="raw")
    np.testing.assert_allclose(predicted, expected[name], atol=1e-5)


@pytest.mark.parametrize("name", BLANK)
def test_they_predict_as_they_did_at_odd_sizes_and_gaps(name, expected):
    assert_predicts(lf.open_run(name).model("last"), expected, name)
    assert_predicts(lf.load_model(f"{name}.safetensors", into=BLANK[name]()), expected, name)


def test_the_file_builds_its_model_and_survives_another_export(expected):
    assert_predicts(lf.load_model("unet.safetensors"), expected, "unet")
    assert_predicts(lf.open_run("unet").export("again.safetensors", "last"), expected, "unet")


@pytest.mark.parametrize("name", BLANK)
def test_their_runs_go_on_as_they_would_have(name, expected, cluster):
    run = lf.open_run(name).resume(max_epochs=3).wait()
    assert_predicts(run.model("last"), expected, f"{name}_resumed")
    assert run.history().val_loss.dropna().iloc[-1] == pytest.approx(expected[f"{name}_loss"])
