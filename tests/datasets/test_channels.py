"""Several files as the channels of one input."""

import pickle

import numpy as np
import pytest
import torch

import livefit as lf

SEISMIC, MODEL = np.random.default_rng(0).standard_normal((2, 6, 9, 20)).astype("f4")


@pytest.fixture
def files():
    lf.save(SEISMIC, "seismic.sgy", interval_ms=4)
    lf.save(MODEL, "model.zarr", like="seismic.sgy")
    return ["seismic.sgy", "model.zarr"]


@pytest.mark.parametrize("patch", [None, (None,) * 3, (None,)])
def test_each_file_is_a_channel_in_any_dimension(files, patch):
    data = pickle.loads(pickle.dumps(lf.PairedDataset(files, SEISMIC - MODEL, patch)))
    for inputs, target in data:
        torch.testing.assert_close(inputs[0] - inputs[1], target[0])


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_a_prediction_has_the_layout_and_headers_of_the_first(files, dims):
    network = getattr(torch.nn, f"Conv{dims}d")(2, 1, 1, bias=False)
    network.weight.data.view(-1)[:] = torch.tensor([1, -1])
    result = lf.predict(network, files, out="out.sgy", progress=False)
    np.testing.assert_allclose(result, SEISMIC - MODEL, atol=1e-5)
    assert result.interval_ms == 4


def test_no_channel_is_overwritten_and_a_misfit_is_named(files):
    with pytest.raises(lf.LivefitError, match="input"):
        lf.predict(torch.nn.Conv2d(2, 1, 1), files, out="model.zarr", overwrite=True)
    np.save("short.npy", MODEL[..., 1:])
    with pytest.raises(lf.LivefitError, match=r"short.npy has \(6, 9, 19\)"):
        lf.PairedDataset(["seismic.sgy", "short.npy"], SEISMIC)
