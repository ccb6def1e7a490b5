"""What `lf.log`, a module's loggers and `plt.show()` put into a run."""

import json
import os
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch import Callback, loggers
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader

import livefit as lf
from livefit.errors import OptionError
from livefit.rank.encoding import encode
from livefit.runs.recorded import media
from support.here import fit_here, train_here
from support.toys import Regressor, StopAt, points
from support.views import MARKUP

pytestmark = pytest.mark.filterwarnings("ignore")
PIXELS = np.arange(5 * 7 * 3, dtype=np.uint8).reshape(5, 7, 3)
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}


class AtTheEnd(Callback):
    def __init__(self, action):
        self.action = action

    def on_train_end(self, trainer, module):
        self.action(module)


def fit_then(action, **options):
    trainer = lf.Trainer(max_steps=2, callbacks=[AtTheEnd(action)], **QUIET, **options)
    trainer.fit(Regressor(), DataLoader(points(8), 4))
    return trainer.run


def contents(run):
    def read(path):
        if path.suffix == ".png":
            return np.asarray(Image.open(path))
        return json.loads(path.read_text()) if path.suffix == ".json" else path.read_text()

    return {name: [read(each) for each in rows.path] for name, rows in run.media().groupby("name")}


def steps_of(run, name):
    return run.media().query("name == @name").step.tolist()


def test_each_kind_of_value_is_kept_as_it_was():
    def log_all(module):
        lf.log("array", PIXELS)
        lf.log("tensor", torch.from_numpy(PIXELS).permute(2, 0, 1) / 255)
        lf.log("batch", torch.ones(3, 1, 4, 4, dtype=torch.bfloat16))
        lf.log("section", np.array([[-2, 0], [2, np.nan]]))
        lf.log("mask", np.array([[0, 1], [2, 3]], np.uint8))
        with pytest.raises(OptionError, match="its own step"):
            lf.log("step", 3)
        lf.log("figure", Figure().subplots())
        lf.log(f"../{MARKUP}", ["é\n", MARKUP])
        lf.log("histogram", torch.tensor([0, 0, 1, torch.inf], requires_grad=True))
        lf.log("constant", [1e20, 1e20])
        lf.log("table", [{"text": "=1+1", "count": torch.tensor(2), "share": 0.5}])
        lf.log("indexed", pd.DataFrame({"value": [1]}, index=["first"]))
        lf.log("number", torch.tensor([3]))

    found = contents(run := fit_then(log_all, logger=False))
    np.testing.assert_array_equal([*found["array"], *found["tensor"]], [PIXELS] * 2)
    np.testing.assert_array_equal(found["batch"], np.full((3, 4, 4), 255))
    assert found["section"][0].tolist() == [[[0, 255], [128, 255]], [[255, 255], [0, 0]]]
    assert found[f"../{MARKUP}"] == ["é\n", MARKUP]
    assert found["mask"][0].tolist() == [[0, 85], [170, 255]]
    (bars,) = found["histogram"]
    assert (bars["low"], bars["high"], bars["not_finite"]) == (0, 1, 1)
    assert bars["counts"] == [2, *[0] * 46, 1]
    assert sum(found["constant"][0]["counts"]) == 2
    assert found["table"] == [{"columns": ["text", "count", "share"], "data": [["=1+1", 2, 0.5]]}]
    assert found["indexed"][0]["data"] == [["first", 1]]
    assert set(run.media().kind) == {"image", "figure", "text", "histogram", "table"}
    assert run.history().set_index("step")["number"].dropna().to_dict() == {2: 3}


def test_outside_a_run_nothing_is_written_and_bad_values_name_what_is_taken():
    run = fit_then(lambda module: None, logger=False)
    lf.log("late", "text")
    assert run.media().empty
    assert not (run.path / "media").exists()
    assert "LIVEFIT_LOGS_TO" not in os.environ
    with pytest.raises(OptionError, match="name"):
        lf.log(PIXELS, "swapped")
    for bad, said in [({"a": 1}, "a DataFrame"), (None, "NoneType"), (np.ones((8, 8, 8)), "list")]:
        with pytest.raises(OptionError, match=said):
            list(encode(bad))


