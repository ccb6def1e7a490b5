"""Output, calls, profiles, layers and the range test."""

import json
import math
import os
import sys
import threading
import warnings
from base64 import b64encode

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from livefit.rank.recording import layer_norms
from livefit.run.results import RateSearch
from livefit.runs.rewinds import abandon_after
from livefit.runs.saved import Saved
from livefit.widgets.dashboard import Dashboard
from support.here import fit_here
from support.logged import Logged
from support.steered import Tunable
from support.toys import Paced, Regressor, assert_same_weights, points
from support.views import answers, card_of, click
from support.waiting import until

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def test_logs_read_as_a_terminal_would_leave_them():
    run = Logged().end()
    assert run.logs() == ""
    run._directory.log(0).write_bytes(b"one\r\n\x1b[31mtwo\x1b[0m\n 10%\r100%\n\xff\n")
    assert (run.logs(), run.logs(2), run.logs(0)) == ("one\ntwo\n100%\n�", "100%\n�", "")
    assert CliRunner().invoke(app, ["logs", str(run.path), "--tail", "1", "-f"]).output == "�\n"
    with pytest.raises(lf.LivefitError, match="no rank 1"):
        run.logs(rank=1)


@pytest.mark.slow
@pytest.mark.filterwarnings("default:take care")
def test_calls_and_a_profile_answer_and_change_no_weight(cluster):
    class Chatty(Tunable):
        def on_train_start(self):
            print("hello")
            warnings.warn("take care", stacklevel=1)

    model = Chatty()
    model.head = nn.Sequential(nn.BatchNorm1d(8), model.head)
    options = {"batch_size": 2, "max_epochs": 100}
    run = lf.LightningTrainer(model, callbacks=[Paced()], **options).start(points(8))
    inputs = torch.ones(2, 3)
    output, step = run.call(lambda model: (model(inputs + torch.rand(1)), model.global_step))
    assert (output.shape, step >= 0) == ((2, 1), True)
    assert run.call(lambda model: os.getpid()) == run.ranks[0].pid
    with pytest.raises(KeyError, match=r"(?s)nothing.*the run goes on.*in <lambda>"):
        run.call(lambda model: {}["nothing"])
    with pytest.raises(lf.LivefitError, match="SystemExit: 3"):
        run.call(lambda model: sys.exit(3))
    with pytest.raises(lf.LivefitError, match="result cannot be sent back"):
        run.call(lambda model: threading.Lock())
    lock = threading.Lock()
    with pytest.raises(lf.LivefitError, match="cannot be sent to the run"):
        run.call(lambda model: lock)
    until(lambda: "hello" in run.logs() and "take care" in run.logs())

    profile = run.profile(3)
    rows = profile.table.set_index("name")
    assert rows.index[0] == "Paced.on_train_batch_end"
    assert rows.loc["aten::addmm", "calls_per_step"] >= 2
    assert rows["cpu_share"].sum() == pytest.approx(1)
    assert "training_step" in {
        e["name"] for e in json.loads(profile.trace.read_text())["traceEvents"]
    }
    pane, _ = answers(dashboard := Dashboard("", run=run), {"kind": "pane", "name": "profile"})[
        "pane"
    ]
    assert pane["rows"][0]["name"] == rows.index[0]
    click(dashboard, "set", ["gain", "1"])
    assert {"called lambda", "profiled", "gain 1"} <= {
        word for _, words in card_of(dashboard)["marks 0"] for word in words.split(", ")
    }
    run.pause(timeout=60)
    with pytest.raises(lf.LivefitError, match="paused"):
        run.profile()
    (run.path / "hurry").touch()
    run.resume().wait()
    assert_same_weights(run.model("last"), fit_here(model, points(8), **options).model("last"))
    with pytest.raises(lf.LivefitError, match=r"finished. run.model\(\) gives"):
        run.call(id)
    dashboard._close()


def test_looking_at_a_run_unpickles_no_call_and_no_outcome(tmp_path):
    trap = f"cbuiltins\nopen\n(V{tmp_path / 'sprung'}\nVw\ntR.".encode()
    logged = Logged().log(train_loss=[1])
    call = json.dumps({"name": "trap", "function": b64encode(trap).decode()})
    logged.directory.commands.add("call", call)
    for file in (
        logged.directory.replies.file(0, ".pkl"),
        logged.attempt.path / "failed-step-0.pkl",
    ):
        file.write_bytes(trap)
    run = logged.end("failed", "It broke.", "Traceback")
    card_of(run)
    assert (run.changes, run.hints, run.code, run.settable, len(run.layers())) == (
        [],
        [],
        {},
        {},
        0,
    )
    assert not (tmp_path / "sprung").exists()


