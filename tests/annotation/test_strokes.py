import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import livefit as lf
from livefit.annotation.label_map import covering
from support.painted import from_runs, state_of, stroke, two_layers
from support.views import answers

SURVEY = two_layers((6, 24, 40))[0]


@pytest.mark.parametrize(
    ("survey", "where", "place", "index"),
    [
        (SURVEY, [0, 2], 5 * 24 + 3, (2, 3, 5)),
        (SURVEY, [1, 3], 5 * 6 + 2, (2, 3, 5)),
        (SURVEY, [2, 5], 3 * 6 + 2, (2, 3, 5)),
        (SURVEY[0], [0, 0], 5 * 24 + 3, (3, 5)),
        ("images", [0, 1], 3 * 40 + 5, (1, 3, 5)),
    ],
)
def test_a_stroke_lands_on_the_sample_that_is_shown(survey, where, place, index):
    if isinstance(survey, str):
        Path(survey).mkdir()
        for number in range(2):
            image = np.zeros((24, 40, 3), "u1")
            image[3, 5, 0] = 255 * number
            Image.fromarray(image).save(f"images/{number}.png")
    else:
        (survey := survey.copy())[index] = 99
    annotator = lf.annotate(survey, "a.zarr")
    _, (shades,) = answers(annotator, {"kind": "slice", "where": where})["slice"]
    assert np.frombuffer(shades, "u1").argmax() == place
    content, (painted, _) = stroke(annotator, where, [place, 1, 1])["labels"]
    assert (content["saved"], from_runs(painted).argmin()) == ([str([place, 1, 1])], place)
    assert np.argwhere(annotator.labels[...] == 1).tolist() == [list(index)]
    assert "base64" in annotator._still().as_output("a")["text/html"]


def test_undo_and_redo_cover_both_layers_and_leave_another_writers_samples():
    annotator = lf.annotate(SURVEY, "a.zarr")
    labels = annotator.labels
    stroke(annotator, [0, 1], [0, 4, 0])
    stroke(annotator, [0, 1], [4, 1, 1], "accept")
    stroke(annotator, [0, 1], [2, 3, 255], "erase")
    assert labels.merged[1, :5, 0].tolist() == [0, 0, 255, 255, 255]
    lf.Labels("a.zarr")[1, 3, 0] = 1
    answers(annotator, {"kind": "slice", "where": [0, 4]})
    assert answers(annotator, {"kind": "undo"})["slice"][0]["where"] == [0, 1]
    assert (labels[1, :5, 0].tolist(), labels.accepted[1, 4, 0]) == ([0, 0, 0, 1, 255], 1)
    answers(annotator, {"kind": "redo"})
    assert labels.merged[1, :5, 0].tolist() == [0, 0, 255, 1, 255]


def test_a_stroke_on_a_full_disk_is_shown_as_unsaved_until_there_is_room(small_disk):
    annotator = lf.annotate(SURVEY, small_disk / "a.zarr")
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free))
    assert stroke(annotator, [0, 3], [0, 4, 1])["labels"][0]["saved"] == []
    assert "not saved yet" in str(state_of(annotator)["notices"])
    (small_disk / "filler").unlink()
    assert state_of(annotator)["notices"] == []
    assert annotator.labels[3, 3, 0] == 1


def test_sections_are_chosen_along_the_strokes_and_spread_over_dense_labels():
    wanted = np.zeros((40, 50), bool)
    wanted[7, 10:20] = wanted[:, 30] = True
    assert sorted(covering(wanted, [0, 1], 8)) == [(0, 7), (1, 30)]
    positions = sorted(position for _, position in covering(np.ones((100, 9), bool), [0], 4))
    assert positions == [0, 25, 50, 75]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: lf.annotate(SURVEY, SURVEY), "import_array"),
        (lambda: lf.annotate(SURVEY, "a.zarr", lf.UNet()), "a model with classes"),
        (lambda: lf.annotate(SURVEY, "a.zarr", lf.UNet(classes=2, dims=3)), "dims=2"),
        (lambda: lf.annotate(SURVEY, "a.zarr", devices=2), "one device"),
        (lambda: lf.annotate(SURVEY, "a.zarr", batch_siz=2), "batch_size"),
        (lambda: lf.annotate(np.broadcast_to(1.0, (4000, 4000)), "a.zarr"), "too large"),
        (lambda: lf.annotate(SURVEY, "a.zarr").start(), "Paint a stroke"),
        (lambda: lf.annotate(SURVEY, "a.zarr").suggest(), "not trained yet"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(lf.LivefitError, match=words):
        mistake()


def test_a_class_is_renamed_and_a_name_that_is_taken_is_refused_in_a_notice():
    annotator = lf.annotate(SURVEY, "a.zarr")
    answers(annotator, {"kind": "class", "which": 1, "name": "sand"})
    answers(annotator, {"kind": "class", "which": 1, "colour": "#123456"})
    assert state_of(annotator)["classes"][1] == ("sand", "#123456")
    answers(annotator, {"kind": "add", "name": "sand"})
    assert [notice["kind"] for notice in state_of(annotator)["notices"]] == ["failure"]
