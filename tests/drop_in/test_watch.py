"""`Watch` in a plain Lightning trainer."""

import errno
import os
import shutil
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import lightning.pytorch as L
import pytest
import pytorch_lightning as pl
import torch

import livefit as lf
from livefit.runs.recorded.events import EventWriter
from livefit.watching.actions import valid_actions
from livefit.watching.watched_run import WatchedRun
from support.programs import Noisy, assert_same, shuffled
from support.waiting import until

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(pytorch_)?lightning")
QUIET = {"enable_progress_bar": False, "enable_checkpointing": False, "enable_model_summary": False}


def fit(*callbacks, **options):
    L.seed_everything(0, verbose=False)
    model = Noisy()
    trainer = L.Trainer(callbacks=list(callbacks), **QUIET | {"max_epochs": 3} | options)
    trainer.fit(model, shuffled(), shuffled(8))
    return trainer, model.state_dict()


class At(L.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step == self.step:
            self.action()


@pytest.mark.parametrize("logger", [True, False])
def test_the_fit_becomes_a_run_and_keeps_its_weights(logger):
    trainer, weights = fit(watch := lf.Watch(name="seen"), logger=logger)
    assert_same(fit()[1], weights)
    assert lf.list_runs() == [run := watch.run]
    assert (run.name, run.state, run.step, run.status.epoch) == ("seen", "finished", 15, 2)
    history = run.history().set_index("step")
    assert history["train_loss"].dropna().index.tolist() == list(range(1, 16))
    assert history["loss_step"].tolist() == history["train_loss"].tolist()
    assert history["val_loss"].dropna().index.tolist() == [5, 10, 15]
    for name in ("val_loss", "loss_epoch"):
        assert history[name].iloc[-1] == trainer.callback_metrics[name].item()
    assert lf.compare([run]).table()["last val_loss"][0] == history["val_loss"].iloc[-1]
    assert not [each for each in threading.enumerate() if each.name in ("livefit-beat",)]


def test_what_it_cannot_do_is_refused_with_the_reason():
    fit(watch := lf.Watch())
    for action in ("resume", "fork", "model", "checkpoint", "test", "checkpoint_path", "pause"):
        with pytest.raises(lf.LivefitError, match="plain Lightning trainer made this run"):
            getattr(watch.run, action)()
    (watched := WatchedRun(watch.run)).refresh()
    assert valid_actions(watched, {"max_epochs"}) == set()
    assert "cannot be resumed" in watch.run.remarks[0]


def steer(run, seen):
    run.pause(timeout=60)
    seen += [run.state, step := run.step]
    run.set_lr(0.125)
    seen += [run.step == step]
    run.resume()
    until(lambda: run.step > step + 2)
    run.stop(timeout=60)


def assert_was_steered(run, seen):
    assert (seen[0], seen[2], run.state) == ("paused", True, "stopped")
    rates = run.history().set_index("step")["lr"].dropna()
    assert set(rates.loc[seen[1] + 1 :]) == {0.125}


def test_it_is_paused_given_a_rate_and_stopped_despite_min_epochs():
    watch, seen = lf.Watch(), []
    thread = threading.Thread(target=lambda: steer(until(lambda: watch.run), seen))
    thread.start()
    trainer, _ = fit(watch, max_epochs=-1, min_epochs=10**6, logger=False)
    thread.join()
    assert_was_steered(watch.run, seen)
    assert trainer.min_epochs == 10**6


@pytest.mark.parametrize("fault", ["deleted", "full", "no folder"])
def test_a_fault_of_the_disk_is_one_warning(fault, monkeypatch):
    def fill_disk(*args, **fields):
        raise OSError(errno.ENOSPC, "No space left on device")

    def strike():
        if fault == "deleted":
            shutil.rmtree("runs")
        elif fault == "full":
            monkeypatch.setattr(EventWriter, "write_all", fill_disk)

    if fault == "no folder":
        Path("runs").touch()
    with warnings.catch_warnings(record=True, action="always") as caught:
        _, weights = fit(watch := lf.Watch(), At(4, strike))
    assert len([each for each in caught if "livefit.Watch" in str(each.message)]) == 1
    assert_same(fit()[1], weights)
    assert not Path("runs").is_dir() or "No space left" in watch.run.status.cause
    if fault == "no folder":
        Path("runs").unlink()


def test_a_failure_is_recorded_and_raised_as_it_is():
    with pytest.raises(ZeroDivisionError):
        fit(watch := lf.Watch(), At(4, lambda: 1 / 0))
    assert (watch.run.state, watch.run.step) == ("failed", 4)
    assert "ZeroDivisionError" in watch.run.status.cause


def test_it_fits_a_pytorch_lightning_trainer_and_stays_out_of_ours(cluster):
    class Old(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(3, 1)

        def training_step(self, batch):
            return self.net(batch[0]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    pl.Trainer(max_epochs=1, callbacks=[watch := lf.Watch()], **QUIET).fit(Old(), shuffled())
    assert (watch.run.state, watch.run.step) == ("finished", 5)
    lf.Trainer(max_epochs=1, callbacks=[lf.Watch()]).fit(Old(), shuffled())
    assert len(lf.list_runs()) == 2


SCRIPT = """
import os, lightning as L, livefit as lf
from support.programs import Noisy, shuffled

devices = int(os.environ.get("WORLD_SIZE", 1))
options = {"max_epochs": -1, "logger": False, "enable_checkpointing": False}
L.Trainer(devices=devices, callbacks=[lf.Watch()], **options).fit(Noisy(), shuffled(40))
"""


def launch(*launcher):
    Path("train.py").write_text(SCRIPT)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen([sys.executable, *launcher, "train.py"], env=variables)


@pytest.mark.slow
def test_two_ranks_under_torchrun_obey_together():
    seen, where = (
        [],
        ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    )
    with launch("-m", "torch.distributed.run", "--nproc-per-node=2", *where) as process:
        try:
            (run,) = until(lambda: [each for each in lf.list_runs() if each.step], seconds=120)
            assert len({each.pid for each in run.ranks}) == 2
            steer(run, seen)
            assert process.wait(60) == 0
        finally:
            process.terminate()
    assert_was_steered(run, seen)


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "state"), [("kill", "lost"), ("terminate", "stopped")])
def test_a_paused_process_that_is_ended_shows_so(ending, state):
    with launch() as process:
        try:
            (run,) = until(lambda: [each for each in lf.list_runs() if each.step], seconds=120)
            run.pause(timeout=60)
            getattr(process, ending)()
            process.wait(60)
        finally:
            process.kill()
    assert run.state == state
    assert "Dask" not in run.status.cause
