"""Where a survey's samples lie: delays, depth, the map, gaps and crops."""

import pickle

import numpy as np
import pytest
import segyio
import torch
from hypothesis import given
from hypothesis import strategies as st

import livefit as lf
from support.segy import write_segy

LINES = [(inline, crossline) for inline in (10, 12, 14) for crossline in (1, 2, 3, 4)]
VALUES = np.arange(1.0, 1 + 12 * 16).reshape(12, 16)


def headers(name, *places):
    with segyio.open(name, ignore_geometry=True) as file:
        return [tuple(header[byte] for byte in places) for header in file.header]


@given(st.lists(st.integers(-3, 9), min_size=12, max_size=12))
def test_each_trace_lies_at_its_own_delay_and_is_written_back_there(shifts):
    write_segy("a.sgy", VALUES, LINES, fields={109: [4 * each for each in shifts]})
    array = lf.open_array("a.sgy")
    for trace, shift, stored in zip(array[...].reshape(12, -1), shifts, VALUES, strict=True):
        assert array.coordinates["time"][trace != 0].tolist() == [
            *range(4 * shift, 4 * shift + 64, 4)
        ]
        assert np.array_equal(trace[trace != 0], stored)
    lf.save(2 * array[...], "b.sgy", like=array, overwrite=True)
    assert np.array_equal(lf.open_array("b.sgy", as_stored=True)[...].reshape(12, 16), 2 * VALUES)
    assert headers("b.sgy", 109) == headers("a.sgy", 109)


def test_integers_are_weighted_once():
    write_segy("a.sgy", VALUES, LINES, sample_format=3, fields={169: range(12)})
    weighted = (VALUES / 2 ** np.arange(12)[:, None]).reshape(3, 4, 16)
    assert np.array_equal(lf.open_array("a.sgy"), weighted)
    assert np.array_equal(lf.save("a.sgy", "b.sgy"), weighted)
    assert np.array_equal(lf.open_array("a.sgy", as_stored=True)[0, 1], VALUES[1])


@pytest.mark.filterwarnings("ignore:seismic store")
def test_a_zgy_cube_in_depth_keeps_its_depths_and_its_place_on_the_map():
    from openzgy.api import SampleDataType, UnitDimension, ZgyWriter

    corners = [(5e5, 6e6), (5e5 + 50, 6e6), (5e5, 6e6 + 75), (5e5 + 50, 6e6 + 75)]
    where = {
        "annotstart": (10, 1),
        "annotinc": (2, 1),
        "zstart": 500,
        "zinc": 5,
        "corners": corners,
    }
    units = {"zunitdim": UnitDimension.length, "zunitname": "m", "zunitfactor": 1}
    with ZgyWriter(
        "a.zgy", size=(3, 4, 16), datatype=SampleDataType.float, **where, **units
    ) as file:
        file.write((0, 0, 0), VALUES.reshape(3, 4, 16).astype("f4"))
    for array in (lf.open_array("a.zgy"), lf.save(lf.save("a.zgy", "a.zarr"), "a.sgy")):
        assert (array.axes[-1], array.interval_ms) == ("depth", None)
        assert array.coordinates["depth"][:2].tolist() == [500, 505]
    assert headers("a.sgy", 71, 181, 185)[-1] == (-100, 50_005_000, 600_007_500)


@pytest.mark.parametrize("suffix", ["sgy", "zarr", "h5", "npy"])
def test_a_missing_trace_has_no_class_when_the_file_is_opened_again(suffix):
    write_segy("a.sgy", VALUES[1:], LINES[1:])
    model = lf.UNet(classes=2, width=2, depth=1)
    lf.predict(model, "a.sgy", f"classes.{suffix}", progress=False)
    classes = lf.open_array(f"classes.{suffix}")
    assert (classes[0, 0].min(), classes[1:].max() < 2) == (255, True)
    confidence = lf.predict(model, "a.sgy", output="confidence", progress=False)
    assert np.isnan(confidence).any(-1).ravel().tolist() == [True] + [False] * 11


def test_filling_gaps_keeps_what_was_recorded():
    write_segy("a.sgy", VALUES[1:], LINES[1:])
    model = torch.nn.Conv2d(1, 1, 1).requires_grad_(False)
    model.weight.zero_(), model.bias.fill_(7)
    filled = lf.predict(model, "a.sgy", "b.sgy", fill_gaps=True, progress=False)
    assert np.array_equal(filled[...].reshape(12, 16), [[7] * 16, *VALUES[1:]])
    assert (lf.predict(model, "a.sgy", fill_gaps="everywhere", progress=False) == 7).all()


def test_a_crop_keeps_its_coordinates_and_its_traces_headers():
    write_segy("a.sgy", VALUES, LINES)
    part = pickle.loads(
        pickle.dumps(lf.crop("a.sgy", inline=(11, None), crossline=(2, 3), time=(8, 20)))
    )
    for array in (part, lf.save(part, "b.sgy"), lf.save(part, "b.zarr")):
        assert np.array_equal(array, VALUES.reshape(3, 4, 16)[1:, 1:3, 2:6])
        found = {name: numbers.tolist() for name, numbers in array.coordinates.items()}
        assert found == {"inline": [12, 14], "crossline": [2, 3], "time": [8, 12, 16, 20]}
    assert headers("b.sgy", 181) == [(1005,), (1006,), (1009,), (1010,)]


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        ({"inline": (20, 30)}, "has inline 10 to 14"),
        ({"depth": 3}, "Crop it by inline or crossline or time"),
        ({"time": "late"}, "a first and a last"),
    ],
)
def test_a_crop_of_nothing_says_what_there_is(ranges, words):
    with pytest.raises(lf.LivefitError, match=words):
        lf.crop(write_segy("a.sgy", VALUES, LINES), **ranges)


def test_what_a_trace_did_not_record_has_no_label_and_no_class():
    delayed = write_segy("a.sgy", np.ones((12, 16)), LINES, fields={109: [0, 8, 16] * 4})
    survey = write_segy("b.sgy", np.ones((12, 20)), LINES)
    (labels := lf.Labels("a.zarr", survey)).import_array(delayed)
    targets = torch.cat([target for _, target in lf.PairedDataset(survey, delayed)])
    model = torch.nn.Conv2d(1, 1, 1).requires_grad_(False)
    model.weight.zero_(), model.bias.fill_(7)
    found = [lf.predict(model, lf.crop(delayed), e, output="classes") for e in (None, "c.sgy")]
    for array in (labels, targets.nan_to_num(255), *found):
        assert np.unique(array, return_counts=True)[1].tolist() == [12 * 16, 12 * 4]
        assert np.unique(array).tolist() == [1, 255]


def test_a_crop_may_begin_at_a_fraction_of_a_millisecond():
    part = lf.crop(write_segy("a.sgy", VALUES, LINES, interval=500), time=(1.5, None))
    assert lf.save(part, "b.sgy").coordinates["time"][0] == 1.5
    with pytest.warns(UserWarning, match="has inline 10 to 10 .* gets 12 to 12"):
        lf.save(lf.crop(part, inline=10), "c.zarr", like=lf.crop(part, inline=12))


def test_a_filled_cube_in_depth_stays_in_depth():
    write_segy("a.sgy", VALUES, LINES, fields={29: [2] + [25] * 11})
    assert (
        lf.predict(torch.nn.Conv2d(1, 1, 1), "a.sgy", "b.sgy", fill_gaps=True).axes[-1] == "depth"
    )
