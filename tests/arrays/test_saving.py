import numpy as np
import pytest
import scipy.signal
import segyio
import torch
import xarray
import zarr

import livefit as lf
from support.places import real_file
from support.segy import write_segy

CUBE = lf.synthetic_survey((3, 4, 50))


@pytest.mark.parametrize("suffix", [".npy", ".zarr", ".h5", ".sgy"])
@pytest.mark.parametrize(
    "values", [CUBE, CUBE[0], (CUBE > 0).astype("u1")], ids=["cube", "line", "bytes"]
)
def test_any_array_goes_to_any_format(values, suffix):
    saved = lf.save(values, f"a{suffix}")
    assert np.array_equal(saved, values)
    assert saved.dtype == ("f4" if suffix == ".sgy" else values.dtype)
    with pytest.raises(lf.LivefitError, match="overwrite=True"):
        lf.save(values, f"a{suffix}")


def test_line_numbers_and_times_survive_a_trip_through_the_formats():
    lines = [(i, j) for i in (10, 12, 14) for j in (5, 6, 7, 8)]
    write_segy("in.sgy", CUBE.reshape(12, -1), lines)
    source = lf.open_array("in.sgy")
    lf.save(lf.save(lf.save(2 * CUBE, "a.zarr", like="in.sgy"), "b.h5"), "c.sgy")
    with segyio.open("c.sgy") as file:
        assert (list(file.ilines), list(file.xlines)) == ([10, 12, 14], [5, 6, 7, 8])
        assert np.array_equal(file.samples, source.coordinates["time"])
        assert np.array_equal(segyio.tools.cube(file), 2 * CUBE)
    lf.save(CUBE, "same.sgy", like=source)
    assert np.array_equal(
        lf.open_array("same.sgy").traces.headers(slice(None)), source.traces.headers(slice(None))
    )
    with pytest.raises(lf.LivefitError, match="must be equal"):
        lf.save(CUBE[:2], "d.sgy", like=source)


def test_filled_traces_are_written_with_headers_of_their_own():
    kept = [(i, j) for i in (1, 2, 3) for j in (1, 2, 3, 4) if (i, j) not in ((1, 1), (2, 3))]
    write_segy("in.sgy", np.ones((10, 50), "f4"), kept)
    with segyio.open("in.sgy", "r+", ignore_geometry=True) as file:
        for number, (i, j) in enumerate(kept):
            file.header[number] = {181: 1000 + 25 * i - 3 * j, 29: 2 if number == 0 else 1}
    model = torch.nn.Conv2d(1, 1, 1)
    assert lf.predict(model, "in.sgy", "kept.sgy").gaps.sum() == 3
    filled = lf.predict(model, "in.sgy", "filled.sgy", fill_gaps=True)
    assert filled.gaps is None
    assert filled[1, 2, 0] == filled[0, 1, 0] == model.bias.item()
    with segyio.open("filled.sgy") as file:
        assert list(file.attributes(181)[:]) == [
            1000 + 25 * i - 3 * j for i in (1, 2, 3) for j in (1, 2, 3, 4)
        ]


def test_attributes_of_a_known_wave_and_of_part_of_a_trace():
    time = np.arange(200) * 0.004
    wave = lf.save(3 * np.cos(2 * np.pi * 25 * time + 0.3)[None], "a.sgy", interval_ms=4)
    assert lf.save(wave[:], "unknown.sgy").interval_ms is None
    np.testing.assert_allclose(lf.attribute(wave, "frequency"), 25, rtol=1e-4)
    np.testing.assert_allclose(lf.attribute(wave[:], "frequency"), 0.1, rtol=1e-4)
    assert lf.attribute(wave, "phase")[0, 0] == pytest.approx(0.3, abs=1e-5)
    np.testing.assert_allclose(lf.attribute(wave, "rms", window=5)[0, 2:-2], 3 / 2**0.5, rtol=1e-5)
    phase = np.angle(scipy.signal.hilbert(CUBE.astype(float), axis=1))
    np.testing.assert_allclose(
        lf.attribute(CUBE, "phase", 1)[1, 2:, 7:9], phase[1, 2:, 7:9], atol=1e-5
    )
    with pytest.raises(lf.LivefitError, match="envelope, phase"):
        lf.attribute(CUBE, "coherence")


@pytest.mark.filterwarnings("ignore:seismic store")
def test_zgy_is_read_with_its_lines_and_times():
    from openzgy.api import SampleDataType, UnitDimension, ZgyWriter

    where = {"annotstart": (100, 7), "annotinc": (2, 1), "zstart": 0.1, "zinc": 0.004}
    units = {"zunitdim": UnitDimension.time, "zunitname": "s", "zunitfactor": 1}
    with ZgyWriter(
        "a.zgy", size=CUBE.shape, datatype=SampleDataType.float, **where, **units
    ) as file:
        file.write((0, 0, 0), CUBE)
    array = lf.open_array("a.zgy")
    assert np.array_equal(array[1:, 2, 5:9], CUBE[1:, 2, 5:9])
    assert list(array.coordinates["inline"]) == [100, 102, 104]
    assert (array.interval_ms, array.coordinates["time"][0]) == pytest.approx((4, 100))


def test_a_real_zgy_cube_equals_its_segy():
    ours, theirs = (lf.open_array(real_file(f"zgy/small-8bit.{e}")) for e in ("zgy", "sgy"))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    for name, numbers in theirs.coordinates.items():
        assert np.array_equal(ours.coordinates[name], numbers)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [0, 1])
def test_mdio_gives_its_coordinates_and_dead_traces(version):
    numbers = {"inline": [10, 11, 12], "crossline": [2, 4, 6, 8], "time": list(range(0, 100, 2))}
    live = np.arange(12).reshape(3, 4) != 5
    values = np.where(live[..., None], CUBE, np.nan)
    if version:
        variables = {"amplitude": (list(numbers), values), "trace_mask": (list(numbers)[:2], live)}
        attributes = {"attributes": {"defaultVariableName": "amplitude"}}
        xarray.Dataset(variables, numbers, attributes).to_zarr("a.mdio")
    else:
        names = ("inline", "crossline", "sample")
        listed = [{"name": n, "coords": e} for n, e in zip(names, numbers.values(), strict=True)]
        group = zarr.open_group("a.mdio", mode="w", zarr_format=2, attributes={"dimension": listed})
        group["data/chunked_012"], group["metadata/live_mask"] = values, live
    array = lf.open_array("a.mdio")
    assert {name: list(each) for name, each in array.coordinates.items()} == numbers
    assert (array.interval_ms, array.gaps.sum()) == (2, 1)
    assert np.array_equal(array, np.nan_to_num(values))
