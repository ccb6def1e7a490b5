"""A target is placed on its input by their line numbers and times."""

import pickle

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import livefit as lf
from support.segy import write_segy

INLINES, CROSSLINES, SAMPLES = range(10, 22), range(1, 5), 8


def traces(name, lines, first=0, **options):
    """Each value says where it lies."""
    values = [100 * inline + 10 * crossline for inline, crossline in lines]
    values = np.add.outer(values, first + np.arange(SAMPLES))
    return write_segy(name, values, lines, fields={109: [4 * first] * len(lines)}, **options)


def cube(name, inlines=INLINES, crosslines=CROSSLINES, **options):
    return traces(name, [(i, x) for i in inlines for x in crosslines], **options)


def known_places(target):
    data = pickle.loads(pickle.dumps(lf.PairedDataset(cube("in.sgy"), target)))
    known = set()
    for inputs, targets in data:
        is_known = ~targets.isnan()
        assert inputs[is_known].equal(targets[is_known])
        known |= set(targets[is_known].tolist())
    return known


@given(st.integers(8, 16), st.sampled_from([1, 4]), st.integers(0, 2), st.integers(0, 3))
def test_each_target_meets_the_input_of_its_own_place(inline, step, crossline, first):
    inlines, crosslines = range(inline, inline + 12, step), range(crossline, crossline + 4)
    shared = {*inlines} & {*INLINES}, {*crosslines} & {*CROSSLINES}
    places = {100 * i + 10 * x + t for i in shared[0] for x in shared[1] for t in range(first, 8)}
    assert known_places(cube("target.sgy", inlines, crosslines, first=first)) == places


def test_the_traces_at_wells_are_a_sparse_target():
    wells = [(20, 1), (11, 4), (15, 2)]
    places = {100 * i + 10 * x + t for i, x in wells for t in range(SAMPLES)}
    assert known_places(traces("wells.sgy", wells)) == places


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inlines": range(30, 42)}, "inline 30 to 41 .* against 10 to 21"),
        ({"interval": 3000}, "time 0 to 21 .* against 0 to 28"),
    ],
)
def test_grids_that_do_not_match_are_refused(options, words):
    with pytest.raises(lf.LivefitError, match=f"b.sgy.*a.sgy.*{words}"):
        lf.PairedDataset(cube("a.sgy"), cube("b.sgy", **options))


def test_swapped_axes_are_turned_back():
    square = xr.DataArray(np.arange(32.0).reshape(2, 2, 8), dims=("inline", "crossline", "time"))
    inputs, targets = lf.PairedDataset(square, square.transpose("crossline", "inline", "time"))[1]
    assert inputs.equal(targets)


def test_arrays_that_do_not_say_where_they_lie_are_paired_by_position():
    elsewhere = np.asarray(lf.open_array(cube("b.sgy", range(30, 42))))
    inputs, targets = lf.PairedDataset(cube("a.sgy"), elsewhere)[0]
    assert (targets - inputs).unique().tolist() == [2000]
