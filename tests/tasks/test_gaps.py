"""Edges, gaps, gain and offset change nothing in what a model with classes predicts."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import livefit as lf
from livefit.models.networks.gaps import Zeros, bridged
from support.here import fit_here

TRACE = lf.synthetic_labelled_survey((16, 64, 64), seed=9).amplitudes[0, 5]


@functools.cache
def untrained(dims, is_wrapped=False):
    """Random weights react to any difference, where trained ones might not."""
    torch.manual_seed(0)
    model = lf.UNet(classes=3, dims=dims, width=4, depth=1)
    if is_wrapped:
        network = getattr(torch.nn, f"Conv{dims}d")(1, 3, 5, padding=2)
        model = lf.Supervised(network, classes=3)
    model.sight.set([8] * dims, Zeros(blank_traces=True, mutes=True))
    model.input_scaling.each_sample.fill_(True)
    return model.eval()


def odds(model, values, **options):
    return lf.predict(model, values[None, None], output="probabilities", **options)[0]


@given(st.integers(1, 3), st.booleans(), st.sampled_from([0, np.nan]), st.data())
def test_padding_changes_nothing_and_gets_no_class(dims, is_wrapped, blank, data):
    shape = data.draw(st.tuples(*[st.integers(1, 19)] * dims))
    margins = list(data.draw(st.tuples(*[st.tuples(st.integers(0, 9), st.integers(0, 9))] * dims)))
    if blank == 0:
        margins[-1] = 0, 0
    values = np.random.default_rng(0).standard_normal(shape).astype("f4")
    inside = tuple(slice(at, at + size) for (at, _), size in zip(margins, shape, strict=True))
    model, padded = untrained(dims, is_wrapped), np.pad(values, margins, constant_values=blank)
    np.testing.assert_allclose(odds(model, padded)[:, *inside], odds(model, values), atol=1e-5)
    classes = lf.predict(model, padded[None, None])[0, 0]
    assert (classes != 255).sum() == (classes[inside] != 255).sum() == values.size


@given(st.integers(2, 3), st.sampled_from([0, np.nan]), st.integers(0, 99))
def test_flat_layers_look_the_same_with_any_traces_missing(dims, blank, seed):
    flat, rng = np.tile(TRACE[:21], (*[13] * (dims - 1), 1)), np.random.default_rng(seed)
    is_missing = rng.random(flat.shape[:-1]) < 0.4
    is_missing[(0,) * (dims - 1)] = is_missing[(-1,) * (dims - 1)] = False
    holed, model = np.where(is_missing[..., None], np.float32(blank), flat), untrained(dims)
    whole = odds(model, flat)
    np.testing.assert_allclose(odds(model, holed)[:, ~is_missing], whole[:, ~is_missing], atol=1e-4)
    np.testing.assert_allclose(odds(model, holed, fill_gaps=True), whole, atol=1e-4)


def test_a_gap_is_bridged_the_short_way():
    cube = torch.arange(9.0).view(9, 1, 1) + torch.randn(1, 30, 1) + torch.zeros(1, 1, 9, 30, 4)
    missing = torch.zeros_like(cube, dtype=torch.bool)
    missing[:, :, 4, 1:-1] = True
    assert (bridged(cube, missing, -1) - cube).abs().max() < 0.05


@settings(max_examples=15)
@given(st.integers(1, 3), st.sampled_from([1e-9, 0.3, 1e6]), st.sampled_from([0, -3, 40]))
def test_gain_and_offset_change_nothing(dims, gain, offset):
    values = np.random.default_rng(0).standard_normal([21] * dims).astype("f4")
    other = odds(untrained(dims), np.float32(gain) * (values + offset))
    np.testing.assert_allclose(other, odds(untrained(dims), values), atol=1e-4)


@pytest.fixture(scope="module")
def fault_model(tmp_path_factory):
    surveys = [lf.synthetic_labelled_survey((8, 64, 64), seed=seed) for seed in range(16)]
    amplitudes, _, faults = map(np.concatenate, zip(*surveys, strict=True))
    data = lf.PairedDataset(amplitudes, faults, patch=(32, 32), rare=True, augment=True)
    torch.manual_seed(0)
    options = {"batch_size": 8, "max_steps": 250, "root": tmp_path_factory.mktemp("runs")}
    return fit_here(lf.UNet(classes=2, depth=2), data, **options).model()


@pytest.mark.parametrize("traces", [61, 62, 63, 64, 65])
def test_only_a_real_break_is_a_fault(fault_model, traces):
    flat = np.tile(TRACE, (traces, 1))
    flat[20:23], flat[:8, :30] = np.nan, 0
    assert (lf.predict(fault_model, flat) == 1).mean() < 0.002
    flat[40:] = np.roll(flat[40:], 3, 1)
    assert (lf.predict(fault_model, flat)[38:42] == 1).any(0).mean() > 0.5


def test_a_black_background_that_has_a_class_keeps_it():
    images = np.zeros((16, 16, 16), "f4")
    for number, image in enumerate(images):
        image[number // 2 : number // 2 + 6, 4:10] = 1
    data = lf.PairedDataset(images, images > 0)
    model = fit_here(
        lf.UNet(classes=2, width=8, depth=1), data, batch_size=4, max_steps=250
    ).model()
    assert (lf.predict(model, images) == images).mean() > 0.99