class Telling(Regressor):
    def on_train_start(self):
        lf.log("start", "again")

    def training_step(self, batch, number):
        loss = super().training_step(batch, number)
        self.log("by_lightning", loss)
        lf.log("by_livefit", loss)
        lf.log("step", f"at rate {self.trainer.optimizers[0].param_groups[0]['lr']}")
        return loss

    def on_validation_epoch_end(self):
        lf.log("validated", "text")


def test_items_have_the_steps_of_metrics_and_follow_rewinds_resumes_and_forks(cluster):
    options = {"batch_size": 4, "max_epochs": 3, "callbacks": [StopAt([("train", 2)])]}
    run = fit_here(Telling(), points(8), points(4), logger=False, **options)
    train_here(run)
    history = run.history().dropna(subset="train_loss")
    assert history.by_livefit.tolist() == history.by_lightning.tolist()
    assert steps_of(run, "step") == history.step.tolist() == [1, 2, 3, 4, 5, 6]
    fork = run.fork(2, cluster=cluster)
    assert steps_of(fork, "step")[:2] == [1, 2]
    assert fork.media().query("step > 2").path.map(lambda file: file.stat().st_nlink == 1).all()
    fork.stop(force=True)

    run.rewind(2)
    assert steps_of(run, "step") == [1, 2]
    train_here(run)
    assert steps_of(run, "step") == [1, 2, 3, 4, 5, 6]
    assert steps_of(run, "start") == [0, 2]
    assert [step for step in steps_of(run, "validated") if step] == [2, 4, 6]


class Tested(Regressor):
    __test__ = False

    def test_step(self, batch, number):
        self.log("score", 1.0)
        lf.log("seen", f"batch {number}")


