"""Checkpoints reach the disk beside the training, and a kill loses none for that."""

import errno
import os
import signal
import threading
from pathlib import Path

import pytest
from lightning.pytorch import Callback

import livefit as lf
from livefit.rank.resuming.checkpoint_file import write_checkpoint
from livefit.runs.checkpoints import UNSYNCED
from support.here import fit_here
from support.toys import Regressor, assert_same_weights, points


class Improving(Regressor):
    def validation_step(self, batch, number):
        self.log("val_loss", 1 / self.global_step)


class KilledBeforeTheDiskAnswers(Callback):
    """No sync returns after the start of the last epoch but one, and the last epoch is fatal."""

    def on_train_epoch_end(self, trainer, module):
        if trainer.current_epoch == trainer.max_epochs - 2 and not Path("killed").exists():
            while Path(trainer.default_root_dir, "checkpoints", UNSYNCED).exists():
                pass
            os.fsync = lambda descriptor: threading.Event().wait()

    def on_train_batch_end(self, trainer, *args):
        if trainer.current_epoch == trainer.max_epochs - 1 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)


def test_training_goes_on_while_the_disk_lags_and_a_kill_loses_no_checkpoint(cluster):
    data, options = (points(4), points(4)), {"batch_size": 2, "max_epochs": 8}
    killing = KilledBeforeTheDiskAnswers()
    run = lf.LightningTrainer(Improving(), callbacks=[killing], **options).start(*data)
    with pytest.raises(lf.LivefitError, match="SIGKILL"):
        run.wait()
    assert run.best.step == 14
    assert len(run._directory.checkpoints.steps()) == 7  # none is dropped for one that may be lost

    unbroken = fit_here(Regressor(), *data, **options)
    assert_same_weights(run.resume().wait().model("last"), unbroken.model("last"))
    assert run._directory.checkpoints.scores().values[14, 0] == pytest.approx(1 / 14)
    assert not list(run.path.rglob(UNSYNCED))


def test_a_power_cut_that_empties_the_unsynced_files_leaves_the_rest():
    run = fit_here(Regressor(), points(4), points(4), batch_size=2, max_epochs=3)
    best = run.best
    for name in (UNSYNCED, "step-000000008.ckpt"):
        (run.path / "checkpoints" / name).touch()
    assert run.best == best
    assert run._directory.checkpoints.last() == 6


def test_every_checkpoint_is_synced_by_the_end(monkeypatch):
    synced, sync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: sync(file) or synced.add(os.fstat(file).st_ino))
    run = fit_here(Regressor(), points(4), batch_size=2, max_epochs=3)
    files = list(run.path.glob("checkpoints/*"))
    assert len(files) == 4
    assert {file.stat().st_ino for file in files} <= synced


def test_a_disk_that_fails_late_fails_the_run(monkeypatch):
    def refuse(path):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr("livefit.rank.resuming.saver.sync_to_disk", refuse)
    with pytest.raises(OSError, match="quota"):
        fit_here(Regressor(), points(4))


def test_a_full_disk_is_not_hidden_by_torchs_writer():
    with Path("/dev/full").open("wb", buffering=0) as file, pytest.raises(OSError, match="space"):
        write_checkpoint(Regressor().state_dict(), file, weights_only=True)
