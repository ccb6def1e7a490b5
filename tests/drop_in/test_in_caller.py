"""A fit in the caller's own process is a whole run, and leaves nothing behind."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lightning.pytorch as L
import numpy as np
import pytest
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import livefit as lf
from livefit.runs.rewinds import read_rewinds
from support.programs import AskAt, Noisy, Points, assert_same, shuffled
from support.steered import At, Tunable, command
from support.waiting import until

QUIET = {"enable_progress_bar": False, "enable_model_summary": False}


def fit(Trainer, *callbacks, model=Noisy, **options):
    L.seed_everything(0, verbose=False)
    trainer = Trainer(callbacks=list(callbacks), **QUIET | {"max_epochs": 3} | options)
    trainer.fit(made := model(), Points())
    return trainer, made


def unbroken(**options):
    return fit(L.Trainer, logger=False, enable_checkpointing=False, **options)[1].state_dict()


class Blur(Noisy):
    def __init__(self):
        super().__init__()
        self.net, self.gain = nn.Conv2d(1, 1, 3, padding=1), 1.0

    def on_train_start(self):
        print("said by the module")


def test_it_is_seen_and_steered_through_its_folder(capsys):
    def steer():
        (run,) = until(lambda: [each for each in lf.list_runs() if each.step > 2])
        try:
            run.pause(timeout=60)
            seen = [run.state, run.ranks[0].pid, run.call(lambda module: id(module))]
            run.set({"gain": 0.5}, timeout=60)
            run.checkpoint("held", timeout=60)
            run.resume()
            return [*seen, len(run.profile(steps=2).table) > 0]
        finally:
            run.stop(timeout=60)

    pictures = DataLoader(TensorDataset(*torch.rand(2, 16, 1, 8, 8)), 4)
    model, trainer = Blur(), lf.Trainer(max_epochs=-1, **QUIET)
    with ThreadPoolExecutor() as pool:
        steering = pool.submit(steer)
        trainer.fit(model, pictures, pictures)
    assert steering.result() == ["paused", os.getpid(), id(model), True]
    run = trainer.run
    assert (run.state, run.step, model.gain) == ("stopped", trainer.global_step, 0.5)
    assert_same(model.state_dict(), run.model("last").state_dict())
    assert run.model("held").gain == 0.5
    assert "said by the module" in run.logs()
    assert "said by the module" in capsys.readouterr().out
    assert run._directory.previews.steps()
    assert set(run.layers()["layer"]) == {"net"}


@pytest.mark.parametrize(("at", "to"), [(12, 5), (7, 0), (10, 5)])
def test_a_rewind_trains_the_users_own_model_to_the_weights_of_an_unbroken_fit(at, to):
    keeper, stopper = ModelCheckpoint(monitor="val_loss"), EarlyStopping("val_loss", patience=9)
    asking, logger = At({at: command("rewind", to)}), CSVLogger(".")
    trainer, model = fit(lf.Trainer, keeper, stopper, asking, logger=logger, log_every_n_steps=1)
    assert [each.to for each in read_rewinds(trainer.run._directory)] == [to]
    assert_same(unbroken(), model.state_dict())
    assert trainer.run.history()["step"].tolist() == list(range(1, 16))
    assert keeper.best_model_score == pytest.approx(trainer.run.best.value)
    assert Path(keeper.best_model_path).exists()
    assert Path(logger.log_dir, "metrics.csv").read_text().count("\n") == 1 + 15 + 3 + 3


def test_a_loss_that_is_not_finite_rewinds_and_leaves_no_hook_on_the_optimizer():
    trainer, model = fit(lf.Trainer, model=lambda: Tunable(rate=3.0), max_rewinds=6, max_epochs=30)
    assert "went back to step" in trainer.run.remarks[0]
    assert trainer.run.state == "finished"
    assert all(each.isfinite().all() for each in model.parameters())
    assert not trainer.optimizers[0]._optimizer_step_pre_hooks


def surroundings(trainer, model):
    owners = [trainer.strategy, trainer.fit_loop.epoch_loop, *trainer.loggers, *model.modules()]
    owners += [trainer.profiler, *trainer.fit_loop.epoch_loop._results.values()]
    return {
        "attributes": {(type(e), *sorted(vars(e))) for e in (*owners, sys.stdout, sys.stderr)},
        "methods": dict(vars(L.LightningModule)),
        "callbacks": [type(each) for each in trainer.callbacks],
        "loggers": len(trainer.loggers),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "threads": [each.name for each in threading.enumerate() if "livefit" in each.name],
        "process": (torch.get_num_threads(), dict(os.environ), model.training),
    }


@pytest.mark.parametrize("ending", ["finished", "stopped", "failed"])
def test_it_leaves_what_lightning_leaves(ending):
    class Failing(L.Callback):
        def on_train_epoch_end(self, trainer, module):
            assert ending != "failed"

    left, ours = [], {"threads": 2, "tensorboard": True, "compile": {"backend": "eager"}}
    for Trainer, options in ((L.Trainer, {}), (lf.Trainer, ours)):
        asking = AskAt(*[("val", 5)] * (ending == "stopped"))
        options |= {"callbacks": [asking, Failing()], "logger": CSVLogger("."), "max_epochs": 2}
        model, trainer = Noisy(), Trainer(**options, **QUIET)
        try:
            trainer.fit(model, shuffled(), shuffled(8))
        except AssertionError:
            assert ending == "failed"
        left.append(surroundings(trainer, model))
    assert trainer.run.state == ending
    assert left[1] == left[0]


def test_after_an_error_it_is_debugged_resumed_forked_and_tested_elsewhere(cluster):
    class Failing(L.Callback):
        def on_train_batch_start(self, trainer, *args):
            if trainer.global_step == 7 and not Path(mended).exists():
                raise ZeroDivisionError("a bug")

    mended = Path("mended").absolute()
    with pytest.raises(ZeroDivisionError, match="a bug"):
        fit(lf.Trainer, Failing())
    (run,) = lf.list_runs()
    assert (run.state, run.step, run.status.cause) == ("failed", 7, "ZeroDivisionError: a bug")
    with pytest.raises(ZeroDivisionError, match="a bug"):
        run.debug()
    mended.touch()
    for each in (run.fork().wait(), run.resume().wait()):
        assert_same(unbroken(), each.model("last").state_dict())
    assert run.test()[0]["test_count"] == 11


SCRIPT = """
import pathlib, time, lightning as L, livefit as lf
from torch.utils.data import DataLoader
from support.programs import Noisy, Points

