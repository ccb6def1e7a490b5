from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import livefit as lf
from livefit.models.networks.bands import BandedUNet


@settings(max_examples=80)
@given(st.data(), st.integers(1, 3), st.integers(0, 2), st.booleans(), st.booleans())
def test_bands_give_what_the_whole_gives(data, dims, depth, bilinear, bias):
    def for_each_axis(choices):
        return data.draw(st.tuples(*[choices] * dims))

    kernel, stride = for_each_axis(st.sampled_from([1, 3, 5])), for_each_axis(st.integers(1, 3))
    space = list(for_each_axis(st.integers(1, 9)))
    space[data.draw(st.integers(0, dims - 1))] = data.draw(st.integers(150, 260))
    torch.manual_seed(0)
    shape = {"width": 3, "depth": depth, "kernel": kernel, "stride": stride, "dims": dims}
    model = lf.UNet(2, bilinear, out_channels=2, bias=bias, norm="batch", **shape).eval()
    inputs, bands = torch.randn(2, 2, *space), []
    with torch.no_grad(), patch("livefit.models.networks.bands._BAND_VALUES", 50):
        whole = model(inputs)
        model.network.encoders[0].register_forward_hook(lambda *_: bands.append(1))
        torch.testing.assert_close(BandedUNet(model)(inputs), whole, rtol=0, atol=1e-5)
    assert len(bands) > len(inputs)


class Doubled(lf.UNet):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


def with_hook(model):
    model.network.register_forward_hook(lambda module, inputs, outputs: 2 * outputs)


def with_other_network(model):
    model.network = nn.Sequential(model.network, nn.Tanh())


def with_other_forward(model):
    model.network.forward = torch.neg


@pytest.mark.parametrize("change", [with_hook, with_other_network, with_other_forward, None])
def test_a_changed_unet_is_called_as_it_is(change):
    model, values = (lf.UNet if change else Doubled)(width=4), lf.synthetic_survey((16, 24))
    if change:
        change(model)
    whole = model(torch.from_numpy(values)[None, None])[0, 0].detach()
    np.testing.assert_allclose(lf.predict(model, values), whole, atol=1e-6)