def test_the_layers_norms_are_those_of_their_step_and_change_no_weight(monkeypatch):
    class Noting(lightning.Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            self.before = [each.detach().clone() for each in module.encoder.parameters()]

        def on_train_batch_end(self, trainer, module, *args):
            weights = list(module.encoder.parameters())
            updates = [each - old for each, old in zip(weights, self.before, strict=True)]
            parts = [each.grad for each in weights], weights, updates
            norms = [nn.utils.get_total_norm(each).item() for each in parts]
            module.log_dict(
                {"gradient": norms[0], "weight": norms[1], "ratio": norms[2] / norms[1]}
            )

    def fit():
        return fit_here(Tunable(width=20_000, rate=1e-5), points(12), callbacks=[Noting()])

    run = fit()
    layers = run.layers().query("layer == 'encoder'")
    assert {1, 11} <= set(layers["step"])
    expected = run.history().set_index("step").loc[layers["step"]]
    assert list(layers["gradient_norm"]) == pytest.approx(list(expected["gradient"]), 1e-3)
    assert list(layers["weight_norm"]) == pytest.approx(list(expected["weight"]), 1e-3)
    assert list(layers["update_ratio"]) == pytest.approx(list(expected["ratio"]), 0.2)  # a sample
    monkeypatch.setattr(layer_norms.LayerNorms, "_before_step", lambda *args: None)
    assert len((unmeasured := fit()).layers()) == 0
    assert_same_weights(run.model("last"), unmeasured.model("last"))


@pytest.mark.filterwarnings("ignore::UserWarning:lightning")
def test_the_range_test_is_lightnings_and_changes_no_weight(cluster):
    loader, model = DataLoader(points(40), 4, shuffle=True), Tunable()
    lightning.seed_everything(0, verbose=False)
    found = lf.Trainer(max_epochs=1).find_lr(model, loader, max_lr=100)
    assert_same_weights(model, Tunable())
    lightning.seed_everything(0, verbose=False)
    plain = lightning.Trainer(max_epochs=-1, logger=False, enable_checkpointing=False)
    theirs = Tuner(plain).lr_find(
        model, loader, max_lr=100, early_stop_threshold=100, update_attr=False
    )
    assert found.losses == theirs.results["loss"]
    assert found.lightnings_suggestion == theirs.suggestion()
    assert 0.003 < found.suggestion < 0.5
    assert found._repr_png_().startswith(b"\x89PNG")
    assert lf.list_runs() == []


def test_the_find_button_tests_our_unet_on_scaled_amplitudes(cluster):
    survey = 1e5 * lf.synthetic_survey((8, 8, 32))
    data = lf.PairedDataset(survey, lf.envelope(survey))
    dashboard = lf.LightningTrainer(lf.UNet(width=4, depth=1)).dashboard(data)
    click(dashboard, "find_lr", batch_size="2")
    found = card_of(dashboard)["rateSearch"]
    assert found["points"][0][1] < 10
    assert found["suggestion"] in dict(found["points"])
    dashboard._close()


def range_test(model, loader, **options):
    plain = lightning.Trainer(max_epochs=-1, **QUIET)
    theirs = Tuner(plain).lr_find(model, loader, update_attr=False, **options)
    return RateSearch(theirs.results["lr"], theirs.results["loss"], theirs.suggestion())


class Line(lightning.LightningModule):
    def __init__(self, rate=0.1):
        super().__init__()
        self.net, self.rate, self.losses = nn.Linear(3, 1), rate, []

    def training_step(self, batch):
        loss = nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.rate)


@pytest.mark.filterwarnings("ignore::UserWarning:lightning")
@pytest.mark.parametrize("seed", range(6))
def test_the_suggested_rate_trains_and_noise_gets_none(seed):
    torch.manual_seed(seed)
    loader = DataLoader(points(256), 8, shuffle=True)
    found = range_test(model := Line(), loader)
    assert found._steps.losses == pytest.approx(model.losses)  # Lightning's smoothing is undone
    assert 0.005 < found.suggestion < 0.1
    lightning.Trainer(max_epochs=5, **QUIET).fit(model := Line(found.suggestion), loader)
    assert np.mean(model.losses[-32:]) < 0.12

    noise = TensorDataset(torch.zeros(256, 3), 10 * torch.randn(256, 1))
    assert range_test(Line(), DataLoader(noise, 4, shuffle=True)).suggestion is None


@pytest.mark.filterwarnings("ignore::UserWarning:lightning")
def test_a_short_range_test_suggests_a_rate_and_one_that_breaks_off_has_none():
    torch.manual_seed(0)
    assert 0.01 < range_test(Line(), DataLoader(points(8), 8), num_training=20).suggestion < 0.5
    for losses in ([], [math.nan], [1, math.inf]):
        found = RateSearch([1e-8, 1e-7], losses, None)
        assert found.suggestion is None
        assert np.isfinite(found.curve()).all()


class BlowsUp(Regressor):
    """Its loss grows tenfold in each step from step 51, and is NaN at step 56."""

    def training_step(self, batch, number):
        step = self.global_step + 1
        factor = 10.0 ** max(0, step - 50) if step < 56 else float("nan")
        loss = super().training_step(batch, number)
        return factor * loss / loss.detach()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


def test_each_step_of_a_blow_up_is_measured(cluster):
    run = lf.LightningTrainer(BlowsUp(), batch_size=1).start(points(100))
    until(lambda: run.state.has_ended)
    layers = run.layers().query("layer == 'net.0'").set_index("step")
    assert set(range(51, 56)) <= set(layers.index)
    assert len(layers) < 20


def test_a_remark_goes_with_the_step_that_it_is_about(cluster):
    trainer = lf.Trainer(max_steps=60, logger=False, enable_checkpointing=False)
    trainer.fit(BlowsUp(), DataLoader(points(100)))
    run = trainer.run
    assert "The loss became nan at step 56" in str(run.remarks)
    assert "The loss became" in str(run.fork(max_steps=61).wait().remarks)
    abandon_after(run._directory, Saved(0), reached=60, commands=0)
    assert "The loss became" not in str(run.remarks)
