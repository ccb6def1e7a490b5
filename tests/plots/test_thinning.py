import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from livefit.plots.thinning import bin_width, smoothed, summarise
from livefit.runs.recorded.series import Series


def binned(values, count=50):
    series = Series(range(len(values)), values)
    return summarise(series, 0, len(values), bin_width(len(values), count))


@given(st.integers(1, 5000), st.randoms(), st.sampled_from([50, -50]))
def test_thinning_keeps_a_spike(count, random, height):
    values = np.ones(count)
    values[random.randrange(count)] = np.nan
    values[random.randrange(count)] = height
    bins = binned(values)
    assert len(bins.steps) <= 50
    assert height in (bins.highs if height > 0 else bins.lows)


@given(st.integers(1, 3000), st.integers(1, 3000), st.floats(0, 0.999))
def test_a_blow_up_is_never_drawn_before_its_step(calm, wild, weight):
    bins = binned(np.r_[np.ones(calm), np.full(wild, 1e6)])
    trend = smoothed(bins, weight)
    np.testing.assert_allclose(trend[bins.steps < calm], 1)
    assert trend[-1] > 1.5


def test_smoothing_takes_out_noise():
    assert np.abs(smoothed(binned((-1.0) ** np.arange(200), 200), 0.9)[50:]).max() < 0.1
