"""One run on two ranks meets every disaster in turn, and still ends with the unbroken weights."""

import os
import signal
from pathlib import Path

import psutil
import pytest
import torch
from lightning.pytorch import Callback

import livefit as lf
from support.toys import Jittered, Paced, Regressor, StopAt, assert_same_weights, points
from support.waiting import is_gone, until

pytestmark = pytest.mark.slow


def armed(folder, name):
    """True once, in whichever process asks first."""
    try:
        Path(folder, name).unlink()
    except FileNotFoundError:
        return False
    return True


class Trapped(Jittered):
    def __init__(self, count, folder):
        super().__init__(count)
        self.folder = folder

    def __getitem__(self, index):
        if armed(self.folder, "dataset"):
            raise KeyError("no such trace")
        return super().__getitem__(index)


class Traps(Callback):
    def __init__(self, folder):
        self.folder = folder

    def on_before_backward(self, trainer, *args):
        if trainer.global_rank == 1 and armed(self.folder, "memory"):
            torch.empty(2**60, dtype=torch.uint8)

    def on_save_checkpoint(self, trainer, *args):
        if trainer.is_global_zero and armed(self.folder, "write"):
            os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)


def start(folder, *callbacks, **options):
    model = Regressor(dropout=0.3, schedule="val_loss")
    trainer = lf.LightningTrainer(
        model,
        batch_size=2,
        max_epochs=40,
        devices=2,
        accumulate_grad_batches=2,
        root=folder,
        callbacks=callbacks,
        **options,
    )
    return trainer.start(Trapped(23, folder), points(9))


@pytest.fixture(scope="module")
def victim(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("survival")
    run = start(folder, Paced(), Traps(folder), StopAt({("val", 3)}), num_workers=1)
    assert (run.wait().state, run.step) == ("stopped", 3)
    yield run
    run.stop()


def in_full_swing(run):
    """Resume the run, and return the processes of its ranks once it has made a step."""
    step = run._directory.checkpoints.last()
    run.resume()
    until(lambda: run.state == "running" and run.step > step)
    ranks = [psutil.Process(rank.pid) for rank in run.ranks]
    return ranks, [*ranks, *(child for rank in ranks for child in rank.children())]


def assert_ends(run, state, cause, family):
    with pytest.raises(lf.LivefitError, match=cause):
        run.wait(timeout=60)
    assert run.state == state
    until(lambda: all(is_gone(process.pid) for process in family), seconds=15)


@pytest.mark.parametrize(
    ("target", "number", "cause"),
    [
        (0, signal.SIGKILL, "Rank 0 .* SIGKILL.*smaller batch_size"),
        (0, signal.SIGTERM, "Rank 0 .* SIGTERM"),
        (1, signal.SIGKILL, "Rank 1 .* SIGKILL"),
        (1, signal.SIGTERM, "Rank 1 .* SIGTERM"),
        ("template", signal.SIGKILL, "lost its parent"),
        ("worker", signal.SIGTERM, "Dask worker of rank"),
        ("worker", signal.SIGKILL, "Dask worker of rank"),
        ("host", signal.SIGKILL, "host process"),
        ("host", signal.SIGTERM, "host process"),
    ],
)
def test_a_killed_process_is_named_and_leaves_no_orphan(victim, target, number, cause):
    ranks, family = in_full_swing(victim)
    worker = ranks[0].parent().parent()
    others = {"template": ranks[0].parent(), "worker": worker, "host": worker.parent()}
    {0: ranks[0], 1: ranks[1], **others}[target].send_signal(number)
    assert_ends(victim, "lost", cause, family)


@pytest.mark.parametrize(
    ("trap", "state", "cause"),
    [
        ("dataset", "failed", "(?s)KeyError: 'no such trace'.*in __getitem__"),
        ("memory", "failed", "Rank 1: Out of memory. Use a smaller batch_size or model"),
        ("write", "lost", "Rank 0 .* SIGKILL"),
    ],
)
def test_a_failure_on_one_rank_ends_both(victim, trap, state, cause):
    _, family = in_full_swing(victim)
    (victim.path.parent / trap).touch()
    assert_ends(victim, state, cause, family)
    checkpoints = victim._directory.checkpoints
    assert checkpoints.whole_steps() == checkpoints.steps()


def test_a_frozen_rank_is_reported_and_stop_still_ends_it(victim):
    ranks, _ = in_full_swing(victim)
    ranks[1].suspend()
    until(lambda: victim.status.stalled)
    assert "Rank 1" in repr(victim)
    victim.stop(timeout=60)
    assert victim.state == "stopped"
    assert victim._directory.checkpoints.last() == victim.step
    assert not list(victim.path.glob("checkpoints/.*"))


def test_after_all_that_the_weights_are_those_of_an_unbroken_run(victim, tmp_path):
    (victim.path / "hurry").touch()
    victim.resume().wait()
    unbroken = start(tmp_path).wait()
    assert_same_weights(victim.model("last"), unbroken.model("last"))
    columns = ["step", "train_loss", "val_loss", "lr"]
    assert victim.history()[columns].equals(unbroken.history()[columns])


def test_a_lost_rank_restarts_by_itself_even_if_its_worker_died(cluster):
    trainer = lf.LightningTrainer(Regressor(), max_epochs=-1, callbacks=[Paced()], max_restarts=1)
    run = trainer.start(points(3))
    until(lambda: run.step > 4)
    first = run.ranks[0].pid
    psutil.Process(first).parent().parent().kill()
    states = set()
    until(
        lambda: (
            states.add(run.state)
            or (run.ranks[0].pid not in (None, first) and run.state == "running")
        )
    )
    assert "lost" not in states
    assert run.step >= 3
    os.kill(run.ranks[0].pid, signal.SIGKILL)  # no restart is left
    with pytest.raises(lf.LivefitError, match="was lost"):
        run.wait(timeout=60)


@pytest.mark.parametrize("rows", [10, 10**6])
def test_a_full_disk_at_the_start_is_named(cluster, small_disk, rows):
    if rows == 10:
        (small_disk / "filler").write_bytes(bytes(4 * 2**20))
    with pytest.raises(lf.LivefitError, match=r"is full .*Free some space.*root="):
        lf.LightningTrainer(Regressor(), root=small_disk).start(points(rows))
    assert not list(small_disk.glob("*/"))


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(cluster, small_disk):
    trainer = lf.LightningTrainer(Regressor(), max_epochs=50, callbacks=[Paced()], root=small_disk)
    run = trainer.start(points(3))
    until(lambda: run.step > 4)
    filler = small_disk / "filler"
    with filler.open("wb", buffering=0) as file:

        def fill():
            try:
                file.write(bytes(2**22))
            except OSError:
                return True

        until(fill)
    assert_ends(run, "failed", "disk is full.*resume", [])
    filler.unlink()
    (run.path / "hurry").touch()
    assert list(run.resume().wait().history()["step"]) == list(range(1, 151))
