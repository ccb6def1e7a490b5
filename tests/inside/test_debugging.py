import os
import random
import signal
import sys
import traceback
from pathlib import Path

import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

import livefit as lf
from livefit.errors import NotFiniteError
from support.steered import At, Tunable, command
from support.toys import Jittered, assert_same_weights, points

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:You defined a `validation_step`"),
]


class Fails(Tunable):
    def __init__(self, where="training", rank=0):
        super().__init__()
        self.where, self.rank = where, rank

    def fail(self, where, batch, number):
        if where == self.where and self.global_step >= 6 and self.is_chosen():
            seen = self.head.weight.sum(), batch[0].sum(), torch.rand(1), random.random()
            place = self.current_epoch, self.global_step, number, self.gain
            raise ArithmeticError(f"{[float(each) for each in map(_detached, seen)]} {place}")

    def is_chosen(self):
        return self.global_rank == self.rank or self.trainer.world_size == 1

    def training_step(self, batch, number):
        self.fail("training", batch, number)
        return super().training_step(batch, number)

    def validation_step(self, batch, number):
        self.fail("validation", batch, number)

    def on_train_batch_end(self, outputs, batch, number):
        self.fail("end", batch, number)


def _detached(value):
    return value.detach() if torch.is_tensor(value) else value


def failed(run):
    with pytest.raises(lf.LivefitError):
        run.wait()
    return run


def replayed(run, kind):
    before = {file: file.stat().st_mtime_ns for file in run.path.rglob("*")}
    with pytest.raises(kind) as caught:
        run.debug()
    assert {file: file.stat().st_mtime_ns for file in run.path.rglob("*")} == before
    return caught.value


def last_frame(error):
    return list(traceback.walk_tb(error.__traceback__))[-1][0]


@pytest.mark.parametrize(
    ("where", "ranks"), [("training", 1), ("validation", 1), ("end", 1), ("training", 2)]
)
def test_the_failed_step_comes_back_with_its_weights_batch_and_random_numbers(
    cluster, where, ranks, capsys
):
    steering = At({5: command("set", {"gain": 1.5})}) if ranks == 1 else lf.ReplayChanges([])
    options = {"batch_size": 2, "max_epochs": 9, "devices": ranks, "callbacks": [steering]}
    trainer = lf.LightningTrainer(Fails(where, ranks - 1), **options)
    run = failed(trainer.start(Jittered(8 * ranks), points(2)))
    error = replayed(run, ArithmeticError)
    assert run.status.cause == f"Rank {ranks - 1}: ArithmeticError: {error}"
    assert last_frame(error).f_code.co_name == "fail"
    assert ("from its checkpoint of step 4" in capsys.readouterr().out) == (where == "end")


def test_a_program_of_the_other_package_is_replayed_and_its_files_are_left_alone(cluster):
    class Old(pytorch_lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(3, 1)

        def training_step(self, batch):
            width = 3 + (self.global_step == 5)
            self.drawn = f"{batch[0].sum()} {torch.rand(1)}"
            Path(f"drawn-{os.getpid()}").write_text(self.drawn)
            return self.net(torch.ones(width)).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lf.Trainer(max_epochs=3, default_root_dir="own")
    run = failed(trainer.start(Old(), DataLoader(Jittered(8), 2, shuffle=True)))
    files = sorted(Path("own").rglob("*"))
    frame = last_frame(replayed(run, RuntimeError))  # and not torch's own
    assert frame.f_locals["width"] == 4
    assert len({file.read_text() for file in Path().glob("drawn-*")}) == 1
    assert len(trainer.debug(Old(), DataLoader(points(8), 2), steps=2)) == 2
    assert (sorted(Path("own").rglob("*")), Old.__base__) == (
        files,
        pytorch_lightning.LightningModule,
    )


class Rooted(Tunable):
    def __init__(self, where):
        super().__init__()
        self.where = where

    def training_step(self, batch, number):
        inputs, target = batch
        marked = inputs[:, :1] == 77
        outputs = self(inputs.where(~marked, torch.nan) if self.where == "layer" else inputs)
        errors = (outputs - target).square()
        if self.where == "gradient":
            return (errors * ~marked).sqrt().mean()
        return (errors / ~marked).mean()


@pytest.mark.parametrize(
    ("where", "layer", "words"),
    [
        ("layer", "encoder", "first output that is not finite is that of encoder (Linear)"),
        ("loss", None, "Every layer's output is finite"),
        ("gradient", "head", "is finite, but its gradient is not"),
    ],
)
def test_a_loss_that_is_not_finite_names_its_layer_and_its_samples(cluster, where, layer, words):
    inputs, targets = points(40).tensors
    inputs[23, 0] = 77
    trainer = lf.LightningTrainer(Rooted(where), batch_size=4)
    error = replayed(failed(trainer.start(TensorDataset(inputs, targets))), NotFiniteError)
    assert words in str(error)
    assert (error.layer, error.indices) == (layer, [23])
    assert error.batch[0][error.rows[0], 0] == 77
    assert "marked" in str(
        [frame.f_locals.keys() for frame, _ in traceback.walk_tb(error.__traceback__)]
    )


def test_a_run_that_trained_on_with_nan_is_replayed_to_its_first(cluster):
    inputs, targets = points(40).tensors
    inputs[23, 0] = 77
    loader = DataLoader(TensorDataset(inputs, targets), 4)
    run = lf.Trainer(max_epochs=2).start(Rooted("layer"), loader).wait()
    error = replayed(run, NotFiniteError)
    assert (str(error)[:19], error.layer, error.rows) == ("The loss of step 6 ", "encoder", [3])


def test_a_fault_of_several_ranks_is_said_not_to_come_back(cluster):
    class Together(Tunable):
        def training_step(self, batch, number):
            assert self.trainer.world_size == 1 or number < 2
            return super().training_step(batch, number)

    run = failed(lf.LightningTrainer(Together(), devices=2).start(points(8)))
    with pytest.warns(UserWarning, match="did not come back on one rank.*its ranks do together"):
        run.debug()


def test_a_few_steps_stop_at_a_breakpoint_here_and_leave_no_trace(monkeypatch):
    class Stopping(Tunable):
        def validation_step(self, batch, number):
            breakpoint()
            super().validation_step(batch, number)

    def surroundings():
        signals = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
        state = torch.get_rng_state().tolist(), random.getstate(), torch.get_num_threads()
        return signals, state, dict(os.environ), list(sys.path), sys.modules["__main__"]

    stops, model = [], Stopping()
    monkeypatch.setattr(
        sys, "breakpointhook", lambda: stops.append(sys._getframe(1).f_locals["number"])
    )
    options = {"logger": CSVLogger("logs"), "callbacks": [ModelCheckpoint("kept")], "threads": 2}
    trainer, before = lf.LightningTrainer(model, max_epochs=9, devices=2, **options), surroundings()
    history = trainer.debug(points(40), points(9), steps=2)
    assert (stops, list(history["step"]), history["val_loss"].count()) == ([0, 1], [1, 2], 1)
    assert (surroundings(), list(Path().iterdir())) == (before, [])
    assert_same_weights(model, Tunable())
