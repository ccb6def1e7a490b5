import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

import livefit as lf
from livefit.arrays.indexing import slabs

VALUES = np.arange(4 * 5 * 6).reshape(4, 5, 6)


@settings(max_examples=300)
@given(basic_indices(VALUES.shape, allow_newaxis=True))
def test_basic_indexing_is_numpys(index):
    np.testing.assert_array_equal(lf.open_array(VALUES)[index], VALUES[index], strict=True)


@pytest.mark.parametrize(
    "index",
    [[3, -4], (1, slice(None), [0, 5]), (..., [2, 2]), VALUES % 7 == 0, ([], 1), ([0, 2], [1, 4])],
)
def test_array_indexing_is_numpys(index):
    np.testing.assert_array_equal(lf.open_array(VALUES)[index], VALUES[index], strict=True)


@pytest.mark.parametrize("index", [4, (0, -6), (0, 0, 0, 0), 1.5, [9]])
def test_bad_indices_raise_index_error(index):
    with pytest.raises(IndexError):
        lf.open_array(VALUES)[index]


def test_changing_a_result_leaves_the_source_alone():
    lf.open_array(VALUES)[0][:] = -1
    assert VALUES.min() == 0


@pytest.mark.parametrize(
    "index",
    [
        np.s_[::100],
        np.s_[::-300, 5:],
        np.s_[[999, 3, -1], None, ..., 7:],
        np.s_[:, [0, 99]],
        np.s_[[[0], [900]], 3:, [0, 99]],
    ],
)
def test_positions_far_apart_are_read_without_all_between(index):
    values = np.lib.stride_tricks.sliding_window_view(np.arange(11_000), 10_000)[:1000]
    values = values.reshape(1000, 100, 100)
    array, sizes = lf.open_array(values), []
    array.read = lambda box: sizes.append(values[box].size) or values[box]
    np.testing.assert_array_equal(array[index], values[index], strict=True)
    assert sum(sizes) <= values.size / 50


@given(array_shapes(max_dims=4, max_side=6), st.integers(1, 300))
def test_slabs_cover_an_array_once_within_their_bound(shape, values):
    visits = np.zeros(shape)
    for box in slabs(shape, values):
        assert 0 < visits[box].size <= values
        visits[box] += 1
    assert (visits == 1).all()
