"""What `Trainer` shows, refuses and passes on, besides its results."""

import inspect
import subprocess
import sys
from functools import partial
from pathlib import Path

import lightning.pytorch as L
import pytest
import pytorch_lightning as pl
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader

import livefit as lf
from livefit.cluster.placement import place_ranks
from livefit.runs.attempt_records import Placement
from livefit.runs.processes import identify
from support.programs import Noisy, Points, assert_same, shuffled
from support.toys import points


def test_it_has_lightnings_signatures():
    theirs, ours = (inspect.signature(each.__init__).parameters for each in (L.Trainer, lf.Trainer))
    assert {name: ours[name] for name in theirs} == dict(theirs)
    for method in ("fit", "validate", "test", "predict", "save_checkpoint"):
        theirs, ours = (
            [(name, e.default) for name, e in inspect.signature(each).parameters.items()]
            for each in (getattr(L.Trainer, method), getattr(lf.Trainer, method))
        )
        assert ours == theirs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accelerator": "tpu", "devices": 8}, "CPUs and NVIDIA GPUs"),
        ({"strategy": "fsdp"}, "DDP alone.*Watch"),
        ({"devices": [0, 0]}, "different GPU numbers"),
        ({"batch_size": 4}, "belongs to your DataLoader"),
        ({"max_epoch": 4}, "Did you mean max_epochs"),
        ({"gradient_clip_algorithm": "none"}, "is invalid"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(Exception, match=message):
        lf.Trainer(**options)


def test_devices_are_counted_and_chosen_as_in_lightning():
    assert lf.Trainer(devices="0,2", num_nodes=3).world_size == 6
    assert lf.Trainer(devices="2").num_devices == 2
    place = Placement(host="here", worker=identify(), cluster=None)
    offered = [
        place.changed(name=str(n), gpu=f"GPU-{n}", runs=n == 2) for n in sorted(range(12), key=str)
    ]
    assert {each.gpu for each in place_ranks(offered, True, [2, 10], 1)} == {"GPU-2", "GPU-10"}
    with pytest.raises(lf.LivefitError, match="needs as many GPUs"):
        place_ranks(offered, True, [12], 1)


def test_a_script_sees_progress_prints_and_the_cause_of_a_failure(cluster, capsys):
    class Talking(Noisy):
        def on_train_epoch_end(self):
            print(f"épocha {self.current_epoch}")
            assert self.current_epoch < 1, "no second epoch"

    with pytest.raises(AssertionError, match="no second epoch") as raised:
        lf.Trainer(max_epochs=2, cluster=cluster).fit(Talking(), shuffled())
    assert "in on_train_epoch_end" in str(raised.value.__cause__)
    shown = capsys.readouterr()
    assert "épocha 0\népocha 1\n" in shown.out
    assert "Trainable params" in shown.out
    assert "attempt 1" not in shown.out
    assert "failed epoch" in shown.err


def test_start_leaves_the_callers_objects_alone(cluster):
    model, trainer = Noisy(), lf.Trainer(max_epochs=1)
    before = model.net[0].weight.clone()
    run = trainer.start(model, Points()).wait()
    assert (run, run.step, trainer.global_step) == (trainer.run, 5, 0)
    assert torch.equal(model.net[0].weight, before)
    assert not torch.equal(run.model().net[0].weight, before)
    for change in ({"seed": 1}, {"batch_size": 2}):
        with pytest.raises(lf.LivefitError, match="cannot be changed here"):
            run.resume(max_epochs=2, **change)


class Old(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(3, 1))

    def training_step(self, batch, number):
        assert isinstance(self.trainer, pl.Trainer)
        return (self.net(batch[0]) - batch[1]).square().mean()

    def validation_step(self, batch, number):
        self.log("val_loss", self.training_step(batch, number))

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class OldPoints(pl.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(points(12), 4, shuffle=True)

    val_dataloader = test_dataloader = train_dataloader


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("has_callbacks", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_pytorch_lightning_works_as_lightning_does(cluster, has_callbacks):
    results = []
    for Trainer in (pl.Trainer, partial(lf.Trainer, cluster=cluster), lf.Trainer):
        pl.seed_everything(1)
        callbacks = [pl.callbacks.EarlyStopping("val_loss", min_delta=9)] * has_callbacks
        model, trainer = Old(), Trainer(max_epochs=6, callbacks=list(callbacks))
        trainer.fit(model, OldPoints())
        assert isinstance(trainer.checkpoint_callback, pl.callbacks.ModelCheckpoint)
        trainer.save_checkpoint("saved.ckpt")
        weights = Old.load_from_checkpoint("saved.ckpt").state_dict()
        reasons = [each.stopping_reason for each in callbacks]
        results.append([weights, reasons, trainer.current_epoch, trainer.test(None, OldPoints())])
    assert_same(results[0], results[1])
    assert_same(results[0], results[2])
    assert isinstance(trainer, lf.Trainer)
    assert isinstance(trainer.run.model(), Old)


def test_the_other_trainer_takes_pytorch_lightning_too(cluster):
    trainer = lf.LightningTrainer(Old(), callbacks=[pl.callbacks.EarlyStopping("val_loss")])
    assert trainer.fit(OldPoints()).best.name == "val_loss"


def test_a_mix_of_the_packages_is_named():
    mixed = "from pytorch_lightning: Old; from lightning.pytorch: EarlyStopping"
    stopper = L.callbacks.EarlyStopping("val_loss")
    with pytest.raises(lf.LivefitError, match=mixed):
        lf.Trainer(callbacks=[stopper]).fit(Old(), OldPoints())
    with pytest.raises(lf.LivefitError, match=mixed):
        lf.LightningTrainer(Old(), callbacks=[stopper])
    with pytest.raises(lf.LivefitError, match="pytorch_lightning: OldPoints"):
        lf.Trainer().fit(Noisy(), OldPoints())


PROGRAM = """
import sys, torch, lightning as L, livefit as lf
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader

class Line(L.LightningModule):
    def __init__(self, width: int = 2):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(1, width), torch.nn.Linear(width, 1))

    def training_step(self, batch):
        return (self.net(batch) - batch).square().mean()

    def train_dataloader(self):
        return DataLoader(torch.arange(14.0)[:, None] / 9, 2, shuffle=True)

Trainer = lf.Trainer if "ours" in __file__ else L.Trainer
cli = LightningCLI(Line, trainer_class=Trainer, seed_everything_default=3)
if cli.trainer.is_global_zero:
    torch.save([cli.model.state_dict(), cli.trainer.global_step], f"{__file__}.pt")
"""


@pytest.mark.slow
@pytest.mark.parametrize("hardware", ["--trainer.strategy=ddp", "--trainer.devices=2"])
def test_lightnings_command_line_and_ddp_give_lightnings_weights(cluster, hardware, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    words = f"fit {hardware} --trainer.max_epochs=2 --model.width=3 --optimizer=Adam".split()
    for name in ("plain.py", "ours.py"):
        Path(name).write_text(PROGRAM)
        done = subprocess.run([sys.executable, name, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert_same(torch.load("plain.py.pt"), torch.load("ours.py.pt"))
    assert len(list(Path().glob("lightning_logs/*/config.yaml"))) == 2


@pytest.mark.slow
def test_a_ddp_strategy_keeps_its_options(cluster):
    class Telling(Noisy):
        def on_train_start(self):
            self.seen = self.trainer.strategy.model.static_graph

    trainer = lf.Trainer(strategy=DDPStrategy(static_graph=True), max_steps=2, cluster=cluster)
    trainer.fit(model := Telling(), shuffled())
    assert model.seen is True


def test_an_object_that_cannot_be_unpickled_is_named_as_the_cause(cluster):
    class Fragile:
        def __reduce__(self):
            return int, ("no number",)

    (model := Noisy()).environment = Fragile()
    with pytest.raises(lf.LivefitError, match=r"cannot be rebuilt.*no number.*setup\(\)"):
        lf.Trainer(cluster=cluster).fit(model, shuffled())


def test_the_attribute_that_cannot_be_pickled_is_named():
    callback, refusal = L.Callback(), "the attribute notes of Callback"
    with Path("notes").open("w") as callback.notes, pytest.raises(lf.LivefitError, match=refusal):
        lf.Trainer(callbacks=[callback]).start(Noisy(), shuffled())
