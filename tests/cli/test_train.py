import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from support.dasf import save_pair
from support.manual import example
from support.toys import Regressor, assert_same_weights, points
from support.waiting import until

SMALL = "--input original.npy --target envelope.npy --set model.width=4"


@pytest.fixture(autouse=True)
def files(in_scratch_folder, cluster, monkeypatch):
    monkeypatch.setattr(
        cluster.backend, "shutdown_if_unshared", lambda: None
    )  # other tests share it
    save_pair()


def train(words):
    return CliRunner().invoke(app, ["train", *shlex.split(words)], catch_exceptions=False).exit_code


def test_a_run_repeats_from_its_stored_config_and_its_model_predicts(monkeypatch):
    assert train(f"{SMALL} --name a --loss mae --optimizer adamw --epochs 2 --seed 5") == 0
    first = lf.open_run("runs/a")
    assert (first.state, first.step) == ("finished", 6)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert train("../runs/a --name b") == 0
    assert_same_weights(first.model("last"), lf.open_run("../runs/b").model("last"))
    model = lf.load_model(first.export("model.safetensors"))
    expected = lf.predict(first.model(), "../original.npy")
    np.testing.assert_array_equal(lf.predict(model, "../original.npy"), expected)


def test_the_documented_autoencoder_trains_in_mixed_precision_with_tensorboard():
    Path("sentences.txt").write_text("".join(f"line {number}\n" for number in range(40)))
    lf.SequenceDataset.export("sentences.txt", "sentences.h5")
    Path("a.json").write_text(example("reference/config.md", "json"))
    assert train("a.json --name a --epochs 1 --set model.width=8") == 0
    run = lf.open_run("runs/a")
    assert run._directory.manifest.options["precision"] == "bf16-mixed"
    assert "val_accuracy" in run.history()
    assert list(run.path.rglob("events.out.tfevents.*"))
    assert type(lf.load_model(run.export("model.safetensors"))) is lf.Autoencoder


@pytest.mark.slow
def test_detach_leaves_the_run_training_on_the_named_cluster(stock_cluster):
    assert train(f"{SMALL} --epochs -1 --detach --cluster {stock_cluster}") == 0
    (run,) = lf.list_runs()
    until(lambda: run.step)
    assert run.state == "running"
    assert stock_cluster in run._directory.manifest.cluster.target


# An interrupt can come between the opening of a file and its `with`.
@pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning")
@pytest.mark.parametrize(
    ("number", "code"), [(None, 3), (signal.SIGINT, 130), (signal.SIGTERM, 130)]
)
def test_a_run_that_is_stopped_keeps_a_checkpoint_and_is_no_success(number, code):
    def stop():
        (run,) = until(lambda: [run for run in lf.list_runs() if run.step])
        if number is None:
            run.stop()
        else:
            until(lambda: signal.getsignal(signal.SIGTERM) is signal.default_int_handler)
            signal.pthread_kill(threading.main_thread().ident, number)

    (stopper := threading.Thread(target=stop)).start()
    assert train(f"{SMALL} --epochs -1") == code
    stopper.join()
    (run,) = lf.list_runs()
    assert (run.state, run._directory.checkpoints.last()) == ("stopped", run.step)


def test_a_run_that_fails_raises_its_cause():
    with pytest.raises(lf.LivefitError, match="failed at step 0.*val_check_interval"):
        train(f"{SMALL} --set trainer.val_check_interval=100")


def test_help_and_unreadable_files_are_answered_without_torch():
    Path("a.json").write_text("{")
    for word, code in ("--help", 0), ("a.json", 1), ("--nonsense", 2):
        command = [sys.executable, "-X", "importtime", "-m", "livefit", "train", word]
        done = subprocess.run(command, capture_output=True, text=True)
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert done.returncode == code
        assert "typer" in imported
        assert not imported & {"torch", "distributed", "numpy"}


def test_a_run_that_has_reached_its_steps_goes_on_as_the_error_advises():
    run = lf.LightningTrainer(Regressor(), max_steps=2).start(points(8)).wait()
    with pytest.raises(lf.LivefitError, match=r"max_steps=4\) or --max-steps 4"):
        run.resume()
    assert CliRunner().invoke(app, ["resume", str(run.path), "--max-steps", "4"]).exit_code == 0
    assert run.wait().step == 4
