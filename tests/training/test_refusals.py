"""Bad input gets its cause and a remedy, and what is refused leaves the run as it was."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, WeightedRandomSampler

import livefit as lf
from support.here import fit_here, train_here, write_run
from support.toys import Regressor, StopAt, points
from support.waiting import until


class OneCycle(Regressor):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1)
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def contents():
    return {path: path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_epochs": 3}, "OneCycleLR that ends after 8 steps.*run.model()"),
        ({"max_epochs": -1}, "OneCycleLR"),
        ({"max_epochs": 1}, "has trained 2 epochs"),
        ({"precision": "12"}, "Lightning refuses"),
        ({"callbacks": [threading.Lock()]}, "cannot be sent"),
        ({"batch_size": 3}, "your own loader"),
    ],
)
def test_a_refused_resume_or_fork_changes_nothing(changes, message):
    data = DataLoader(points(8), 2, sampler=WeightedRandomSampler([1] * 8, 8))
    run = fit_here(OneCycle(), data, max_epochs=2)
    before = contents()
    for go_on in (run.resume, run.fork):
        with pytest.raises(lf.LivefitError, match=message):
            go_on(**changes)
    assert (run.state, contents()) == ("finished", before)


@pytest.mark.slow
def test_a_resume_that_the_workers_cannot_take_changes_nothing(stock_cluster):
    np.save("a.npy", survey := lf.synthetic_survey((2, 8, 16)))
    run = fit_here(lf.UNet(width=4), lf.PairedDataset("a.npy", survey))
    before, changes = contents(), {"max_epochs": 2, "lr": 0.1, "gradient_clip_val": 1}
    Path("a.npy").unlink()
    with (
        pytest.warns(UserWarning, match="a.npy changed"),
        pytest.raises(lf.LivefitError, match="cannot read the data"),
    ):
        run.resume(cluster=lf.Cluster.connect(stock_cluster), **changes)
    assert (run.state, contents()) == ("finished", before)


def test_a_stopped_one_cycle_run_goes_on_to_its_planned_end(cluster):
    run = fit_here(OneCycle(), points(4), max_epochs=3, callbacks=[StopAt({("train", 5)})])
    with pytest.raises(lf.LivefitError, match="OneCycleLR"):
        run.resume(max_epochs=4)
    assert run.resume(max_epochs=np.int64(3)).wait().step == 12


@pytest.mark.parametrize("data", [DataLoader([]), DataLoader(points(3), 4, drop_last=True)])
def test_a_loader_without_a_batch_is_refused(data):
    with pytest.raises(lf.LivefitError, match=r"train_data (is empty|gives no batch)"):
        lf.LightningTrainer(Regressor()).start(data)

    class Module(LightningDataModule):
        def train_dataloader(self):
            return data

    with pytest.raises(lf.LivefitError, match="loader gives no batch"):
        fit_here(Regressor(), Module())


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_cut_job_file_is_named(kept):
    run = fit_here(Regressor(), points(4))
    file = run._directory.job / "job.pkl"
    # A pickle ends in a dot, so only a rank can tell of a cut just after one.
    os.truncate(file, len(file.read_bytes()[: int(kept * file.stat().st_size)].rstrip(b".")))
    with pytest.raises(lf.LivefitError, match=r"job.pkl is missing, cut short.*Restore"):
        run.resume(max_epochs=2)
    assert run.state == "finished"
    with pytest.raises(lf.LivefitError, match=r"job.pkl is missing, cut short"):
        train_here(run)


def test_a_job_too_deep_to_pickle_is_refused():
    model = Regressor()
    for _ in range(5000):
        model.chain = [getattr(model, "chain", None)]
    with pytest.raises(lf.LivefitError, match="model is nested too deeply"):
        write_run(model, points(2))
    assert not list(Path("runs").iterdir())


def test_a_failure_names_its_step(cluster):
    class Failing(Regressor):
        def training_step(self, batch, number):
            assert self.global_step != 7, "on purpose"
            return super().training_step(batch, number)

    with pytest.raises(lf.LivefitError, match="failed at step 7. .*on purpose"):
        lf.LightningTrainer(Failing()).start(points(9)).wait()


def test_a_resume_says_that_a_data_file_has_changed(cluster):
    survey = lf.synthetic_survey((2, 8, 16))
    np.save("a.npy", survey)
    run = fit_here(lf.UNet(width=4), lf.PairedDataset("a.npy", survey))
    assert not run.resume(max_epochs=2).wait().status.cause
    np.save("a.npy", 2 * survey)
    with pytest.warns(UserWarning, match="a.npy changed after this run began"):
        run.resume(max_epochs=3)
    assert "a.npy changed" in run.wait().status.cause


UNGUARDED = """
import livefit as lf
from support.toys import Regressor, points

class Own(Regressor):
    pass

print(lf.LightningTrainer({model}()).fit(points(3)).state)
"""
IMPORTS_IT_BACK = """
from support.toys import Regressor

class Other(Regressor):
    def on_train_start(self):
        import job
"""


@pytest.mark.parametrize(
    ("model", "expected"),
    [("Own", "finished"), ("__import__('other').Other", 'under `if __name__ == "__main__":`')],
)
@pytest.mark.slow
def test_an_unguarded_fit_in_an_imported_module_works_or_fails_at_once(
    model, expected, cluster, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    Path("job.py").write_text(UNGUARDED.format(model=model))
    Path("other.py").write_text(IMPORTS_IT_BACK)
    done = subprocess.run([sys.executable, "-c", "import job"], capture_output=True, timeout=100)
    assert expected in (done.stdout + done.stderr).decode()


def test_going_on_past_the_end_of_a_cosine_is_pointed_out(cluster):
    class Cosine(Regressor):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2)]

    run = fit_here(Cosine(), points(2), max_epochs=2)
    with pytest.warns(UserWarning, match="will now rise again"):
        run.resume(max_epochs=3)


def test_a_slow_step_shows_the_step_before_it(cluster):
    class Waiting(Regressor):
        def training_step(self, batch, number):
            until(lambda: self.global_step < 7 or Path("go").exists())
            return super().training_step(batch, number)

    run = lf.LightningTrainer(Waiting()).start(points(9))
    until(lambda: run.step == 7)
    Path("go").touch()
    assert run.wait().step == 9
