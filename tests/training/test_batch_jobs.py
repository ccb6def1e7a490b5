"""`resume=True`, with the signals that a batch system sends. tests/slurm has a real one."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import lightning.pytorch as L
import psutil
import pytest
import torch
from torch.utils.data import DataLoader
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from livefit.errors import OptionError
from support.batch_job import STEPS, train
from support.dasf import save_pair
from support.programs import AskAt, Noisy, Points
from support.toys import Regressor, assert_same_weights, points
from support.waiting import until

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Warned(L.Callback):
    number = 0

    def on_train_batch_end(self, trainer, *args):
        if Warned.number and trainer.global_step == 7:
            signal.raise_signal(Warned.number)


@pytest.fixture
def submit(tmp_path):
    """Start the script as a job with a local cluster of its own, which ends with the test."""
    jobs, home = [], str(tmp_path / "home")
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "LIVEFIT_HOME": home}

    def start(kind):
        command = [sys.executable, "-m", "support.batch_job", kind, "job"]
        jobs.append(psutil.Popen(command, env=variables, stderr=subprocess.PIPE, text=True))
        return jobs[-1]

    yield start
    for job in jobs:
        if job.poll() is None:
            signal_all(job, signal.SIGKILL)
        job.communicate()
    stop = [sys.executable, "-m", "livefit", "cluster", "stop", "--force"]
    subprocess.run(stop, env=variables, check=True)


def signal_all(job, number):
    for process in [*job.children(recursive=True), job]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_warned_fit_exits_and_the_next_goes_on_from_that_step(number, monkeypatch):
    def fit(name):
        L.seed_everything(1, verbose=False)
        best = L.callbacks.ModelCheckpoint(f"best-{name}", monitor="val_loss")
        options = {"name": name, "max_epochs": 3, "callbacks": [Warned(), best], **QUIET}
        trainer = lf.Trainer(resume=True, **options)
        trainer.fit(model := Noisy(), Points())
        return trainer, model

    Path("scontrol").write_text('#!/bin/sh\necho "$@" >> asked')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    for name in ("NTASKS", "JOB_NAME", "JOB_ID"):  # Lightning would then requeue on SIGUSR1
        monkeypatch.setenv(f"SLURM_{name}", "1")
    unbroken, before = fit("unbroken")[1], signal.getsignal(number)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=str(128 + number)):  # noqa: PT012
        patch.setattr(Warned, "number", number)
        fit("job")
    status = lf.open_run("job").status
    assert (status.state, status.step, number.name in status.cause) == ("stopped", 7, True)
    assert (signal.getsignal(number), list(Path().glob("hpc_*"))) == (before, [])
    asked = [each.read_text() for each in Path().glob("asked")]
    assert asked == ["requeue 1\n"] * (number == signal.SIGUSR1)

    left = []
    for _ in "the job that finishes", "one too many":
        trainer, model = fit("job")
        assert_same_weights(model, unbroken)
        trainer.save_checkpoint("final.ckpt")
        saved = torch.load("final.ckpt", weights_only=False)
        left.append([saved[each] for each in ("global_step", "epoch", "lr_schedulers")])
        left[-1] += [str(saved["optimizer_states"]), trainer.callback_metrics["val_loss"]]
        left[-1] += [trainer.test(ckpt_path="best", verbose=False), trainer.ckpt_path]
    assert left[0] == left[1]
    assert len(trainer.run._directory.attempts()) == 2


def test_another_model_or_other_data_is_refused_by_name():
    def fit(model=None, data=None, **options):
        options = {"name": "job", "max_epochs": 2, "resume": True, **QUIET, **options}
        trainer = lf.Trainer(callbacks=[AskAt(("train", 1))], **options)
        trainer.fit(model or Regressor(), DataLoader(data or points(8), 4))
        return trainer.run

    assert fit(resume=False).state == "stopped"
    wider = Regressor()
    wider.net.append(torch.nn.Linear(1, 1))
    for arguments, difference in [
        ({"model": Regressor(dropout=0.5)}, "dropout was 0.0, and is now 0.5"),
        ({"model": Noisy()}, "class was 'Regressor', and is now 'Noisy'"),
        ({"model": wider}, r"net.4.weight was absent, and is now \(1, 1\)"),
        ({"data": points(8, seed=1)}, "the training data was 8 samples #"),
        ({"max_epochs": 3}, "max_epochs was 2, and is now 3"),
        ({"name": None}, "needs a name"),
        ({"name": "../job"}, "needs a name"),
    ]:
        with pytest.raises(OptionError, match=difference):
            fit(**arguments)
    assert fit(checkpoint_seconds=5).state == "finished"
    with pytest.raises(SystemExit, match="3"):  # a stop from elsewhere is no end either
        fit(name="other")
    assert [each.path.name for each in lf.list_runs()] == ["job", "other"]


@pytest.mark.slow
def test_ranks_stop_with_a_checkpoint_when_every_process_of_the_job_is_warned(submit, cluster):
    unbroken = train("ranks", "unbroken")[1]
    Path("hold").write_text("14")
    job = submit("ranks")
    until(Path("held").exists)
    signal_all(job, signal.SIGUSR1)
    signal_all(job, signal.SIGTERM)
    assert job.wait(60) in (138, 143)
    run = lf.open_run("job")
    assert (run.state, run._directory.checkpoints.last()) == ("stopped", run.step)
    assert 14 <= run.step < 24
    assert (Path("runs/news").read_text(), Path("after-fit.pt").exists()) == ("stopped\n", False)
    Path("hold").unlink()
    for _ in "the job that finishes", "one too many":
        assert_same_weights(train("ranks", "job")[1], unbroken)
    assert (run.step, len(run._directory.attempts())) == (STEPS, 2)


@pytest.mark.slow
def test_of_two_jobs_one_trains_and_the_other_takes_over_when_that_is_killed(submit):
    unbroken = train("here", "unbroken")[1]
    Path("hold").write_text("14")
    Path("crawl").touch()
    jobs = {job.pid: job for job in (submit("here"), submit("here"))}
    until(Path("held").exists)
    run = lf.open_run("job")
    first = jobs.pop(run.ranks[0].pid)
    (second,) = jobs.values()
    assert any("Waiting for its end" in line for line in second.stderr)
    signal_all(first, signal.SIGKILL)
    Path("hold").unlink()
    assert second.wait(60) == 0
    torch.testing.assert_close(torch.load("after-fit.pt"), unbroken.state_dict(), rtol=0, atol=0)
    assert [each.outcome.state for each in run._directory.attempts()] == ["lost", "finished"]
    assert len(lf.list_runs()) == 2


@pytest.mark.slow
def test_a_trainer_on_the_cluster_and_the_command_go_on(cluster, monkeypatch):
    unbroken = train("cluster", "unbroken")[1]
    with pytest.raises(SystemExit, match="3"):
        train("cluster", "job", callbacks=[AskAt(("train", 14))])
    trainer, model = train("cluster", "job", callbacks=[AskAt(("train", 14))])
    assert_same_weights(model, unbroken)
    assert (trainer.global_step, trainer.current_epoch) == (STEPS, 3)

    monkeypatch.setattr(cluster.backend, "shutdown_if_unshared", lambda: None)
    save_pair()
    words = "train --input original.npy --target envelope.npy --set model.width=4 --resume --name a"

    def command(*more):
        return CliRunner().invoke(app, [*words.split(), "--epochs", "3", *more])

    assert command("--detach").exit_code == 0
    (run := lf.open_run("a")).stop(timeout=60)
    assert "learning_rate was" in str(command("--lr", "0.5").exception)
    assert [command().exit_code, command().exit_code] == [0, 0]
    assert (run.state, run.step, len(run._directory.attempts())) == ("finished", 9, 2)
