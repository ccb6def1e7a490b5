import numpy as np
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

import livefit as lf
from livefit.arrays.segy.traces import to_float
from support.segy import patch_bytes, write_segy

EDGES = [0, 1, 2, 3, 0xFFFFF, 0x100000, 0x7FFFFF, 0x800000, 0x800001, 0xC00000, 0xFFFFFF]


def by_definition(words):
    """A double holds every IBM float exactly, so the cast is the only rounding."""
    words = np.asarray(words).astype(np.int64) % 2**32
    size = np.ldexp(words % 2**24 / 2**24, 4 * (words // 2**24 % 128 - 64))
    with np.errstate(all="ignore"):
        return np.where(words >= 2**31, -size, size).astype(np.float32)


def assert_same_bits(values, words):
    assert values.dtype == np.float32
    np.testing.assert_array_equal(values.view("u4"), by_definition(words).view("u4"), strict=True)


def random_words(shape, number=0):
    return np.random.default_rng(number).integers(-(2**31), 2**31, shape, np.int32)


def test_every_exponent_is_exact_and_silent_from_underflow_to_overflow():
    fractions = np.concatenate([EDGES, random_words(2000) % 2**24])
    words = np.add.outer(np.arange(-128, 128) << 24, fractions).astype(">i4")
    with np.errstate(all="raise"):
        values = to_float(words)
        assert set(np.geterr().values()) == {"raise"}
    assert_same_bits(values, words)


@seed(0)
@given(
    st.sampled_from([(0,), (1,), (70_001,), (3, 0), (70, 999), (2, 40_000), (2, 3, 20_001)]),
    st.sampled_from([">i4", "<i4"]),
    st.sampled_from([1, -1, 2]),
    st.sampled_from("CF"),
    st.integers(0, 2**32),
)
def test_words_in_any_layout_are_exact_and_left_as_they_were(shape, dtype, step, order, number):
    words = random_words(shape, number).astype(dtype, order=order)[..., ::step]
    before = words.copy()
    assert_same_bits(to_float(words), before)
    np.testing.assert_array_equal(words, before)


@pytest.mark.parametrize("endian", ["big", "little"])
@pytest.mark.parametrize(
    "index", [..., 1, (1, 2), (1, 2, 3), np.s_[::-1, 1:, ::2], np.s_[[1, 0], None, 2], np.s_[:0]]
)
def test_any_part_of_a_file_is_exact(endian, index):
    words, lines = random_words((2, 3, 5)), (np.argwhere(np.ones((2, 3))) + 1).tolist()
    path = write_segy("a.sgy", np.ones((6, 5)), lines, sample_format=1, endian=endian)
    for number, trace in enumerate(words.reshape(6, 5)):
        stored = trace.astype(">i4" if endian == "big" else "<i4")
        patch_bytes(path, 3840 + 260 * number, stored.tobytes())
    assert_same_bits(lf.open_array(path)[index], words[index])
