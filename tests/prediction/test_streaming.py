import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from torch import nn

import livefit as lf


@given(
    tile=st.tuples(st.integers(20, 50), st.integers(30, 90)),
    depth=st.integers(0, 2),
    kernel=st.sampled_from([1, 3, (1, 7)]),
    stride=st.sampled_from([2, (1, 3)]),
    bilinear=st.booleans(),
)
def test_tiles_join_without_seams(tile, depth, kernel, stride, bilinear):
    torch.manual_seed(0)
    model = lf.UNet(1, bilinear, width=4, depth=depth, kernel=kernel, stride=stride, bias=True)
    values = lf.synthetic_survey((71, 301))
    whole = model(torch.from_numpy(values)[None, None])[0, 0].detach().numpy()
    np.testing.assert_allclose(lf.predict(model, values, tile=tile), whole, atol=1e-5)


@pytest.mark.parametrize("shape", [(9, 11), (3, 9, 11), (3, 1, 9, 11)])
@pytest.mark.parametrize("out", [None, "deep/out.npy"])
def test_the_result_has_the_inputs_layout(shape, out):
    values = lf.synthetic_survey(shape)
    result = lf.predict(nn.ReLU(), values, out, tile=(4, 4))
    np.testing.assert_array_equal(result, np.maximum(values, 0), strict=False)
    assert result.shape == shape


def test_several_output_channels_get_their_axis():
    assert lf.predict(lf.UNet(out_channels=2), np.ones((3, 9, 11))).shape == (3, 2, 9, 11)


def test_the_model_is_left_as_it_was():
    model = lf.UNet(norm="batch")
    before = {name: value.clone() for name, value in model.state_dict().items()}
    lf.predict(model, lf.synthetic_survey((16, 16)))
    assert model.training
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("shape", "tile", "options"),
    [
        ((9, 30), (1, 1), {}),
        ((4, 5, 90), 7, {"dims": 1}),
        ((20, 21, 22), (5, 9, 6), {"dims": 3, "bilinear": True, "norm": "batch"}),
        ((900, 1200), None, {}),
    ],
)
def test_no_seams_in_any_dimension_or_tile(shape, tile, options):
    torch.manual_seed(0)
    model, values = lf.UNet(width=4, depth=1, **options).eval(), lf.synthetic_survey(shape)
    batch = torch.from_numpy(values).reshape(-1, 1, *shape[-model.config.dims :])
    whole = model(batch).detach().numpy().reshape(shape)
    np.testing.assert_allclose(lf.predict(model, values, tile=tile), whole, atol=1e-5)


@given(st.data(), array_shapes(max_dims=3, max_side=12))
def test_blending_weighs_every_sample_once_and_shows_the_model_one_size(data, space):
    tile = [data.draw(st.integers(1, 14)) for _ in space]
    model, sizes = nn.Identity(), set()
    model.register_forward_hook(lambda _, inputs, output: sizes.add(output.shape[2:]))
    values = np.random.default_rng(0).standard_normal((2, *space))
    np.testing.assert_allclose(lf.predict(model, values, tile=tile), values, rtol=1e-5)
    assert sizes == {tuple(map(min, tile, space))}


def test_blending_hides_the_edges_of_tiles_also_between_pieces():
    torch.manual_seed(0)
    values = lf.synthetic_survey((530, 700))
    near = nn.Conv2d(1, 1, 7, padding=3)
    whole = near(torch.from_numpy(values)[None]).detach()[0]
    np.testing.assert_allclose(lf.predict(near, values, tile=(32, 40)), whole, atol=1e-5)

    class TileMean(nn.Module):
        def forward(self, inputs):
            return inputs.mean((2, 3), keepdim=True).expand_as(inputs)

    ramp = np.tile(np.arange(900.0), (400, 1))
    assert np.abs(np.diff(lf.predict(TileMean(), ramp, tile=(64, 64)))).max() < 4  # unblended: 64


def test_nan_stays_in_its_place_and_spoils_no_neighbour():
    model, values = lf.UNet(width=4), lf.synthetic_survey((16, 32))
    values[3, 4] = 0
    expected = lf.predict(model, values)
    values[3, 4] = expected[3, 4] = np.nan
    np.testing.assert_array_equal(lf.predict(model, values), expected)


def test_a_bar_counts_the_tiles_unless_it_is_turned_off(capsys):
    model, values = lf.UNet(width=1, depth=0), np.ones((8, 8))
    lf.predict(model, values, tile=4)
    assert "4/4" in capsys.readouterr().err
    lf.predict(model, values, tile=4, progress=False)
    assert capsys.readouterr().err == ""


def test_a_result_too_large_for_memory_is_refused():
    with pytest.raises(lf.LivefitError, match="400 TB.*out="):
        lf.predict(nn.ReLU(), np.broadcast_to(np.float32(1), (10**10, 100, 100)), progress=False)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.ReLU(), {"out": "out.png"}, "End it in .npy"),
        (nn.MaxPool2d(2), {}, "keeps its input's size"),
        (lf.UNet(), {"tile": (4,)}, "tile must be 2"),
        (3, {}, "run.model"),
        (nn.ReLU(), {"tile": (4, 0.5)}, "tile must be 2"),
        (".", {}, "open_run"),
    ],
)
def test_bad_requests_name_the_remedy(model, options, message):
    with pytest.raises(lf.LivefitError, match=message):
        lf.predict(model, np.ones((8, 8)), **options)