class Waiting(L.Callback):
    def on_train_batch_end(self, trainer, *args):
        while trainer.global_step == 7 and not pathlib.Path("go").exists():
            pathlib.Path("waiting").touch()
            time.sleep(0.01)

L.seed_everything(0)
lf.Trainer(max_epochs=3, callbacks=[Waiting()]).fit(Noisy(), Points())
print("the program went on")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "state", "last", "printed"),
    [
        ("kill", "lost", 5, ""),
        ("interrupt", "stopped", 7, "KeyboardInterrupt"),
        ("interrupt twice", "stopped", 5, "KeyboardInterrupt"),
        ("force", "stopped", 5, "the program went on"),
    ],
)
def test_a_script_that_is_ended_resumes_to_the_same_weights(cluster, how, state, last, printed):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    options = {"env": variables, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], text=True, **options) as script:
        try:
            until(Path("waiting").exists, seconds=120)
            (run,) = lf.list_runs()
            if how == "force":
                run.stop(force=True, timeout=60)
            else:
                script.send_signal(signal.SIGKILL if how == "kill" else signal.SIGINT)
            if how.startswith("interrupt"):
                until(lambda: run._directory.commands.has_stop(0))
                script.send_signal(signal.SIGINT) if "twice" in how else Path("go").touch()
            assert printed in script.communicate(timeout=60)[0]
        finally:
            script.kill()
    assert (run.state, run._directory.checkpoints.last()) == (state, last)
    Path("go").touch()
    assert_same(unbroken(), run.resume().wait().model("last").state_dict())


@pytest.mark.parametrize("holder", ["callback", "model"])
def test_what_cannot_be_pickled_trains_and_goes_on_from_its_checkpoint(holder):
    def locked():
        model = Noisy()
        (model if holder == "model" else asking).lock = threading.Lock()
        return model

    asking = AskAt(("train", 7))
    trainer, model = fit(lf.Trainer, asking, model=locked)
    run, advice = trainer.run, r"the attribute lock of .*ckpt_path=run.checkpoint_path\('last'\)"
    assert (run.state, run.step) == ("stopped", 7)
    assert "ckpt_path=" in run.remarks[0]
    for action in (run.resume, run.fork, run.test, *[run.model] * (holder == "model")):
        with pytest.raises(lf.LivefitError, match=advice):
            action()
    if holder == "callback":
        assert_same(model.state_dict(), run.model("last").state_dict())
    L.seed_everything(0, verbose=False)
    again = locked()
    lf.Trainer(max_epochs=3, **QUIET).fit(again, Points(), ckpt_path=run.checkpoint_path("last"))
    assert_same(unbroken(), again.state_dict())


