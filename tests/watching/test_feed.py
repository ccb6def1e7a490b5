import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livefit.runs.recorded.series import Series
from livefit.runs.state import Status
from livefit.watching.feed import Feed
from livefit.watching.watched_run import EpochScale


def take(bins, news):
    """Do what the browser does with the news of one line."""
    if news is None:
        return bins
    ((*_, kept, count, _),), (whole, real) = news
    parts = np.frombuffer(whole, "<u4"), np.frombuffer(real, "<f4")
    return bins[:kept] + np.hstack([part.reshape(count, 3) for part in parts]).tolist()


@given(st.lists(st.integers(-300, 900), min_size=1, max_size=10), st.integers(0, 9))
def test_the_bins_in_a_browser_always_describe_the_series(advances, seed):
    series, step, random = Series(), 0, np.random.default_rng(seed)
    feed, bins = Feed(), []
    for advance in advances:
        step = max(0, step + min(advance, 0))  # a resume from an earlier checkpoint
        series.set(step, random.random())
        for value in random.random(max(advance, 0)):
            series.set(step := step + 1, value if value > 0.01 else np.nan)
        bins = take(bins, feed.news({("0", "loss"): series}))
        values, first = np.array(series.values), 0
        for last_step, finite, not_finite, *summary in bins:
            inside = values[first : (first := first + int(finite + not_finite))]
            known = inside[np.isfinite(inside)]
            assert (series.steps[first - 1], len(known)) == (last_step, finite)
            assert not finite or summary == pytest.approx([known.min(), known.max(), known.mean()])
        assert first == len(values)


def test_a_long_series_is_sent_in_few_bins_and_then_only_what_is_new():
    lines = {("0", "loss"): (series := Series(range(300_000), np.ones(300_000)))}
    feed = Feed()
    assert len(take([], feed.news(lines))) <= 1024
    assert feed.news(lines) is None
    series.set(300_000, 2.0)
    assert len(feed.news(lines).buffers[0]) <= 2 * 12


@given(st.lists(st.integers(1, 6), min_size=2, max_size=12))
def test_epochs_of_any_lengths_end_at_their_steps(lengths):
    epochs, scale, step = Series(), EpochScale(), 0
    for epoch, length in enumerate(lengths):
        for _ in range(length):
            epochs.set(step := step + 1, epoch)
        knots = scale.knots(epochs, Status("running", step))
    ends = np.cumsum(lengths)[:-1]
    np.testing.assert_allclose(np.interp(ends, *zip(*knots, strict=True)), range(1, len(lengths)))
