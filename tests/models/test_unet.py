import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import livefit as lf
from livefit.tasks.regression import RegressionScores


@given(
    array_shapes(min_dims=1, max_dims=3, max_side=11),
    st.booleans(),
    st.sampled_from([None, "batch", "group"]),
    st.integers(1, 3),
)
def test_the_output_has_the_inputs_size(space, bilinear, norm, stride):
    model = lf.UNet(
        2, bilinear, out_channels=3, width=4, depth=2, stride=stride, norm=norm, dims=len(space)
    )
    assert model(torch.randn(2, 2, *space)).shape == (2, 3, *space)


def test_the_classic_network_has_its_31_million_weights():
    model = lf.UNet(3, out_channels=2, width=64, depth=4, growth=2, norm="batch", bias=True)
    assert sum(weight.numel() for weight in model.parameters()) == 31_037_698


@pytest.mark.parametrize("gain", [1e-9, 1e6])
def test_the_default_network_scales_with_its_input(gain):
    torch.manual_seed(0)
    model, inputs = lf.UNet(), torch.randn(1, 1, 20, 30)
    torch.testing.assert_close(model(inputs * gain) / gain, model(inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("scaling", ["rms", "standard"])
@pytest.mark.parametrize("gain", [1e-9, 1e6])
def test_fitted_scaling_makes_the_loss_independent_of_units(gain, scaling):
    torch.manual_seed(0)
    model, survey = lf.UNet(bias=True, scaling=scaling), lf.synthetic_survey((2, 8, 40))
    losses = []
    for amplitudes in (survey, survey * gain):
        dataset = lf.PairedDataset(amplitudes, lf.envelope(amplitudes))
        model.fit_scaling(dataset)
        inputs, target = dataset[0]
        losses.append(model.loss(model(inputs[None]), target[None]).item())
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_silent_data_gives_a_finite_model():
    model, zeros = lf.UNet(), torch.zeros(1, 1, 8, 8)
    model.fit_scaling([(zeros[0], zeros[0])])
    assert model(zeros).isfinite().all()


def test_all_bad_arguments_are_reported_together():
    with pytest.raises(lf.LivefitError, match="width must.*kernel must.*norm must"):
        lf.UNet(width=0, kernel=4, norm="bach")


def test_inputs_without_a_channel_axis_get_the_remedy():
    with pytest.raises(lf.LivefitError, match="unsqueeze_dim=0"):
        lf.UNet()(torch.zeros(4, 16, 16))


def test_scores_hold_for_tiny_amplitudes():
    scores, target = RegressionScores(), torch.tensor([1.0, 2, 3, 6]) * 1e-9
    for half in target.split(2):
        scores.update(half + 1e-9, half)
    result = {name: float(value) for name, value in scores.compute().items()}
    assert result == pytest.approx({"mae": 1e-9, "r2": 1 - 4 / 14}, rel=1e-5, abs=0)