@pytest.mark.parametrize("on_cluster", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_old_weights_are_not_scored_for_a_run_that_has_gone_on(cluster, on_cluster):
    trainer, model = fit(lf.Trainer, AskAt(("train", 7)), cluster=cluster if on_cluster else None)
    run = trainer.run.resume().wait()
    for arguments in ({"model": model}, {}, {"model": model, "ckpt_path": "best"}):
        for call in (trainer.test, trainer.validate, trainer.predict):
            with pytest.raises(lf.LivefitError, match=r"gone on elsewhere.*run.model\('last'\)"):
                call(datamodule=Points(), **arguments)
    with pytest.raises(lf.LivefitError, match=r"gone on elsewhere.*run.checkpoint_path"):
        trainer.save_checkpoint("final.ckpt")
    assert run.test_scores == {}
    assert trainer.test(run.model("last"), Points()) == [run.test_scores]
    assert run.tests().step.iloc[-1] == 15


def test_scores_of_weights_with_the_same_sums_are_not_the_runs():
    trainer, model = fit(lf.Trainer)
    model.net[0].weight.data.neg_()
    assert trainer.test(model, Points(), verbose=False)
    assert trainer.run.test_scores == {}


def test_any_accelerator_trains_here_and_is_refused_for_the_cluster():
    class Other(L.accelerators.Accelerator):
        setup_device = teardown = lambda self, *args: None
        parse_devices = staticmethod(CPUAccelerator.parse_devices)
        get_parallel_devices = staticmethod(CPUAccelerator.get_parallel_devices)
        auto_device_count, is_available = staticmethod(lambda: 1), staticmethod(lambda: True)
        name = staticmethod(lambda: "other")

    trainer, model = fit(lf.Trainer, accelerator=Other())
    assert (type(trainer.accelerator), trainer.run.state) == (Other, "finished")
    assert_same(unbroken(), model.state_dict())
    with pytest.raises(lf.LivefitError, match="only in a blocking call"):
        trainer.start(model, Points())


def test_max_time_takes_seconds_and_leaves_out_a_pause():
    def pause(run):
        run._directory.commands.add("pause")
        threading.Timer(1, run._directory.commands.add, ["resume"]).start()

    began = time.monotonic()
    trainer, _ = fit(lf.Trainer, At({1: pause}), max_epochs=None, max_time=0.5)
    assert time.monotonic() - began > 1.5
    assert (trainer.run.state, trainer.max_epochs) == ("finished", -1)


def test_deleting_its_folder_ends_it_with_the_cause_and_does_not_bring_the_folder_back():
    deleting = At({3: lambda run: shutil.rmtree(run.path)})
    with pytest.raises(lf.LivefitError, match="was renamed or deleted"):
        fit(lf.Trainer, deleting)
    assert not list(Path("runs").glob("[!.]*"))


def test_a_search_of_the_tuner_makes_no_run():
    L.tuner.Tuner(lf.Trainer(max_epochs=2, **QUIET)).lr_find(Noisy(), shuffled(), num_training=5)
    assert not Path("runs").exists()


class Mapped(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.tensor(self.rows[index]), torch.zeros(1)


def test_a_mapped_file_is_not_copied_and_a_resume_maps_it_again(cluster):
    np.save("rows.npy", np.random.default_rng(0).random((500_000, 3), "f4"))
    data, models = DataLoader(Mapped(np.load("rows.npy", mmap_mode="r")), 2), []
    for Trainer in (L.Trainer, lf.Trainer):
        L.seed_everything(0, verbose=False)
        trainer = Trainer(max_epochs=2, callbacks=[AskAt(("train", 3))], **QUIET)
        trainer.fit(model := Noisy(), data)
        models.append(model)
    assert trainer.run.size < 1_000_000
    assert_same(models[0].state_dict(), trainer.run.resume().wait().model("last").state_dict())


def test_data_that_the_disk_has_no_room_for_trains_all_the_same(small_disk):
    data = DataLoader(Mapped(np.ones((500_000, 3), "f4")), 2)
    (trainer := lf.Trainer(max_epochs=1, root=small_disk, **QUIET)).fit(Noisy(), data)
    assert (trainer.run.state, trainer.run.step) == ("finished", 4)
    assert "no room for a copy of the job" in trainer.run.remarks[0]
