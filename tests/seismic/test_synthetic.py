import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes

import livefit as lf


@given(array_shapes(max_dims=4, max_side=4))
def test_any_shape_is_finite_and_follows_its_seed(shape):
    survey = lf.synthetic_survey(shape, seed=3)
    assert (survey.shape, survey.dtype) == (shape, np.float32)
    assert np.isfinite(survey).all()
    np.testing.assert_array_equal(survey, lf.synthetic_survey(shape, seed=3))


def test_sections_span_low_and_high_frequencies_and_seeds_differ():
    survey = lf.synthetic_survey((40, 8, 256))
    power = (np.abs(np.fft.rfft(survey)) ** 2).mean(1)
    centres = power @ np.fft.rfftfreq(256) / power.sum(1)
    assert centres.min() < 0.04
    assert centres.max() > 0.2
    assert not np.allclose(survey[0], lf.synthetic_survey((8, 256), seed=1))


def test_a_bad_shape_is_refused():
    with pytest.raises(lf.LivefitError, match="positive whole numbers"):
        lf.synthetic_survey((0, 5))


def test_faults_strike_in_every_direction_and_die_out():
    faults = np.stack(
        [lf.synthetic_labelled_survey((48, 48, 48), seed=n).faults for n in range(24)]
    )
    across_inlines, across_crosslines = (np.diff(faults, axis=n).astype(bool).sum() for n in (1, 2))
    assert 0.7 < across_inlines / across_crosslines < 1.4
    assert faults.any((1, 2, 3)).all()
    assert not faults.any((1, 2)).all()


def test_a_fault_is_where_the_reflectors_break():
    steps, on_faults = [], []
    for seed in range(8):
        amplitudes, _, faults = lf.synthetic_labelled_survey((32, 32, 64), seed=seed)
        steps.append(np.abs(np.diff(amplitudes, axis=1)))
        on_faults.append(faults[:, 1:] > 0)
    steps, on_faults = np.array(steps), np.array(on_faults)
    assert steps[on_faults].mean() > 1.5 * steps[~on_faults].mean()
