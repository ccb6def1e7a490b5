"""Labels of format 1, and the run that was trained on them."""

import shutil
from pathlib import Path

import numpy as np

import livefit as lf
from support.waiting import until

SURVEY = np.arange(3 * 8 * 16, dtype="f4").reshape(3, 8, 16) % 16


def test_they_open_and_the_run_goes_on(cluster):
    shutil.copytree(Path(__file__).parent / "painting-1", ".", dirs_exist_ok=True)
    labels = lf.Labels("labels.zarr", SURVEY, ["shallow", "deep"])
    assert (labels.classes, labels.colours) == (["top", "deep"], ["#aa0000", "#ff8a1f"])
    assert labels[0, 2].tolist() == [0] * 8 + [1] * 8
    assert [int((each[...] != 255).sum()) for each in (labels, labels.accepted)] == [16, 3]
    assert labels._folder.description.held_out == [(0, 2, 3)]
    annotator = lf.annotate(SURVEY, labels, lf.UNet(classes=2, width=2, depth=1))
    assert (run := annotator.run).state == "stopped"
    assert annotator.model is not None
    step = run.step
    assert annotator.start() == run
    until(lambda: run.step > step)
