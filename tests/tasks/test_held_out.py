"""Validation scores what `predict` gives on the held-out data, each sample once."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import ConcatDataset

import livefit as lf
from livefit.arrays import tiling
from livefit.prediction import planning
from support.here import fit_here

AMPLITUDES, FACIES, _ = lf.synthetic_labelled_survey((10, 41, 50), layers=3)


def last(run, name):
    return run.history()[name].dropna().iloc[-1]


def accuracy(model, amplitudes, labels):
    predicted = lf.predict(model, amplitudes, progress=False)
    return (predicted == labels)[(predicted != 255) & (labels != 255)].mean()


MODELS = {
    "sections": (lambda: lf.UNet(classes=3, width=4, depth=2), (32, 32)),
    "planned": (lambda: lf.UNet(classes=3), None),
    "position": (lambda: lf.UNet(classes=3, width=4, depth=1, position=True), (16, 16)),
    "volume": (lambda: lf.UNet(classes=3, width=4, depth=1, dims=3), (8, 16, 16)),
    "planned volume": (lambda: lf.UNet(classes=3, dims=3), None),
    "traces": (lambda: lf.UNet(classes=3, width=4, depth=1, dims=1), (32,)),
    "wrapped": (lambda: lf.Supervised(nn.Conv2d(1, 3, 5, padding=2), classes=3), (32, 32)),
}


@pytest.mark.filterwarnings("ignore:.*NaN or infinite")
@pytest.mark.parametrize("name", MODELS)
def test_classes_with_gaps_padding_and_few_labels(name):
    amplitudes, labels = AMPLITUDES.copy(), FACIES.copy()
    amplitudes[8, :3], amplitudes[9, 20:24], amplitudes[9, 30, 5:9] = 0, np.nan, np.nan
    labels[8, :, 40:] = 255
    make, patch = MODELS[name]
    parts = lf.split(lf.PairedDataset(amplitudes, labels, patch, ignore=255), val=0.2)
    run = fit_here(make(), *parts, batch_size=4, limit_train_batches=2, max_epochs=2)
    expected = accuracy(run.model("last"), amplitudes[8:], labels[8:])
    assert last(run, "val_accuracy") == pytest.approx(expected, abs=1e-6)


def test_an_array_too_large_for_one_call(monkeypatch):
    for module in (tiling, planning):
        monkeypatch.setattr(module, "WHOLE_UP_TO", 4000)
    monkeypatch.setattr(tiling, "_TILE_VALUES", 4000)
    amplitudes, labels, _ = lf.synthetic_labelled_survey((3, 400, 30), layers=3)
    parts = lf.split(lf.PairedDataset(amplitudes, labels, (16, 16)), val=0.3)
    run = fit_here(lf.UNet(classes=3, width=4, depth=1), *parts, batch_size=8)
    expected = accuracy(run.model("last"), amplitudes[2:], labels[2:])
    assert last(run, "val_accuracy") == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_values_of_joined_surveys(is_wrapped):
    surveys = AMPLITUDES, AMPLITUDES[:, :35, :37]
    data = ConcatDataset([lf.PairedDataset(each, np.abs(each), (32, 32)) for each in surveys])
    model = lf.Supervised(nn.Conv2d(1, 1, 5, padding=2)) if is_wrapped else lf.UNet(width=4)
    run = fit_here(model, *lf.split(data, val=0.2), batch_size=8)
    errors = [np.abs(lf.predict(run.model(), e[8:]) - np.abs(e[8:])).ravel() for e in surveys]
    assert last(run, "val_mae") == pytest.approx(np.concatenate(errors).mean(), rel=1e-5)


def test_test_and_evaluate_score_as_validation_does(cluster):
    train, val = lf.split(lf.PairedDataset(AMPLITUDES, FACIES, (32, 32)), val=0.2)
    trainer = lf.LightningTrainer(lf.UNet(classes=3, width=4, depth=1), batch_size=4)
    run = trainer.fit(train, val)
    assert run.test(val)[0]["test_miou"] == pytest.approx(last(run, "val_miou"))
    assert trainer.evaluate(val)["val_miou"] == pytest.approx(last(run, "val_miou"))


@given(st.integers(8, 30), st.integers(8, 30))
def test_a_network_of_one_size_gets_patches_whose_samples_count_once(traces, samples):
    values = np.arange(2 * traces * samples, dtype="f4").reshape(2, traces, samples)
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.Unflatten(1, (1, 8, 8)))
    scored = lf.Supervised(network).livefit_scored_on(lf.PairedDataset(values, values, (8, 8)))
    targets = torch.stack([target for _, target in scored])
    assert sorted(targets[~targets.isnan()].tolist()) == values.ravel().tolist()


def test_lines_that_nearly_equal_the_held_out_ones_are_left_out():
    rng = np.random.default_rng(0)
    independent = rng.standard_normal((40, 8, 32)).astype("f4")
    alike = independent.copy()
    alike[29:33] = independent[32] + 0.1 * independent[29:33]
    for values, gap, kept in [(independent, None, 32), (alike, None, 29), (alike, 0, 32)]:
        train, val = lf.split(lf.PairedDataset(values, values), val=0.2, gap=gap)
        assert (len(train), len(val)) == (kept, 8)
