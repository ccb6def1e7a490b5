"""Each sample's score is what plain Lightning gives when it validates on that sample alone."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger
from playwright.sync_api import expect
from torch import nn
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    random_split,
)
from torchmetrics import MeanMetric, MetricCollection, R2Score
from torchmetrics.classification import MulticlassAccuracy, MulticlassRecall

import livefit as lf
from livefit.loading.single_samples import singly
from livefit.rank.recording import sample_rows
from livefit.rank.recording.preview_samples import predict_sample
from livefit.rank.recording.sample_rows import Row, summarise
from livefit.run import evaluating
from livefit.runs.sample_scores import scorings
from support.cards import button
from support.here import fit_here
from support.lab import browser_page, find_chromium, free_port, serving
from support.toys import Regressor, points
from support.views import MARKUP
from support.waiting import until


def pictures(count, seed=0):
    """The brightest of three rows is the class."""
    random = torch.Generator().manual_seed(seed)
    labels, images = torch.arange(count) % 3, 60 * torch.rand(count, 1, 3, 4, generator=random)
    images[range(count), 0, labels] += 40
    return TensorDataset(images, labels)


class Classifier(LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(12), nn.Linear(12, 3))
        both = {"acc": MulticlassAccuracy(3, average="micro"), "recall": MulticlassRecall(3)}
        self.meters, self.running = MetricCollection(both, prefix="val_"), MeanMetric()

    def forward(self, inputs):
        return self.network(inputs)

    def training_step(self, batch, number):
        return nn.functional.cross_entropy(self(1 - batch[0] / 100), batch[1])

    def validation_step(self, batch, number, dataloader_idx=0):
        logits = self(1 - batch[0] / 100)  # so `forward` on the batch would give other classes
        loss = nn.functional.cross_entropy(logits, batch[1])
        self.meters.update(logits, batch[1])
        self.running.update(loss)
        self.log("val_loss", loss, sync_dist=True)
        self.log("guess", logits.argmax(1).float().mean())
        self.log("running", self.running.compute())
        self.log_dict(self.meters)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Windows(TensorDataset):
    def livefit_sample_name(self, index):
        return f"{MARKUP} {index % 3}"


def alone(model, data, groups):
    trainer = Trainer(
        logger=False, enable_progress_bar=False, enable_checkpointing=False, accelerator="cpu"
    )
    rows = []
    for group in groups:
        getattr(model, "running", MeanMetric()).reset()
        rows += trainer.validate(model, DataLoader(Subset(data, group)), verbose=False)
    return pd.DataFrame(rows)


def assert_as_in_lightning(scores, model, data):
    expected = alone(model, data, [[number] for number in scores.index])
    np.testing.assert_allclose(scores[expected.columns], expected, rtol=1e-5, atol=1e-7)
    assert list(scores["predicted"]) == list(expected["guess"])
    assert list(scores["label"]) == [int(data[number][1]) for number in scores.index]


def test_scores_are_each_samples_own_while_the_run_trains_and_follow_a_rewind(cluster):
    val, options = pictures(11, seed=1), {"batch_size": 4, "logger": CSVLogger("logs")}
    run = lf.LightningTrainer(Classifier(), max_epochs=-1, **options).start(pictures(24), val)
    until(lambda: run.step > 6)
    run.checkpoint("early", timeout=60)
    early = run.score_samples(which="early")
    assert run.state == "running"
    run.stop(timeout=60)
    logged = next((run.path.parents[1] / "logs").rglob("metrics.csv"))
    before = logged.read_bytes()
    late = run.wait().score_samples(DataLoader(val, 5, shuffle=True, drop_last=True), "last")
    assert logged.read_bytes() == before
    assert list(early.index) == list(late.index) == list(range(11))
    assert_as_in_lightning(early, run.model("early"), val)
    assert_as_in_lightning(late, run.model("last"), val)

    changes = late.against(early)
    assert list(changes["val_loss"]) == list(late["val_loss"] - early["val_loss"])
    assert f"{(changes['val_loss'] < 0).sum()} got better" in changes._repr_html_()
    shown = late._repr_html_()
    assert shown.count("<img") == 11
    assert shown.split("#3b82f6")[-1].split("#")[1].startswith(f"{late['val_loss'].idxmax()}:")
    assert lf.list_runs() == [run]
    run.rewind("early")
    assert [each.about for each in scorings(run.path)] == [early._scored[0].about]


@pytest.mark.slow
def test_a_run_on_two_ranks_scores_its_data_modules_split_or_several_loaders(cluster):
    class WithR2(Classifier):
        def __init__(self):
            super().__init__()
            self.r2 = R2Score()

        def validation_step(self, batch, number, dataloader_idx=0):
            super().validation_step(batch, number)
            self.r2(batch[0].mean((1, 2, 3)), batch[1])
            self.log("val_r2", self.r2)

    class Data(LightningDataModule):
        def setup(self, stage):
            if stage == "fit":
                seeded = torch.Generator().manual_seed(0)
                self.train, self.val = random_split(pictures(23), [16, 7], seeded)

        def train_dataloader(self):
            return DataLoader(self.train, 4)

        def val_dataloader(self):
            return DataLoader(self.val, 3)

    trainer = lf.Trainer(devices=2, accelerator="cpu", max_epochs=1, limit_val_batches=1)
    trainer.fit(WithR2(), datamodule=(data := Data()))
    (run,) = lf.list_runs()
    data.setup("fit")
    own = run.score_samples()
    assert len(own) == 7
    assert own["val_r2"].isna().all()
    (plain := Classifier()).load_state_dict(run.model().state_dict())
    assert_as_in_lightning(own, plain, data.val)

    some = DataLoader(data.val, 2, sampler=SubsetRandomSampler([5, 2]))
    both = run.score_samples([DataLoader(data.val, 4), some])
    assert list(both.index) == [*range(7), 9, 12]
    assert list(both["loader"]) == [0] * 7 + [1] * 2
    assert list(both["val_loss"]) == list(own["val_loss"][[*range(7), 2, 5]])
    with pytest.raises(lf.LivefitError, match="different samples"):
        both.against(own)


@pytest.mark.slow
def test_a_segmentation_has_a_row_for_each_name(cluster):
    inputs = torch.randn(7, 1, 8, 8)
    masks = (inputs > 0.3).float()
    masks[3, :, :6], masks[[2, 5]] = torch.nan, torch.nan
    data, model = Windows(inputs, masks), lf.Supervised(nn.Conv2d(1, 2, 1), classes=2)
    run = lf.LightningTrainer(model, max_epochs=1).start(data, data).wait()
    scores, expected = run.score_samples(), alone(run.model(), data, [[0, 3, 6], [1, 4]])
    assert list(scores["name"]) == [f"{MARKUP} {number}" for number in range(3)]
    wanted = [*expected[["val_loss", "val_miou"]].to_numpy(), [np.nan] * 2]
    np.testing.assert_allclose(scores[["val_loss", "miou"]], wanted, rtol=1e-5)
    shown = scores._repr_html_()
    assert MARKUP not in shown
    assert "1 have no value" in shown
    assert shown.count("<img") == 2 * 4


def test_a_stream_is_cut_at_its_limit_and_whole_batches_are_refused():
    class Endless(IterableDataset):
        def __iter__(self):
            return iter(range(10**12))

    assert [each.tolist() for each in singly(DataLoader(Endless(), 2), 2)[0]] == [
        [0],
        [1],
        [2],
        [3],
    ]
    with pytest.raises(lf.LivefitError, match="whole batches"):
        singly(DataLoader(pictures(3), batch_size=None), 1.0)


def test_of_many_previews_each_cell_keeps_its_worst(monkeypatch):
    monkeypatch.setattr(sample_rows, "_PREVIEWS", 4)
    rows = [
        Row({"sample": n, "label": 0, "predicted": n < 3}, {"loss": n}, preview={"x": np.ones(1)})
        for n in range(20)
    ]
    kept = {name for name in summarise(rows, "", ["a", "b"])[1] if name.endswith("/x")}
    assert kept == {"1/x", "2/x", "18/x", "19/x"}


@pytest.mark.slow
def test_the_pane_scores_opens_a_cell_and_sets_checkpoints_against_each_other(cluster, tmp_path):
    find_chromium()
    val, names = pictures(30, seed=1), ["top", MARKUP, "low"]
    val.tensors[1][[0, 3]] = 1
    model = lf.Supervised(nn.Sequential(nn.Flatten(), nn.Linear(12, 3)), None, 0.05, classes=names)
    run = lf.LightningTrainer(model, max_epochs=4, batch_size=8).start(pictures(96), val).wait()
    first = run.score_samples(which=12)
    arguments = ("livefit", "ui", "runs", "--no-browser", "--port", free_port())
    with serving(tmp_path, *arguments) as url, browser_page(url) as page:
        page.get_by_role("button", name=run.name).first.click()
        button(page, "Samples").click()
        titles = page.locator(".livefit-caption > span")

        def expect_tiles(rows):
            expect(titles).to_have_text([f"#{number}" for number in rows.index[:24]])

        expect_tiles(first.nlargest(30, "val_loss"))
        page.get_by_label("Checkpoint", exact=True).select_option("last")
        button(page, "Score samples").click()
        expect(page.get_by_label("Scores of").locator("option:checked")).to_have_text("step 48")
        last = pd.DataFrame(scorings(run.path)[0].table()).sort_values("val_loss", ascending=False)
        expect_tiles(last)
        page.locator(".livefit-samples").get_by_title(f"{MARKUP} predicted as top").last.click()
        expect_tiles(cell := last.query("label == 1 and predicted == 0"))
        assert {0, 3} <= set(cell.index)
        assert page.locator(".livefit-tile img").count() == len(cell)

        page.get_by_label("against").select_option(label="step 12")
        changes = (last["val_loss"] - first["val_loss"]).sort_values()
        expect_tiles(changes[changes > 0][::-1])
        button(page, "Got better").click()
        expect_tiles(changes[changes < 0])
        assert page.locator("img[src=x]").count() == 0


def test_our_datasets_name_their_images_and_lines(tmp_path):
    from PIL import Image

    from support.segy import write_segy

    def names(data):
        return [name for _, name in singly(DataLoader(data), 1.0)[1]]

    cube, lines = np.ones((2, 4, 8), "f4"), [(i, j) for i in (400, 402) for j in range(1, 5)]
    write_segy(tmp_path / "survey.sgy", cube.reshape(8, 8), lines)
    data = lf.PairedDataset("survey.sgy", cube, patch=(2, 8))
    assert names(data) == ["inline 400"] * 2 + ["inline 402"] * 2
    assert names(data.livefit_cutting(2, [2, 3]).held_out(None, False)) == ["inline 402"] * 2
    (tmp_path / "images").mkdir()
    for name in ("cat", "dog"):
        Image.fromarray(255 * np.eye(4, dtype="u1")).save(f"images/{name}.png")
    assert names(Subset(lf.ImageDataset("images", "images"), [1, 0])) == ["dog", "cat"]


def test_a_flattened_reconstruction_of_labelled_images_is_no_row_of_logits():
    batch, module = (torch.rand(1, 1, 4, 4), torch.tensor([3])), LightningModule()
    predicted = predict_sample(module, batch, batch[0].flatten(1))
    assert not predicted.has_labels
    assert torch.equal(predicted.prediction, batch[0][0])
    assert torch.equal(predicted.target, batch[0][0])
    assert predict_sample(module, batch, torch.rand(1, 10)).has_labels
    told = type("Told", (LightningModule,), {"livefit_gives_values": lambda self: True})()
    assert not predict_sample(told, batch, torch.rand(1, 10)).has_labels


def test_a_checkpoint_that_a_live_run_deletes_meanwhile_is_still_scored(cluster, monkeypatch):
    run, check = fit_here(Regressor(), points(4), points(3), max_epochs=1), evaluating.check_job

    def check_as_the_run_goes_on(job):
        for file in run.path.glob("checkpoints/*.ckpt"):
            file.unlink()
        check(job)

    monkeypatch.setattr(evaluating, "check_job", check_as_the_run_goes_on)
    best = run.best.value
    assert run.score_samples(cluster=cluster).val_loss.mean() == pytest.approx(best, 1e-5)
