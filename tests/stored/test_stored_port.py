"""A stopped run of `Trainer`, with a large array, as 341a309 wrote it."""

import json
import shutil
from pathlib import Path

import pytest

import livefit as lf


def weights(model):
    return {name: each.flatten().tolist() for name, each in model.state_dict().items()}


def test_it_has_its_weights_and_ends_as_it_would_have(cluster):
    shutil.copytree(Path(__file__).parent / "341a309", ".", dirs_exist_ok=True)
    expected, run = json.loads(Path("expected.json").read_text()), lf.open_run("ported")
    assert (run.state, run.step, weights(run.model("last"))) == ("stopped", 6, expected["last"])
    for name, values in weights(run.resume().wait().model("last")).items():
        assert values == pytest.approx(expected["finished"][name], abs=1e-6)
