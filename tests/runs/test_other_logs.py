"""Folders of CSVLogger and TensorBoard, written by those libraries, as read-only runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.util.tensor_util import make_ndarray
from torch.utils.tensorboard import SummaryWriter
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from livefit.errors import FormatError, MissingFileError, RunError
from livefit.runs.foreign import event_file
from livefit.widgets.dashboard import Dashboard
from support.logged import Logged
from support.views import awaited, card_of, facts_of, notices_of, shown


def curve(run, name):
    return run.history().set_index("step")[name].dropna().to_dict()


def logged(folder, steps, value=1.0, name="train_loss"):
    with SummaryWriter(folder) as writer:
        for step in steps:
            writer.add_scalar(name, value, step)
    return max(Path(folder).iterdir(), key=lambda each: int(each.suffix[1:]))


def with_csv(version=0, **settings):
    logger = CSVLogger("logs", version=version)
    logger.log_hyperparams(settings)
    logger.log_metrics({"train_loss": 3, "val_loss": version + 0.1, "epoch": 0}, 9)
    logger.save()
    return logger


@pytest.mark.parametrize("block", [700, 2**21])
def test_every_scalar_reads_as_tensorboards_own_loader_gives_it(block, monkeypatch):
    monkeypatch.setattr(event_file, "_BLOCK_BYTES", block)
    random, names = np.random.default_rng(0), ["a", "b", "größe/\t9", "long" * 80]
    with SummaryWriter("tb") as writer:
        for step in [*range(140), 2**14, 2**21 + 5, 2**28, 2**35 + 1]:
            for name in names:
                value = random.choice([0, np.nan, np.inf, random.normal()])
                writer.add_scalar(name, value, step, new_style=step % 7 == 3)
            writer.add_scalar("double", step / 3, step, new_style=True, double_precision=True)
            if step % 50 == 0:  # neither a picture nor a record within a text is a scalar
                writer.add_image("image", random.random((3, 20, 20)), step)
                writer.add_text("text", "\x05\0\0\0\0\0\0\0abcd\x09" * 9, step)
    (file,), expected = Path("tb").iterdir(), {}
    for event in EventFileLoader(str(file)).Load():
        for each in event.summary.value:
            if each.tag in (*names, "double"):
                expected.setdefault(each.tag, {})[event.step] = make_ndarray(each.tensor).item()
    run = lf.open_run("tb")
    pd.testing.assert_frame_equal(
        run.history().set_index("step"),
        pd.DataFrame(expected).rename_axis("step"),
        check_like=True,
        check_exact=True,
    )
    assert "Only history() is right" in run.remarks[0]


def test_event_files_grow_by_any_bytes_restart_and_are_replaced():
    content = (file := logged("tb", range(5))).read_bytes()
    run, counts = lf.open_run("tb"), []
    for size in range(len(content) - 100, len(content) + 1):
        file.write_bytes(content[:size])
        counts.append(len(run.history()))
        assert bool(run.remarks) == (counts[-2:] != [counts[-1] - 1, counts[-1]]) or not counts[1:]
    assert (counts[0], counts[-2:], counts) == (2, [4, 5], sorted(counts))
    file.write_bytes(content[:-3])  # its writer was killed
    logged("tb", [2, 3], 7)
    assert curve(run, "train_loss") == curve(lf.open_run("tb"), "train_loss")
    assert curve(run, "train_loss") == {0: 1, 1: 1, 2: 7, 3: 7}
    assert "train_loss go back" in run.remarks[0]
    file.unlink()
    assert curve(run, "train_loss") == {2: 7, 3: 7}


def test_a_csv_gets_new_columns_half_lines_and_a_new_beginning():
    logger = with_csv()
    card = Dashboard("card", run=(run := lf.open_run(logger.log_dir)))
    assert (facts_of(card)["step"], facts_of(card)["last val_loss"]) == ("9", "0.1")
    logger.log_metrics({"acc": 1 / 3, "train_loss": float("nan"), "phase": "warm"}, 19)
    logger.save()
    file = run.path / "metrics.csv"
    with file.open("a") as end:
        end.write("0.5,,,29,0.12")
    assert run.history().step.tolist() == [9, 19]
    assert (curve(run, "acc"), facts_of(card)["last train_loss"]) == ({19: 1 / 3}, "nan")
    assert "metrics.csv is incomplete" in notices_of(card)
    with file.open("a") as end:
        end.write("5,\r\n")
    assert curve(run, "train_loss") == {9: 3, 29: 0.125}
    file.unlink()
    assert run.history().empty
    with_csv()
    assert run.history().step.tolist() == [9]
    file.write_text("step,loss\n1,0.5\n2,0;7\n")
    with pytest.raises(FormatError, match=r"metrics.csv .* column loss, .*0;7"):
        run.history()
    shutil.rmtree(run.path)
    with pytest.raises(FileNotFoundError):
        run.history()


def test_they_are_listed_and_compared_beside_a_run_of_ours():
    ours = Logged("ours", Path("logs"), hyperparameters={"learning_rate": 0.1, "width": 8})
    ours.log(train_loss=[3, 2], val_loss=[None, 1]).end()
    logged("logs/ours/tensorboard", [0])
    with_csv(lr=1e-5, width=8, shape=(1, 2), place=Path("data"))
    lightning = TensorBoardLogger("logs", name="other")
    lightning.log_hyperparams({"width": 8, "shape": (1, 3)})
    lightning.finalize("success")
    with SummaryWriter("logs/bert/runs/Jan04_host") as writer:
        writer.add_text("args", json.dumps({"learning_rate": 5e-5, "adam_beta1": 0.9}))
        for name in ("train/loss", "eval/loss"):
            writer.add_scalar(name, 0.5, 500)
    labels = ["ours", "lightning_logs/version_0", "other/version_0", "Jan04_host"]
    assert {row[0] for row in lf.list_runs("logs").rows()} == set(labels)
    assert CliRunner().invoke(app, ["runs", "logs"]).output.count("read-only") == 3
    table = (comparison := lf.compare("logs")).table().set_index("run").loc[labels]
    assert table.learning_rate.fillna(0).tolist() == [0.1, 1e-5, 0, 5e-5]
    assert table["shape"].dropna().tolist() == [[1, 2], [1, 3]]
    assert not {"width", "adam_beta1", "place", "devices"} & set(table)
    assert table["last eval/loss"].dropna().to_dict() == {"Jan04_host": 0.5}
    assert [chart["name"] for chart in shown(comparison)._part.state["charts"]] == ["loss"]
    assert lf.open_run("logs/bert").name == "Jan04_host"
    with pytest.raises(MissingFileError, match="several runs, such as bert/runs/Jan04_host"):
        lf.open_run("logs")


def test_only_logs_that_name_their_seed_are_averaged():
    for version in range(4):
        with_csv(version, **{"seed": version} if version < 2 else {})
    table = lf.compare("logs", over="seed").table()
    assert table["count"].tolist() == [2, 1, 1]
    assert table["last val_loss"].tolist() == pytest.approx([0.6, 2.1, 3.1])


def test_nothing_is_written_built_or_steered(tmp_path):
    folder = Path(with_csv().log_dir)
    (folder / "hparams.yaml").write_text("a: !!python/object/apply:os.mkdir [made]\n")
    (folder / "checkpoints").mkdir()
    (folder / "checkpoints" / "epoch=0-step=9.ckpt").touch()

    def files():
        return {each: each.stat().st_mtime_ns for each in Path("logs").rglob("*")}

    before, run = files(), lf.open_run(folder)
    card = Dashboard("card", run=run)
    assert (card_of(card)["doing"], set(card_of(card)["valid"]) - {"show"}) == ("read-only", set())
    assert list(facts_of(card))[:3] == ["epoch", "step", "last written"]
    assert card._still().figure
    assert run.report("run.html").exists()
    assert (run.best, run.tags, run.ranks, run.changes, run.test_scores) == (None, (), [], [], {})
    names = ["stop", "pause", "resume", "fork", "delete", "prune", "model", "test", "wait", "logs"]
    for action in [*(getattr(run, name) for name in names), lambda: awaited(run)]:
        with pytest.raises(RunError, match="written by CSVLogger, so livefit only reads"):
            action()
    with pytest.raises(RunError, match="only reads"):
        run.tags = ["old"]
    for command in ("watch", "delete", "tag", "stop"):
        assert "only reads" in str(CliRunner().invoke(app, [command, str(folder)]).exception)
    assert (files(), Path("made").exists()) == (before, False)


def test_folders_of_several_are_compared_and_a_file_points_to_its_folder():
    for folder in ("old", "new"):
        for _ in range(2):
            (logger := CSVLogger(folder)).log_metrics({"loss": 1}, 0)
            logger.save()
    assert len(lf.compare(["old", "new"]).runs) == 4
    with pytest.raises(MissingFileError, match="Name the run's folder"):
        lf.open_run(Path(logger.log_dir, "metrics.csv"))
