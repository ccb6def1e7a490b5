"""Nothing that a person made is replaced, and a write counts whole or not at all."""

import gzip
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import livefit as lf

SURVEY = np.random.default_rng(0).normal(size=(3, 70, 130)).astype("f4")

KILLED = """
import os, pathlib, signal, sys, numpy as np, livefit as lf
calls, original = iter(range(int(sys.argv[1]), -1, -1)), {function}
def call(*arguments, **options):
    next(calls) or os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments, **options)
{function} = call
{work}
"""


def killed_at(call, function, work):
    program = KILLED.format(function=function, work=work)
    assert subprocess.run([sys.executable, "-c", program, str(call)]).returncode == -signal.SIGKILL


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def images(name, value):
    Path(name).mkdir()
    for stem in "abc":
        Image.new("L", (8, 6), value).save(f"{name}/{stem}.png")


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("a.npy", "a.npy"),
        ("a.npy", "labels.zarr"),
        ("a.npy", "labels.zarr/inside.npy"),
        ("images", "images"),
        ("images", "drawn"),
        ("images/a.png", "drawn/a.png"),
    ],
)
@pytest.mark.parametrize("overwrite", [False, True])
def test_no_prediction_replaces_an_input_or_labels(source, out, overwrite):
    np.save("a.npy", SURVEY)
    lf.Labels("labels.zarr", SURVEY, ["a", "b"])[0] = 1
    images("images", 9), images("drawn", 1)
    before = contents()
    with pytest.raises(lf.LivefitError) as refusal:
        lf.predict(lf.UNet(classes=2, width=2, depth=1), source, out, overwrite=overwrite)
    assert "overwrite" not in str(refusal.value).replace(str(Path.cwd()), "")
    assert contents() == before


@pytest.mark.parametrize(("call", "is_done"), [(0, False), (1, True), (3, True)])
def test_an_import_is_whole_or_absent_after_a_kill(call, is_done):
    lf.Labels("a.zarr", SURVEY)
    killed_at(call, "os.replace", "lf.Labels('a.zarr').import_array(np.ones((3, 70, 130)))")
    assert np.unique(lf.open_array("a.zarr")).tolist() == [1 if is_done else 255]
    assert lf.Labels("a.zarr").classes == ["0", "1"] * is_done


def test_a_folder_of_masks_is_whole_after_a_kill():
    images("images", 9)
    lf.save(np.zeros((3, 6, 8), "u1"), "masks", like="images")
    work = "lf.save(np.ones((3, 6, 8), 'u1'), 'masks', like='images', overwrite=True)"
    killed_at(2, "__import__('PIL.Image').Image.Image.save", work)
    assert [np.max(Image.open(file)) for file in Path("masks").iterdir()] == [0] * 3


def test_an_import_matches_classes_by_name_and_brings_the_rest(capsys):
    theirs = lf.Labels("theirs.zarr", SURVEY, ["shale", "salt", "sand"])
    theirs[0], theirs[1], theirs.accepted[2] = 0, 1, 2
    theirs.change_class("salt", colour="#123456")
    ours = lf.Labels("ours.zarr", SURVEY, ["sand", "shale"])
    ours.import_array("theirs.zarr")
    assert (ours.classes, ours.colours[2]) == (["sand", "shale", "salt"], "#123456")
    assert (ours[:, 0, 0].tolist(), ours.accepted[:, 0, 0].tolist()) == ([1, 2, 255], [255, 255, 0])
    said = []
    for number, array in enumerate((ours, ours.merged)):
        lf.save(array, f"{number}.npy")
        said.append(capsys.readouterr().out)
    assert said[0] != said[1]
    assert all("accepted" in each for each in said)


def test_a_chunk_that_inflates_is_damaged():
    lf.Labels("a.zarr", SURVEY, ["a", "b"])[0, 0, 0] = 1
    (chunk,) = Path("a.zarr/painted").glob("[!z]*")
    chunk.write_bytes(gzip.compress(bytes(2**24)) * 128)
    with pytest.raises(lf.LivefitError, match="damaged"):
        lf.Labels("a.zarr")[0]


@pytest.mark.parametrize(
    "wrong",
    [{"chunk": [0, 1, 1]}, {"shape": [10**12] * 3}, {"colours": ["red", "<b>"]}, {"chunk": [4]}],
)
def test_a_bad_value_in_the_description_is_named(wrong):
    lf.Labels("a.zarr", SURVEY, ["a", "b"])
    content = json.loads((file := Path("a.zarr/zarr.json")).read_text())
    content["attributes"]["livefit_labels"] |= wrong
    file.write_text(json.dumps(content))
    with pytest.raises(lf.LivefitError, match=f"zarr.json is damaged .*{next(iter(wrong))}"):
        lf.Labels("a.zarr")


def test_labels_never_replace_their_survey_nor_predictions_their_masks():
    lf.Labels("a.zarr", lf.save(SURVEY, "a.sgy"), ["a", "b"])[0] = 1
    images("images", 9)
    lf.save(np.zeros((3, 6, 8), "u1"), "masks", like="images")
    before = contents()
    with pytest.raises(lf.LivefitError, match="never replaced"):
        lf.save(lf.Labels("a.zarr"), "a.sgy", overwrite=True)
    with pytest.raises(lf.LivefitError, match="someone's work"):
        lf.predict(lf.UNet(classes=2, width=2, depth=1), "images", "masks", overwrite=True)
    assert contents() == before


def test_saved_masks_of_one_class_come_back_as_they_were():
    images("images", 9)
    old, new = (lf.Labels(name, "images", ["a", "b"]) for name in ("old.zarr", "new.zarr"))
    old[0, :2] = 0
    lf.save(old, "masks", like="images")
    new.import_array("masks")
    assert np.array_equal(new, old)


@pytest.mark.parametrize("row", [np.array([0, 0, 255], "u1"), np.array([0, 1, 65535], "u2")])
def test_ignore_is_a_value_in_the_masks_files(row):
    Path("masks").mkdir()
    Image.fromarray(row[None]).save("masks/a.png")
    (labels := lf.Labels("a.zarr", "masks", ["a", "b"])).import_array("masks", ignore=row[-1])
    assert labels[0, 0].tolist() == [*row[:2], 255]
