"""One program under `lightning.Trainer` and under `livefit.Trainer` gives the same, bit for bit."""

import threading
from copy import deepcopy
from functools import partial
from pathlib import Path

import lightning.pytorch as L
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.utils.data import DataLoader

import livefit as lf
from support import programs
from support.programs import AskAt, Noisy, Points, Stream, assert_same, left_by, shuffled
from support.toys import points

pytestmark = pytest.mark.usefixtures("cluster")
slow = pytest.mark.slow


@pytest.fixture(params=["caller", "cluster"])
def both(request, cluster):
    return partial(programs.both, cluster=cluster if request.param == "cluster" else None)


def test_fit_test_predict_save_and_fit_again(both):
    def program(Trainer):
        model, data, best = Noisy(), Points(), ModelCheckpoint(monitor="val_loss", save_last=True)
        trainer = Trainer(max_epochs=3, callbacks=best, logger=CSVLogger("."), log_every_n_steps=2)
        seen = [trainer.fit(model, datamodule=data), left_by(trainer, model), len(data.train)]
        assert trainer.checkpoint_callback is best
        assert model.trainer is trainer
        seen += [Path(best.best_model_path).name, best.best_model_score]
        trainer.save_checkpoint("saved.ckpt")
        saved = torch.load("saved.ckpt")
        seen += [{key: each for key, each in saved.items() if key != "callbacks"}]
        seen += [trainer.test(datamodule=data), left_by(trainer, model)]
        seen += [trainer.predict(model, data, ckpt_path="last")]
        trainer.fit_loop.max_epochs, trainer.limit_train_batches = 5, 3
        seen += [trainer.fit(model, data), left_by(trainer, model), data.stages]
        return seen, Path(trainer.log_dir, "metrics.csv").read_text()

    assert_same(*both(program))


