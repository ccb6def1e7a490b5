import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from PIL import Image

import livefit as lf
from support.segy import write_segy

SHAPE = (5, 70, 130)
NAMES = ["sand", "<b>", "salt"]
BLANK = np.broadcast_to(np.float32(0), SHAPE)


def cube(name, values, inline=100):
    lines = [(inline + 2 * i, 7 + x) for i, x in np.ndindex(values.shape[:2])]
    return write_segy(name, values.reshape(-1, values.shape[2]), lines)


def files(path):
    return sorted(file.name for file in Path(path).glob("*/*") if file.name != "zarr.json")


@given(st.lists(basic_indices(SHAPE), min_size=1, max_size=3), st.integers(0, 99))
def test_it_is_written_and_read_as_numpy_and_zarr_would(indices, seed):
    shutil.rmtree("a.zarr", ignore_errors=True)
    labels, rng = lf.Labels("a.zarr", BLANK, NAMES), np.random.default_rng(seed)
    expected = np.full(SHAPE, 255, "u1")
    for index in [*indices, rng.random(SHAPE) < 0.001, ([0, -1], slice(60, 68), [3, 129])]:
        labels[index] = expected[index] = rng.choice([0, 1, 2, 255], np.shape(expected[index]))
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_array_equal(zarr.open_group("a.zarr", mode="r")["painted"][:], expected)


def test_it_takes_space_only_where_there_are_labels():
    labels = lf.Labels("a.zarr", np.broadcast_to(np.float32(0), (9000, 9000, 4000)), 2)
    labels[8999, 70, :10] = 1
    assert files("a.zarr") == ["c.140.1.0"]
    labels[8999, 70] = np.nan
    assert files("a.zarr") == []


def test_it_has_the_surveys_lines_and_is_a_target_that_keeps_accepted_labels_out():
    survey = lf.open_array(cube("a.sgy", np.ones(SHAPE)))
    labels = lf.Labels("a.zarr", survey, NAMES)
    labels[[1, 3], :4, :9], labels.accepted[1:3, :8] = 2, 1
    for each in (pickle.loads(pickle.dumps(labels)), lf.open_array("a.zarr")):
        assert (each.classes, list(each.coordinates["inline"][:2])) == (NAMES, [100, 102])
        train, val = lf.split(lf.PairedDataset(survey, each, (8, 16)), val=0.5)
        for _, target in (train[0], val[0]):
            assert set(target[~target.isnan()].tolist()) == {2}
    assert pickle.loads(pickle.dumps(labels.merged))[1, 0, 8:10].tolist() == [2, 1]
    np.testing.assert_array_equal(lf.save(labels, "out.sgy", like=survey), labels)


def test_the_same_call_opens_it_after_classes_were_renamed_and_added():
    labels = lf.Labels("a.zarr", BLANK, NAMES)
    labels.change_class("sand", "chalk", "#AA0000")
    assert labels.add_class("marl") == 3
    again = lf.Labels("a.zarr", BLANK, NAMES)
    assert (again.classes, again.colours[0]) == (["chalk", *NAMES[1:], "marl"], "#aa0000")
    with pytest.raises(lf.LivefitError, match="number 0 is not 'salt'"):
        lf.Labels("a.zarr", BLANK, NAMES[::-1])


WRITER = """
import sys, livefit as lf
labels, number = lf.Labels("a.zarr"), int(sys.argv[1])
labels.add_class(f"writer {number}")
for trace in range(number, 70, int(sys.argv[2])):
    labels[:, trace] = number
    print(trace, flush=True)
"""


def writer(number, step):
    command = [sys.executable, "-c", WRITER, str(number), str(step)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def test_two_writers_of_the_same_chunks_keep_each_others_labels():
    labels = lf.Labels("a.zarr", BLANK, 2)
    for each in [writer(0, 2), writer(1, 2)]:
        each.communicate()
    assert (labels[...] == np.arange(70)[:, None] % 2).all()
    assert len(labels.classes) == 4


def test_what_was_reported_as_saved_survives_a_kill():
    labels = lf.Labels("a.zarr", BLANK, 2)
    with writer(1, 1) as process:
        saved = [int(process.stdout.readline()) for _ in range(10)]
        os.kill(process.pid, signal.SIGKILL)
    assert (labels[:, saved] == 1).all()
    lf.Labels("a.zarr")[0, 0, 0] = 0
    assert not [name for name in files("a.zarr") if "draft" in name]


def test_a_full_disk_loses_nothing_and_writes_no_half_of_a_stroke(small_disk):
    labels = lf.Labels(small_disk / "a.zarr", BLANK, NAMES)
    labels[0] = 1
    before = labels[...]
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 8192))
    for change in (lambda: labels.__setitem__(0, 2), lambda: labels.import_array(BLANK)):
        with pytest.raises(lf.LivefitError, match="No space.*saved before is intact"):
            change()
    np.testing.assert_array_equal(lf.Labels(labels.path), before)
    (small_disk / "filler").unlink()
    labels[0] = 2
    assert labels[0].min() == 2


