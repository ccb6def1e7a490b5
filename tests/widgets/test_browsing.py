import numpy as np
import pytest

import livefit as lf
from livefit.arrays.lazy import LazyArray
from support.places import real_file
from support.segy import write_segy
from support.views import answers


def opened(browser):
    return answers(browser, {"kind": "hello"})


def slices(browser, *index):
    """Each panel's values, with the first axis on display across. A pair is a window."""
    content, buffers = answers(browser, {"kind": "slice", "index": index})["slices"]
    width = len(range(*next(each for each in content["index"] if isinstance(each, list))))
    values = (np.frombuffer(each, "<f4").reshape(-1, width) for each in buffers)
    return dict(zip((panel["name"] for panel in content["panels"]), values, strict=True))


class Huge(LazyArray):
    """Each sample is the sum of its indices."""

    shape, dtype, largest_read = (5_000, 3_000, 2_000), np.dtype("f4"), 0

    def read(self, box):
        self.largest_read = max(self.largest_read, np.prod([s.stop - s.start for s in box]))
        return sum(np.ogrid[box]).astype("f4")

    def describe(self):
        return "made up"


def test_each_direction_shows_its_slice_with_time_downwards():
    original = lf.synthetic_survey((5, 7, 40))
    target = np.asarray(lf.envelope(original))
    browser = lf.browse(original, 0.5 * target, target)
    for axis in range(3):
        shown = slices(browser, *[1 if n == axis else (0, original.shape[n]) for n in range(3)])
        np.testing.assert_array_equal(shown["input"], original.take(1, axis).T)
        np.testing.assert_allclose(shown["error"], -target.take(1, axis).T / 2)


def test_a_huge_survey_alone_is_read_in_small_pieces_and_zooms_to_single_samples():
    browser = lf.browse(huge := Huge())
    assert max(slices(browser, (0, 5000), (0, 3000), 1000)["input"].shape) <= 640
    assert huge.largest_read <= 3_000
    (zoomed,) = slices(browser, (10, 12), (20, 23), 1000).values()
    assert zoomed.tolist() == [[1030, 1031], [1031, 1032], [1032, 1033]]


@pytest.mark.parametrize("shape", [(6, 20), (1, 20), (3, 2, 6, 20), (2, 2, 4, 6, 20)])
def test_sections_channels_and_volumes_are_browsed(shape):
    original = np.random.default_rng(0).normal(size=shape).astype("f4")
    browser = lf.browse(original, original[:, :1] if len(shape) > 3 else original)
    assert {axis["unit"] for axis in opened(browser)["survey"][0]["axes"]} == {"index"}
    index = (1,) * (len(shape) - 2)
    shown = slices(browser, *index, (0, shape[-2]), (0, 20))
    np.testing.assert_array_equal(shown["input"], original[index].T)
    assert list(shown) == ["input", "prediction"]
    assert browser._still().figure._repr_png_()


def test_a_survey_is_browsed_by_its_line_numbers_with_its_gaps_left_blank():
    browser = lf.browse(real_file("segy/f3-withdead.sgy"))
    inlines = opened(browser)["survey"][0]["axes"][0]
    assert (inlines["label"], inlines["first"], inlines["size"]) == ("Inline", 111, 23)
    assert np.isfinite(slices(browser, (0, 23), (0, 18), 30)["input"]).sum() <= 239


def test_the_colour_scale_comes_from_slices_that_hold_data():
    survey = 1e4 * lf.synthetic_survey((9, 7, 40))
    survey[3:6] = 0
    sent = opened(lf.browse(survey))
    assert sent["survey"][0]["scales"]["input"][2] > 1e4
    assert sent["slices"][0]["index"][0] not in (3, 4, 5)


def test_a_clicked_trace_comes_with_its_spectrum_in_hertz():
    sine = 3 * np.sin(2 * np.pi * 125 * 0.0005 * np.arange(160))
    lines = [(inline, crossline) for inline in (1, 2) for crossline in (1, 2, 3)]
    write_segy("fine.sgy", np.arange(6)[:, None] * sine, lines, interval=500)
    content, buffers = answers(lf.browse("fine.sgy"), {"kind": "trace", "index": [1, 2]})["trace"]
    trace, spectrum = (np.frombuffer(each, "<f4") for each in buffers)
    np.testing.assert_allclose(trace, 5 * sine, atol=1e-4)
    assert spectrum.argmax() * content["frequencyStep"] == pytest.approx(125)
    assert (spectrum.max(), content["frequencyLabel"]) == (pytest.approx(15), "Frequency (Hz)")


def test_unequal_shapes_and_single_traces_are_refused():
    with pytest.raises(lf.LivefitError, match="shapes differ"):
        lf.browse(np.ones((4, 5)), np.ones((5, 4)))
    with pytest.raises(lf.LivefitError, match="2 to 5 axes"):
        lf.browse(np.ones(4), np.ones(4))
