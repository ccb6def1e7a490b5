"""Checkpoints as Lightning's files: kept when asked for, chosen by name, and checked."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import livefit as lf
from livefit.runs import checkpoints
from livefit.runs.directory import RunDirectory
from livefit.runs.saved import Saved
from support.here import fit_here, train_here
from support.toys import Regressor, StopAt, assert_same_weights, points
from support.views import card_of


class Asking(Callback):
    def __init__(self, names):
        self.names = names

    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step in self.names:
            commands = RunDirectory(Path(trainer.default_root_dir)).commands
            commands.add("checkpoint", self.names[trainer.global_step])


def zero_a_weight(file):
    with zipfile.ZipFile(file) as archive:
        stored = archive.read(next(n for n in archive.namelist() if n.endswith("data/0")))
    file.write_bytes(file.read_bytes().replace(stored, bytes(len(stored)), 1))


def test_one_that_was_asked_for_is_kept_marked_and_chosen_by_name_or_step():
    asking = Asking({5: "<i>warm", 7: None, 9: "moved", 11: "moved"})
    run = fit_here(Regressor(), points(2), max_epochs=30, callbacks=[asking])
    steps = run._directory.checkpoints.steps()
    assert {5, 7, 9, 11} < set(steps)
    assert len(steps) == 4 + checkpoints.LIMIT
    at_five = fit_here(Regressor(), points(2), max_steps=5).model()
    for which in ("<i>warm", 5, np.int64(5)):
        assert_same_weights(run.model(which), at_five)
    assert_same_weights(lf.load_model(run.export("m.st", "<i>warm"), into=Regressor()), at_five)
    assert run.checkpoint_path("moved").name == "step-000000011.ckpt"
    assert run.fork(which="<i>warm", max_steps=6).wait().parent["step"] == 5
    marks = [(5, "<i>warm"), (7, "checkpoint"), (9, "checkpoint"), (11, "moved")]
    assert card_of(run)["marks 0"] == marks
    with pytest.raises(lf.LivefitError, match="called 'cold'. Choose from steps .*'moved'"):
        run.model("cold")
    with pytest.raises(lf.LivefitError, match="other than 'best' or 'last'"):
        run.checkpoint("best")


@pytest.mark.parametrize("note", [Path("a"), np.float32(0.5), {"deep": [np.arange(2), Path("b")]}])
def test_lightning_loads_the_module_with_its_hyperparameters(note):
    run = fit_here(Regressor(dropout=np.float64(0.25), note=note), points(4))
    loaded = Regressor.load_from_checkpoint(run.checkpoint_path())
    assert (loaded.hparams.dropout, repr(loaded.hparams.note)) == (0.25, repr(note))
    assert_same_weights(loaded, run.model())


def test_lightning_loads_a_unet_as_it_was_built():
    survey = lf.synthetic_survey((2, 8, 16))
    run = fit_here(lf.UNet(width=4, depth=1), lf.PairedDataset(survey, survey))
    assert_same_weights(lf.UNet.load_from_checkpoint(run.checkpoint_path()), run.model())


NOTEBOOK = """
from dataclasses import dataclass
import livefit as lf
from support.toys import Regressor, points

@dataclass
class Note:
    size: int

LIMIT = 1

class Own(Regressor):
    def limit(self):
        return LIMIT

run = lf.LightningTrainer(Own(note=Note(3)), name="own").fit(points(2))
assert Own.load_from_checkpoint(run.checkpoint_path(), weights_only=False).hparams.note == Note(3)
model, LIMIT = run.model(), 2
assert type(model) is Own and Own().limit() == 2
"""


@pytest.mark.slow
def test_a_notebooks_classes_stay_among_the_hyperparameters_and_stay_alive(cluster, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    subprocess.run([sys.executable, "-c", NOTEBOOK], check=True)
    run = lf.open_run("own")
    assert run.model().hparams.note.size == 3
    assert run.resume(max_epochs=2).wait().step == 4


@pytest.mark.parametrize("glance", [2**23, 0])
def test_zeroed_bytes_are_noticed_by_a_resume_and_by_model(glance, monkeypatch):
    monkeypatch.setattr(checkpoints, "_CHECKED_AT_A_GLANCE_BYTES", glance)
    job = Regressor(0.3), points(4), points(2)
    run = fit_here(*job, max_epochs=3, callbacks=[StopAt({("train", 10)})])
    files, best = run._directory.checkpoints, run.best.step
    for step in (best, 10):
        zero_a_weight(files.file(Saved(step)))
    with pytest.warns(UserWarning, match=f"{best}.ckpt is damaged"):
        model = run.model()
    assert run.best.step == 12 - best
    assert_same_weights(model, run.model(12 - best))
    with pytest.raises(lf.LivefitError, match="step 10 of here is damaged"):
        run.fork(10)
    assert "step 10 is damaged, so this resumed from step" in train_here(run).status.cause
    assert_same_weights(run.model("last"), fit_here(*job, max_epochs=3).model("last"))


def test_export_does_not_hide_safetensors_under_another_formats_name():
    run = fit_here(Regressor(), points(2))
    with pytest.raises(lf.LivefitError, match=r"m.TS names another format.*to_torchscript"):
        run.export("m.TS")
    assert not Path("m.TS").exists()
    with pytest.warns(UserWarning, match="will hold safetensors"):
        assert run.export("m.pt").exists()


def test_a_model_that_livefit_gave_trains_on_in_training_mode_except_where_frozen():
    norms = [torch.nn.BatchNorm1d(3) for _ in range(3)]
    model = lf.Supervised(torch.nn.Sequential(*norms, torch.nn.Linear(3, 1)))
    norms[0].eval()
    first = fit_here(model, points(4), batch_size=2).model()
    assert not first.training
    first.network[1].requires_grad_(False)
    second = fit_here(first, points(4), batch_size=2).model()
    assert [int(norm.num_batches_tracked) for norm in second.network[:3]] == [0, 2, 4]


def test_layers_made_in_setup_and_what_on_load_checkpoint_restores_come_back():
    class Late(Regressor):
        def setup(self, stage):
            self.extra = torch.nn.Linear(1, 1)

        def on_save_checkpoint(self, checkpoint):
            checkpoint["steps"] = self.global_step

        def on_load_checkpoint(self, checkpoint):
            self.steps = checkpoint["steps"]

    model = fit_here(Late(), points(3)).model()
    assert (model.steps, model.extra.weight.shape) == (3, (1, 1))