class Gan(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization, self.history, self.calls = False, [], 0
        self.maker, self.noise = nn.LazyLinear(3), torch.Generator().manual_seed(1)

    def setup(self, stage):
        self.judge, self.lock = nn.Linear(3, 1), threading.Lock()

    def forward(self, inputs):
        self.calls += 1
        return self.maker(inputs + self.calls * torch.rand(3, generator=self.noise))

    def training_step(self, batch):
        for optimizer, sign in zip(self.optimizers(), (1, -1), strict=True):
            loss = sign * (self.judge(batch["a"][0]) - self.judge(self(batch["b"][0]))).mean()
            optimizer.zero_grad()
            self.manual_backward(loss)
            optimizer.step()
        self.history.append(float(loss.detach()))

    def configure_optimizers(self):
        return [torch.optim.SGD(each.parameters(), 0.01) for each in (self.maker, self.judge)]

    def configure_callbacks(self):
        return ModelCheckpoint(filename="own")

    def train_dataloader(self):
        return {"a": shuffled(), "b": DataLoader(Stream(), 4)}


def test_manual_optimization_own_loaders_new_layers_and_plain_attributes(both):
    def program(Trainer):
        model, trainer = Gan(), Trainer(max_epochs=2, limit_train_batches=4)
        history = model.history
        trainer.fit(model)
        if getattr(trainer, "cluster", None):
            assert trainer.run.remarks[0].startswith("Gan.lock changed on the cluster")
        name = Path(trainer.checkpoint_callback.best_model_path).name
        return left_by(trainer, model), history, model.calls, type(model.maker), name

    assert_same(*both(program))


def test_previews_leave_no_trace_in_a_forward_or_a_dataset_with_a_state(both):
    class Counting(Noisy):
        calls = 0

        def __init__(self):
            super().__init__()
            self.net = nn.Conv2d(1, 1, 1)

        def forward(self, inputs):
            self.calls += 1
            self.net.bias.data += 0.01
            return self.net(inputs) * self.calls

    class Drawing(list):
        def __getitem__(self, index):
            return torch.rand(1, 8, 8, generator=own), torch.ones(1, 8, 8)

    def program(Trainer):
        nonlocal own
        own, model, trainer = torch.Generator().manual_seed(0), Counting(), Trainer(max_epochs=1)
        trainer.fit(model, DataLoader(Drawing(range(12)), 4))
        if run := getattr(trainer, "run", None):
            assert run._directory.previews.steps()
        return left_by(trainer, model), model.calls

    own = None
    assert_same(*both(program))


@pytest.mark.parametrize(
    "options",
    [
        {"fast_dev_run": 2},
        {"max_steps": 7, "val_check_interval": 2, "precision": "64-true"},
        pytest.param({"max_epochs": 1, "barebones": True}, marks=slow),
        pytest.param({"max_epochs": 0}, marks=slow),
        pytest.param({"max_epochs": 2, "limit_train_batches": 0}, marks=slow),
        pytest.param({"max_epochs": 2, "overfit_batches": 2}, marks=slow),
        pytest.param({"max_epochs": 2, "accumulate_grad_batches": 2}, marks=slow),
        pytest.param({"max_epochs": 2, "precision": "bf16-mixed", "logger": False}, marks=slow),
        pytest.param({"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1}, marks=slow),
        pytest.param({"max_epochs": 1, "max_time": "00:01:00:00", "devices": "1"}, marks=slow),
        pytest.param({"max_epochs": 1, "enable_checkpointing": False}, marks=slow),
    ],
    ids=str,
)
def test_options_mean_what_they_mean_in_lightning(options, both):
    def program(Trainer):
        model, trainer = Noisy(), Trainer(accelerator="cpu", **options)
        trainer.fit(model, shuffled(), [DataLoader(points(5), 2), shuffled(8)])
        return left_by(trainer, model)

    assert_same(*both(program))


@slow
def test_workers_generators_early_stopping_and_a_diverging_loss(both):
    def program(Trainer):
        loader = shuffled(num_workers=1, generator=torch.Generator().manual_seed(3))
        seen = []
        for rate in (0.1, 1e30):
            model, stopper = Noisy(rate), EarlyStopping("val_loss", min_delta=9, patience=2)
            (trainer := Trainer(callbacks=[stopper])).fit(model, loader, shuffled(8))
            seen += [left_by(trainer, model), stopper.stopped_epoch, trainer.should_stop]
        return seen

    assert_same(*both(program))


@pytest.mark.parametrize("steps", [None, pytest.param(7, marks=slow)])
def test_it_goes_on_from_a_checkpoint_that_plain_lightning_wrote(steps, both):
    def program(Trainer):
        saver = ModelCheckpoint("first", every_n_train_steps=steps)
        L.Trainer(max_epochs=2, callbacks=[saver], logger=False).fit(Noisy(), shuffled())
        model, trainer = Noisy(), Trainer(max_epochs=4)
        trainer.fit(model, shuffled(), shuffled(8), ckpt_path=saver.best_model_path)
        return left_by(trainer, model), trainer.validate(
            Noisy(), shuffled(8), saver.best_model_path
        )

    assert_same(*both(program))


@slow
def test_the_tuner_finds_the_same_rate(both):
    def program(Trainer):
        model, trainer = Noisy(), Trainer(max_epochs=2)
        found = Tuner(trainer).lr_find(model, shuffled(), num_training=25)
        trainer.fit(model, shuffled())
        return found.suggestion(), model.hparams.lr, left_by(trainer, model)

    assert_same(*both(program))


@pytest.mark.parametrize(
    ("places", "options"),
    [
        ([("train", 3), ("train", 5), ("val", 10)], {}),
        pytest.param([("train", 1), ("train", 8)], {"num_workers": 1}, marks=slow),
        pytest.param([("train", 7), ("val", 5), ("train", 14)], {"generator": 1}, marks=slow),
    ],
)
def test_a_resumed_run_equals_lightnings_unbroken_one(places, options, both):
    def program(Trainer):
        own = {"generator": torch.Generator().manual_seed(1)} if "generator" in options else options
        model, trainer = Noisy(), Trainer(max_epochs=3, callbacks=[AskAt(*places)], logger=False)
        trainer.fit(model, shuffled(**own), shuffled(8))
        if run := getattr(trainer, "run", None):
            assert (run.state, trainer.global_step) == ("stopped", min(n for _, n in places))
            while run.state == "stopped":
                run.resume().wait()
            assert len(run._directory.attempts()) == len(places) + 1
            assert not [each for each in run.remarks if "began" in each]
            model = run.model("last")
        return model.state_dict()

    theirs, ours = both(program)
    assert_same(theirs[0], ours[0])


@slow
def test_a_runs_own_checkpoint_as_ckpt_path_goes_on_exactly(both):
    def program(Trainer):
        model, trainer = Noisy(), Trainer(max_epochs=3, callbacks=[AskAt(("train", 7))])
        trainer.fit(model, shuffled(), shuffled(8))
        if run := getattr(trainer, "run", None):
            model, path = Noisy(), run.checkpoint_path("last")
            Trainer(max_epochs=3).fit(model, shuffled(), shuffled(8), ckpt_path=path)
        return model.state_dict()

    theirs, ours = both(program)
    assert_same(theirs[0], ours[0])


def test_gradient_hooks_parametrizations_patches_and_objects_held_elsewhere(monkeypatch, both):
    def on_train_epoch_end(self):
        self.net[1].bias.data += 1

    on_train_epoch_end.__module__ = "__main__"
    monkeypatch.setattr(Noisy, "on_train_epoch_end", on_train_epoch_end)

    class Holding(Noisy):
        def forward(self, inputs):
            return self.parts["outer"](super().forward(inputs))

        def configure_optimizers(self):
            return self.given

    def program(Trainer):
        model, outer = Holding(), nn.Linear(1, 1)
        nn.utils.parametrizations.spectral_norm(model.net[0])
        model.net[3].weight.register_hook(lambda gradient: gradient * 0)
        outer.bias.data = model.net[3].bias.data  # tied through their memory
        model.parts = {"outer": outer}
        model.given = optimizer = torch.optim.Adam([*model.parameters(), *outer.parameters()])
        Trainer(max_epochs=1).fit(model, shuffled())
        optimizer.param_groups[0]["lr"] = 0.5
        (trainer := Trainer(max_epochs=1)).fit(model, shuffled())
        assert trainer.optimizers[0] is optimizer
        assert trainer.estimated_stepping_batches == 5
        return left_by(trainer, model), outer.state_dict(), model.net[0].weight

    assert_same(*both(program))


@slow
def test_a_loader_whose_persistent_workers_have_started_can_travel(cluster):
    loader = shuffled(num_workers=1, persistent_workers=True)
    next(iter(loader))
    (trainer := lf.Trainer(max_epochs=1, cluster=cluster)).fit(Noisy(), loader)
    assert trainer.global_step == 5


@slow
def test_a_copy_of_a_used_trainer_works_on_its_own(both):
    def program(Trainer):
        model, trainer = Noisy(), Trainer(max_epochs=1, logger=False, enable_progress_bar=False)
        trainer.fit(model, shuffled())
        other_model, other = deepcopy((model, trainer))
        return (
            other.test(other_model, shuffled()),
            dict(other.callback_metrics),
            left_by(trainer, model),
        )

    assert_same(*both(program))
