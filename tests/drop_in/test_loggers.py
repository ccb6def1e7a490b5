"""Each of the usual loggers keeps one record of a run, across stops, losses and resumes."""

import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

import lightning.pytorch as L
import pandas as pd
import pytest
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import livefit as lf
from support.programs import AskAt, Noisy, shuffled
from support.waiting import until

pytestmark = pytest.mark.usefixtures("cluster")
STEPS = list(range(15))
OPTIONS = {"max_epochs": 3, "log_every_n_steps": 1}


class DyingOnce(L.Callback):
    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step == 13 and not Path("died").exists():
            Path("died").touch()
            for logger in trainer.loggers:
                logger.save()
                getattr(logger.experiment, "flush", int)()
            os.kill(os.getpid(), signal.SIGKILL)


def to_its_end(run):
    while until(lambda: run.state.has_ended) and run.state in ("stopped", "lost"):
        run.resume()
    return run.wait()


def steps_in_csv(folder):
    return pd.read_csv(Path(folder, "metrics.csv")).dropna(subset="loss_step")["step"].tolist()


def test_csv_and_tensorboard_go_on_with_their_version_and_a_fork_begins_another():
    loggers = [CSVLogger("csv", version="mine"), TensorBoardLogger("board")]
    callbacks = [AskAt(("train", 3), ("val", 10)), DyingOnce()]
    trainer = lf.LightningTrainer(Noisy(), logger=loggers, callbacks=callbacks, **OPTIONS)
    run = to_its_end(trainer.start(shuffled(), shuffled(8)))
    assert len(run._directory.attempts()) == 4
    (board,) = Path("board").glob("*/*")
    events = EventAccumulator(str(board)).Reload()
    assert [each.step for each in events.Scalars("loss_step")] == STEPS
    assert [each.step for each in events.Scalars("val_loss")] == [4, 9, 14]
    assert len(events.Scalars("hp_metric")) == 1
    run.fork(max_epochs=4, callbacks=[]).wait()
    run.test(shuffled(8))
    assert steps_in_csv("csv/lightning_logs/mine") == STEPS
    assert steps_in_csv("csv/lightning_logs/version_0") == list(range(15, 20))
    rows = pd.read_csv("csv/lightning_logs/mine/metrics.csv")
    assert (rows["val_loss"].count(), rows["test_loss"].count()) == (3, 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_mlflow_has_one_run_with_the_right_status(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    logger = MLFlowLogger("trial", save_dir=str(Path("store").absolute()))
    model, trainer = Noisy(), lf.Trainer(logger=logger, callbacks=[AskAt(("train", 7))], **OPTIONS)
    trainer.fit(model, shuffled())
    client = logger.experiment
    assert client.get_run(logger.run_id).info.status == "KILLED"
    trainer.test(trainer.run.resume().wait().model("last"), shuffled(8))
    (record,) = client.search_runs([logger.experiment_id])
    assert (record.info.run_id, record.info.status) == (logger.run_id, "FINISHED")
    assert [each.step for each in client.get_metric_history(logger.run_id, "loss_step")] == STEPS
    assert "test_loss" in record.data.metrics


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_mlflow_shows_no_step_twice_after_a_kill(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    from mlflow import MlflowClient

    logger = MLFlowLogger("trial", "mine", save_dir=str(Path("store").absolute()))
    trainer = lf.Trainer(logger=logger, callbacks=[DyingOnce()], **OPTIONS)
    to_its_end(trainer.start(Noisy(), shuffled()))
    client = MlflowClient(Path("store").absolute().as_uri())
    found = client.search_runs([client.get_experiment_by_name("trial").experiment_id])
    records = {each.info.run_name: each for each in found}
    assert sorted(records) == ["mine", "mine (abandoned)"]
    assert (records["mine"].info.status, records["mine"].data.params) == (
        "FINISHED",
        {"lr": "0.05"},
    )
    logged = client.get_metric_history(records["mine"].info.run_id, "loss_step")
    assert sorted(each.step for each in logged) == STEPS


CALLER = """
import sys
import livefit as lf
from lightning.pytorch.loggers import WandbLogger
from support.programs import AskAt, Noisy, shuffled

logger = WandbLogger(offline=True)
if sys.argv[1] == "touched":
    logger.experiment.config["note"] = 1
options = {"max_epochs": 3, "log_every_n_steps": 1, "callbacks": [AskAt(("train", 7))]}
lf.Trainer(logger=logger, **options).start(Noisy(), shuffled())
"""


def records_in(file):
    """W&B's log is in LevelDB's format: blocks of 32 kB, in which each piece has a header."""
    content, at, record = file.read_bytes(), 7, b""
    while at + 7 <= len(content):
        size, kind = struct.unpack_from("<HB", content, at + 4)
        record += content[at + 7 : (at := at + 7 + size)]
        at += room if (room := -at % 2**15) < 7 else 0
        if kind in (1, 4):  # whole, or the last piece
            yield record
            record = b""


def steps_in_wandb():
    from wandb.proto.wandb_internal_pb2 import Record

    for file in sorted(Path("wandb").glob("offline-run-*/*.wandb")):
        for record in map(Record.FromString, records_in(file)):
            row = {each.key or each.nested_key[0]: each.value_json for each in record.history.item}
            if "loss_step" in row:
                yield int(row["trainer/global_step"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", ["untouched", "touched"])
def test_wandb_has_one_run_that_outlives_its_caller(use, monkeypatch, tmp_path):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", CALLER, use], check=True, env=variables)
    (run,) = lf.list_runs()
    assert run.wait().state == "stopped"
    run.resume().wait()
    assert len({each.name for each in Path("wandb").glob("offline-run-*/*.wandb")}) == 1
    assert list(steps_in_wandb()) == STEPS