def test_an_import_is_placed_by_its_lines_and_keeps_what_was_painted():
    labels = lf.Labels("a.zarr", cube("a.sgy", np.ones(SHAPE)))
    part = np.arange(2 * 70 * 130).reshape(2, 70, 130) % 4 - 1.0
    labels.import_array(cube("part.sgy", part, inline=104), ignore=-1)
    assert labels.classes == ["0", "1", "2"]
    np.testing.assert_array_equal(labels[2:4], np.where(part < 0, 255, part))
    assert labels[[0, 1, 4]].min() == 255
    with pytest.warns(UserWarning, match=f"{(part > 0).sum():,} samples had another label"):
        labels.import_array(BLANK)
    np.testing.assert_array_equal(labels[2:4], part.clip(0))
    with pytest.raises(lf.LivefitError, match="inline 101 to 103 at 2 positions against 100"):
        labels.import_array(cube("off.sgy", part, inline=101))


def test_a_wrong_value_at_the_end_of_an_import_writes_nothing():
    labels, values = lf.Labels("a.zarr", BLANK, NAMES), np.zeros(SHAPE)
    values[-1, -1, -1] = 0.5
    with pytest.raises(lf.LivefitError, match="A label is 0.5"):
        labels.import_array(values)
    assert files("a.zarr") == []


def newer():
    content = json.loads((file := Path("a.zarr/zarr.json")).read_text())
    content["attributes"]["livefit_labels"]["format"] = 2
    file.write_text(json.dumps(content))
    lf.Labels("a.zarr")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda labels: labels.__setitem__(0, 3), "there are 3 classes"),
        (lambda labels: labels.__setitem__(0, -1), "A label is -1"),
        (lambda labels: labels.__setitem__(0, "sand"), "classes.index"),
        (lambda labels: labels.__setitem__(0, [0, 1]), "the index selects"),
        (lambda labels: labels.add_class("sand"), "no other class has"),
        (lambda labels: labels.add_class("a", "url(x)"), "A colour is written"),
        (lambda _: lf.Labels("a.zarr", BLANK[1:]), "belong to one survey"),
        (lambda _: lf.Labels("b.zarr"), "Pass like="),
        (lambda _: lf.Labels(lf.save(BLANK, "b.zarr").path, BLANK), "import_array"),
        (lambda e: (Path("a.zarr/painted/c.0.0.0").write_text("x"), e[0]), "c.0.0.0 is damaged"),
        (lambda labels: (shutil.rmtree("a.zarr"), labels[0]), "is gone"),
        (lambda _: newer(), "Upgrade livefit"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(lf.LivefitError, match=words):
        mistake(lf.Labels("a.zarr", BLANK, NAMES))


def test_labels_of_images_stay_with_their_names():
    Path("images").mkdir()
    for name, rows in (("b", 4), ("c", 6)):
        Image.new("L", (5, rows)).save(f"images/{name}.png")
    old = lf.Labels("old.zarr", "images", NAMES)
    old[0, :4], old[1, 2] = 1, 2
    with pytest.raises(ValueError, match="read-only"):
        old[0][0] = 2
    lf.save(old, "masks", like="images")
    assert np.array(Image.open("masks/b.png")).tolist() == [[1] * 5] * 4
    Path("images/c.png").rename("images/a.png")
    for use in (lambda: lf.Labels("old.zarr", "images"), lambda: lf.PairedDataset("images", old)):
        with pytest.raises(lf.LivefitError, match="a was added"):
            use()
    for name, source in (("new.zarr", old), ("other.zarr", "masks")):
        with pytest.warns(UserWarning, match="% of the source lies off"):
            (new := lf.Labels(name, "images", NAMES)).import_array(source)
        assert (new[0].min(), new[1].tolist()) == (255, old[0].tolist())
