import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app

BASE = """
name: mine
data: {input: a.npy, target: envelope}
model: {width: 4, depth: 1}
trainer: {max_epochs: 1, batch_size: 4}
"""


def run(*words):
    return CliRunner().invoke(app, list(words), catch_exceptions=False)


@pytest.fixture(autouse=True)
def survey():
    Path("conf").mkdir()
    np.save("conf/a.npy", np.random.default_rng(0).normal(size=(6, 8, 16)).astype("f4"))


def config(section):
    Path("conf/sweep.yaml").write_text(f"{BASE}sweep: {section}")
    return "conf/sweep.yaml"


def test_a_search_runs_from_a_file_and_is_extended_and_a_trial_can_be_repeated(cluster):
    rate = "optimizer.learning_rate: {low: 1e-4, high: 1e-2, log: true}"
    space = "{" + rate + ", model: {width: {low: 2, high: 6, step: 2}}}"
    result = run("sweep", config(f"{{trials: 9, pruner: none, search: {space}}}"), "--trials", "2")
    assert result.exit_code == 0
    assert "trial 1, finished with val_loss" in result.output
    run("resume", "mine", "--trials", "1")
    assert "3 of 3 trials" in run("watch", "mine").output
    table = (search := lf.open_sweep("mine")).table()
    assert set(table["model.width"]) <= {2, 4, 6}
    stored = json.loads((search.runs[2].path / "config.json").read_text())
    assert stored["optimizer"]["learning_rate"] == table["optimizer.learning_rate"][2]
    assert run("train", str(search.runs[2].path), "--check").exit_code == 0


def test_a_grid_covers_folds(cluster):
    file = config("{grid: {split.fold: [0, 1], seed: [5]}}")
    assert run("sweep", file, "--set", "split.folds=2").exit_code == 0
    grid = lf.open_sweep("mine")
    assert list(grid.summary(over="split.fold")["count"]) == [2]
    assert [each._directory.manifest.samples for each in grid.runs] == [3, 3]


def test_a_range_is_whole_only_if_its_setting_is():
    space = "{trainer.gradient_clip_val: {low: 0, high: 1}, trainer.batch_size: {low: 1, high: 4}}"
    checked = run("sweep", config(f"{{trials: 1, search: {space}}}"), "--check").stdout
    search = json.loads(checked[: checked.rindex("}") + 1])["sweep"]["search"]
    assert [type(each["high"]) for each in search.values()] == [float, int]


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("", "has no sweep section"),
        ("{trials: 2}", "either a search or a grid"),
        ("{search: {seed: [1]}}", "needs a budget"),
        ("{trails: 2, grid: {seed: [1]}}", "Did you mean sweep.trials"),
        ("{grid: {model.widht: [1]}}", "Did you mean model.width"),
        ("{grid: {trainer.batch_size: [1, 0]}}", "with trainer.batch_size=0"),
        ("{grid: {seed: 3}}", "must be a list"),
        ("{grid: {name: [a]}}", "cannot vary"),
        ("{trials: 2, search: {model.width: {low: 4}}}", "high: is missing"),
        ("{trials: 2, search: {model.width: {low: 4, high: 2}}}", "low must be below high"),
        ("{trials: 2, search: {seed: {low: 0, high: 2, log: true}}}", "a low above 0"),
    ],
)
def test_mistakes_are_named_before_anything_starts(section, words):
    with pytest.raises(lf.LivefitError, match=words):
        run("sweep", config(section))
    assert not Path("runs").exists()
