"""The browser and `plot_prediction` write a file's own coordinates along their axes."""

import numpy as np
import pytest

import livefit as lf
from livefit.plots.axes import axes_of
from support.segy import write_segy

TRACES = np.random.default_rng(0).normal(size=(12, 41))


def ticks(axis):
    pairs = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True)
    return {round(place, 6): float(label.get_text()) for place, label in pairs}


def test_half_a_millisecond_and_uneven_inlines():
    lines = [(inline, crossline) for inline in (10, 11, 20) for crossline in (7, 9, 11, 13)]
    survey = lf.open_array(write_segy("uneven.sgy", TRACES, lines, interval=500))
    inline, crossline, time = axes_of([survey])
    assert {10, 11, 20} <= set(inline.numbers)
    assert (crossline.place(1), time.place(9)) == ("Crossline 9", "Time 4.5 ms")

    assert (
        lf.plot_prediction(survey, np.asarray(survey)).get_suptitle() == "Inline 11"
    )  # 15 is a gap
    figure = lf.plot_prediction(survey, np.asarray(survey), section=-1)
    section = figure.axes[0]
    assert figure.get_suptitle() == "Inline 20"
    assert (section.get_xlabel(), section.get_ylabel()) == ("Crossline", "Time (ms)")
    assert len(ticks(section.yaxis)) >= 4
    assert all(ms == place / 2 for place, ms in ticks(section.yaxis).items())
    assert all(line == 7 + 2 * place for place, line in ticks(section.xaxis).items())


def test_a_line_is_numbered_by_its_cdps():
    line = write_segy("line.sgy", TRACES, fields={21: range(500, 524, 2)})
    across, time = axes_of([lf.open_array(line)])
    assert (across.place(3), time.label) == ("CDP 506", "Time (ms)")


@pytest.mark.parametrize("shape", [(4, 9), (3, 4, 9)])
def test_indices_are_called_indices(shape):
    axes = axes_of([lf.open_array(np.ones(shape))])
    assert all(axis.label.endswith("(index)") for axis in axes)