@pytest.mark.parametrize("is_here", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_what_a_test_logs_joins_the_run_whose_weights_it_has(is_here, request):
    place = {} if is_here else {"cluster": request.getfixturevalue("cluster")}
    trainer, data = (
        lf.Trainer(max_steps=2, logger=False, **QUIET, **place),
        DataLoader(points(8), 4),
    )
    trainer.fit(model := Tested(), data)
    trainer.test(model, data)
    if is_here:
        trainer.test(Tested(), DataLoader(points(8), 2))
    else:
        trainer.run.test(data, "last", name="again")
    found = contents(trainer.run)
    assert list(found.values()) == [["batch 0", "batch 1"]] * (2 - is_here)
    assert list(found)[-1].startswith("seen (test on " + "again" * (not is_here))
    assert set(trainer.run.media().step) == {2}


def test_a_watched_fit_logs_too():
    trainer = L.Trainer(max_steps=2, callbacks=[watch := lf.Watch()], logger=False, **QUIET)
    trainer.fit(Telling(), DataLoader(points(8), 4))
    assert steps_of(watch.run, "step") == [1, 2]
    assert watch.run.history().by_livefit.count() == 2


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 2), st.integers(1, 20_000))))
@settings(max_examples=15, derandomize=True, deadline=None)
def test_the_disk_use_is_bounded_and_each_names_latest_step_stays(tmp_path_factory, writes):
    limit, step, latest = 16 * 4096 * 2, 0, {}
    store = media.Media(tmp_path_factory.mktemp("media"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(media, "LIMIT_BYTES", limit)
        for name, gap, size in writes * 4:
            latest[name] = step = step + 1 + gap
            store.write(name, step, 0, "text", bytes(size))
            assert sum(path.stat().st_size for *_, path in store.items()) <= limit * 17 / 16
            assert {name: items[-1].step for name, items in store.by_name().items()} == latest


def to_tensorboard(module):
    board = module.logger.experiment
    board.add_image("image", PIXELS, dataformats="HWC")
    board.add_text("text", "**said**")
    board.add_histogram("histogram", np.arange(100.0))
    board.add_scalar("number", 3, 77)
    board.add_scalar("new_style", 4, new_style=True)
    board.add_scalars("both", {"first": 5})
    board.add_audio("audio", torch.zeros(8))


@pytest.mark.parametrize("is_ours", [False, True])
def test_what_goes_to_tensorboard_is_heard_once(is_ours):
    options = {"tensorboard": True} if is_ours else {"logger": loggers.TensorBoardLogger("board")}
    if is_ours:
        run = fit_here(
            Regressor(), points(8), max_steps=2, callbacks=[AtTheEnd(to_tensorboard)], **options
        )
    else:
        run = fit_then(to_tensorboard, log_every_n_steps=1, **options)
    found = contents(run)
    assert found.keys() == {"image", "text", "histogram"}
    np.testing.assert_array_equal(found["image"], [PIXELS])
    assert found["text"] == ["**said**"]
    (bars,) = found["histogram"]
    assert (bars["low"], bars["high"], sum(bars["counts"])) == (0, 99, pytest.approx(100))
    last = run.history().iloc[-1]
    assert last[["step", "number", "new_style", "both/first"]].tolist() == [2, 3, 4, 5]
    assert "hp_metric" not in last
    folder = run.path / "tensorboard" if is_ours else options["logger"].log_dir
    assert [each.step for each in EventAccumulator(str(folder)).Reload().Scalars("number")] == [77]


@pytest.mark.slow
def test_what_goes_to_mlflow_and_wandb_is_heard(monkeypatch):
    variables = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    variables |= {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        variables[name] = str(Path.cwd())
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    import wandb

    def send(module):
        flow, weights = module.loggers
        flow.experiment.log_image(flow.run_id, PIXELS, "flow/image.png")
        flow.experiment.log_figure(flow.run_id, Figure(), "flow/figure.png")
        flow.experiment.log_text(flow.run_id, text="said", artifact_file="flow/text.txt")
        flow.experiment.log_table(flow.run_id, {"a": 1}, "flow/table.json")
        flow.experiment.log_metric(flow.run_id, "flow/number", 3)
        weights.log_image("image", [PIXELS], caption=["first"])
        weights.log_text("table", columns=["a"], data=[["b"]])
        wandb.log({"bars": wandb.Histogram([1, 2, 2]), "in": {"number": 4}, "none": None})
        wandb.log({"page": wandb.Html(MARKUP, inject=False)})

    both = [
        loggers.MLFlowLogger(save_dir=str(Path("store").absolute())),
        loggers.WandbLogger(offline=True),
    ]
    try:
        found = contents(run := fit_then(send, logger=both, log_every_n_steps=1))
    finally:
        wandb.teardown()
    np.testing.assert_array_equal([*found.pop("image"), *found.pop("flow/image")], [PIXELS] * 2)
    assert sum(found.pop("bars")[0]["counts"]) == 3
    assert found.pop("flow/figure")
    assert found == {
        "flow/text": ["said"],
        "flow/table": [{"columns": ["a"], "data": [[1]]}],
        "table": [{"columns": ["a"], "data": [["b"]]}],
        "page": [MARKUP],
    }
    assert run.history().iloc[-1][["flow/number", "in.number"]].tolist() == [3, 4]
    assert "trainer/global_step" not in run.history()


@pytest.mark.slow
def test_every_rank_and_loader_logs_and_what_is_shown_in_a_rank_is_kept(cluster):
    class Read(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            lf.log("read", index)
            return super().__getitem__(index)

    def show(module):
        import matplotlib.pyplot as plt
        from IPython.display import HTML

        lf.log("rank", module.global_rank)
        lf.log("who", f"rank {module.global_rank}")
        if module.global_rank == 0:
            for label in (None, "named"):
                plt.figure(label).gca().plot([1, 2])
                plt.show()
            display(HTML(MARKUP), pd.DataFrame({"a": [1]}), "only printed")  # noqa: F821

    options = {"max_epochs": 1, "batch_size": 2, "devices": 2, "num_workers": 1}
    trainer = lf.LightningTrainer(Regressor(), callbacks=[AtTheEnd(show)], **options)
    run = trainer.start(Read(*points(8).tensors)).wait()
    found, history = contents(run), run.history()
    assert sorted(found["who"]) == ["rank 0", "rank 1"]
    assert (len(found["figure"]), len(found["named"])) == (1, 1)
    assert found["display"] == [MARKUP, {"columns": ["a"], "data": [[1]]}]
    assert "only printed" in run.logs()
    assert history.iloc[-1][["step", "rank", "rank (rank 1)"]].tolist() == [2, 0, 1]
    assert history[["read (loader of rank 0)", "read (loader of rank 1)"]].count().all()
    assert history.train_loss.count() == 2
