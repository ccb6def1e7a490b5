import importlib
import inspect
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

import livefit as lf
from livefit.widgets.dashboard import Dashboard
from support import steered
from support.here import fit_here
from support.steered import At, Tunable, command
from support.toys import assert_same_weights, points
from support.views import card_of, click, notices_of

pytestmark = pytest.mark.slow

CELL = """
import torch
from support.steered import Tunable

def factor(step):
    return {factor}

class Net(Tunable):
    def training_step(self, batch, number):  # {comment}
        return super().training_step(batch, number) * factor(self.global_step) * {term}

class Data(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__({index})
"""


@pytest.fixture
def cell(monkeypatch):
    """Runs a cell in a `__main__` of its own, as a kernel does."""
    monkeypatch.setitem(sys.modules, "__main__", main := type(sys)("__main__"))

    def run(factor="1", term="1", comment="", index="index"):
        exec(CELL.format(factor=factor, term=term, comment=comment, index=index), vars(main))
        return main

    return run


def start(main, **options):
    trainer = lf.LightningTrainer(main.Net(), batch_size=2, max_epochs=3, **options)
    return trainer, main.Data(*points(8).tensors)


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        ({"term": "(1 if self.global_step < 6 else None)"}, "Net.training_step"),
        ({"factor": "1 if step < 6 else None"}, "factor"),
        ({"index": "index + 1"}, "Data.__getitem__"),
    ],
)
def test_fail_mend_the_cell_and_resume(cluster, cell, fault, name):
    trainer, data = start(cell(**fault))
    with pytest.raises(lf.LivefitError):
        trainer.start(data).wait()
    run, main = trainer.run, cell()
    dashboard = Dashboard("run", run=run)
    assert f"{name} has changed since this run started" in notices_of(dashboard)
    click(dashboard, "resume_new")
    run.wait()
    assert "has changed" not in notices_of(dashboard)
    dashboard._close()
    if name != "Data.__getitem__":
        whole = fit_here(main.Net(), points(8), batch_size=2, max_epochs=3)
        assert_same_weights(run.model("last"), whole.model("last"))
    assert (run.step, type(run.model())) == (12, main.Net)


def test_new_code_takes_globals_and_schedules_too_and_says_what_it_cannot_find(cluster, cell):
    main = cell(factor="WEIGHT")
    main.WEIGHT = 1
    trainer, data = start(main)
    run = trainer.start(data).wait()
    main.WEIGHT = 0
    assert run.resume(new_code=True, max_epochs=4).wait().history()["train_loss"].iloc[-1] == 0
    main.Steep = type("Steep", (main.Net,), {"decay": 0.5})
    rates = run.resume(model=main.Steep(), max_epochs=5).wait().history()["lr"]
    assert list(rates[-2:]) == [0.05 / 4, 0.05 / 8]
    del main.Net
    with pytest.warns(UserWarning, match="does not define Net"):
        run.resume(new_code=True, max_epochs=6)


def test_old_code_is_pointed_out_but_not_a_new_comment(cluster, cell):
    trainer, data = start(cell())
    cell(comment="the same")
    run = trainer.start(data).wait()
    cell(term="2")
    with pytest.warns(UserWarning, match="Net.training_step has changed.*new_code=True") as caught:
        run.resume(max_epochs=4).wait()
    assert caught[0].filename == __file__
    dashboard = trainer.dashboard(data)
    assert "Start would train the old code" in notices_of(dashboard)
    dashboard._close()
    with pytest.warns(UserWarning, match="since the object was made") as caught:
        trainer.start(data)
    assert caught[0].filename == __file__


def test_an_edited_file_is_recorded_and_pointed_out(cluster, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "edited_net.py").write_text(source := inspect.getsource(steered))
    trainer = lf.LightningTrainer(importlib.import_module("edited_net").Tunable())
    run = trainer.start(points(4)).wait()
    assert run.code[str(file)] == source
    file.write_text(edited := source.replace(".square()", ".abs()"))
    with pytest.warns(UserWarning, match="edited_net.py has changed.*goes on with the new code"):
        run.resume(max_epochs=2).wait()
    assert run.code[str(file)] == edited
    assert dict(card_of(run)["marks 0"])[4] == "resumed, new code"
    with pytest.warns(UserWarning, match="edited_net.py has changed since it was imported"):
        trainer.start(points(4))


class Holding(Callback):
    def __init__(self, model):
        self.model, self.head = model, model.head

    def on_train_start(self, trainer, module):
        assert self.head.weight is module.head.weight
        assert self.model.hparams == module.hparams


def stopped(model):
    callbacks = [At({6: command("stop")}), Holding(model)]
    return fit_here(model, points(8), points(2), batch_size=2, max_epochs=3, callbacks=callbacks)


def test_a_new_model_goes_on_with_the_old_weights_and_optimizer(cluster):
    run = stopped(Tunable())
    run.resume(model=Tunable(beta=0.5)).wait()
    callbacks = [lf.ReplayChanges([(6, {"hparams.beta": 0.5})])]
    whole = fit_here(Tunable(), points(8), batch_size=2, max_epochs=3, callbacks=callbacks)
    assert_same_weights(run.model("last"), whole.model("last"))
    assert run.model().hparams.beta == run._directory.manifest.hyperparameters["beta"] == 0.5

    fork = run.fork(6, model=Tunable(rate=0.002)).wait()
    assert fork.history()["lr"][6] == 0.002
    assert "began afresh at step 6" in fork.remarks[-1]


def test_keys_that_do_not_fit_are_listed_and_a_fork_may_go_on_without_them(cluster):
    run, model = stopped(Tunable()), Tunable()
    model.head = torch.nn.Sequential(torch.nn.Linear(8, 1))
    with pytest.raises(lf.LivefitError, match=r"encoder.weight \(8, 3\) → \(4, 3\)"):
        run.resume(model=Tunable(width=4))
    listed = "Not in the checkpoint: head.0.weight, head.0.bias\nNot in the model: head.weight"
    with pytest.raises(lf.LivefitError, match=listed):
        run.fork(model=model)
    assert (run.state, len(lf.list_runs()), list(Path(run.path).glob("job/changes*"))) == (
        "stopped",
        1,
        [],
    )
    with pytest.warns(UserWarning, match=listed):
        fork = run.fork(model=model, strict=False, callbacks=[]).wait()
    assert_same_weights(fork.model(6).encoder, run.model(6).encoder)
    assert_same_weights(fork.model(6).head, model.head)
    assert fork.step == 12


def test_one_of_our_models_takes_other_arguments(cluster):
    survey = lf.synthetic_survey((4, 8, 32))
    run = fit_here(lf.UNet(width=4, depth=1), lf.PairedDataset(survey, lf.envelope(survey)))
    run.resume(model=lf.UNet(width=4, depth=1, learning_rate=1e-5), max_epochs=2).wait()
    assert run.model().learning_rate == 1e-5
    assert run.history()["lr"].iloc[-1] <= 1e-5
