"""A sweep of format 1, which was stopped in its second trial."""

import shutil
from pathlib import Path

import pytest

import livefit as lf
from support.toys import assert_same_weights


def test_it_opens_and_goes_on(cluster):
    shutil.copytree(Path(__file__).parent / "sweep-1", "runs/grid")
    table = (grid := lf.open_sweep("grid")).table()
    assert (grid.state, list(table.state)) == ("stopped", ["finished", "stopped"])
    assert list(table.cost) == [0.5, 2]
    assert grid.study.best_params == {"level": 0}
    assert grid.runs[0].tags == ("stored",)
    assert list(grid.resume().wait(60).table().cost) == pytest.approx([0.5, 1.5, 2.5])
    assert_same_weights(grid.runs[1].model("last"), grid.runs[2].model("last"), 1e-6)
