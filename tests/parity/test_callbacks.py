"""Each of Lightning's own callbacks does here what it does there, also across a stop."""

import inspect
import re
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, LightningDataModule
from lightning.pytorch import callbacks as built_in
from lightning.pytorch.callbacks import (
    BackboneFinetuning,
    BaseFinetuning,
    BatchSizeFinder,
    DeviceStatsMonitor,
    EarlyStopping,
    EMAWeightAveraging,
    GradientAccumulationScheduler,
    LambdaCallback,
    LearningRateFinder,
    LearningRateMonitor,
    ModelCheckpoint,
    ModelPruning,
    ModelSummary,
    OnExceptionCheckpoint,
    RichModelSummary,
    RichProgressBar,
    SpikeDetection,
    StochasticWeightAveraging,
    ThroughputMonitor,
    Timer,
    TQDMProgressBar,
    WeightAveraging,
)
from torch.utils.data import DataLoader

from support.oracle import Net, assert_same_everything, assert_same_training, both, files, logged
from support.toys import assert_same_weights, points

EVERYWHERE = {(phase, step) for phase in ("train", "val") for step in (2, 5, 7, 10, 13, 15, 17)}


class Thawing(BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.backbone, train_bn=False)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.backbone, optimizer)


def halve_head(trainer, module):
    module.head.weight.data *= 0.5


def shift_at_the_end(trainer, module):
    module.head.bias.data += 1


RESUMING = {
    "best two": lambda: ModelCheckpoint(monitor="val_error", save_top_k=2, save_last=True),
    "by steps": lambda: ModelCheckpoint(every_n_train_steps=3, save_top_k=-1),
    "early": lambda: EarlyStopping("val_loss", min_delta=9, patience=2),
    "thawing": Thawing,
    "backbone": lambda: BackboneFinetuning(1, backbone_initial_ratio_lr=0.01),
    "accumulating": lambda: GradientAccumulationScheduler({1: 2, 3: 1}),
    "averaging": WeightAveraging,
    "ema": lambda: EMAWeightAveraging(decay=0.7),
    "swa": lambda: StochasticWeightAveraging(0.01, 2, annealing_epochs=2),
    "lambda": lambda: LambdaCallback(
        on_train_epoch_start=halve_head, on_train_end=shift_at_the_end
    ),
    "rates": lambda: LearningRateMonitor(log_momentum=True),
    "finder": lambda: LearningRateFinder(1e-4, 0.1, 20, early_stop_threshold=None),
}
OTHERS = {
    "summary": ModelSummary,
    "rich summary": RichModelSummary,
    "tqdm": TQDMProgressBar,
    "rich bar": RichProgressBar,
    "on exception": lambda: OnExceptionCheckpoint("rescue"),
    "pruning": lambda: ModelPruning("l1_unstructured", amount=0.2),
    "spikes": lambda: SpikeDetection(window=3, warmup=99, exclude_batches_path="spikes.json"),
}
MEASURING = {
    "devices": lambda: DeviceStatsMonitor(cpu_stats=True),
    "throughput": lambda: ThroughputMonitor(lambda batch: len(batch[0]), window_size=2),
    "timer": lambda: Timer("00:01:00:00"),
}


def test_every_callback_is_compared_or_among_the_differences():
    manual = (Path(__file__).parents[2] / "docs/reference/lightning.md").read_text()
    listed = re.findall(r"`(\w+)", manual.split("## Differences")[1].split("\n## ")[0])
    made = [make() for make in (RESUMING | OTHERS | MEASURING).values()] + [BatchSizeFinder()]
    covered = {kind.__name__ for each in made for kind in type(each).__mro__} | set(listed)
    kinds = inspect.getmembers(built_in, inspect.isclass)
    assert {name for name, kind in kinds if issubclass(kind, Callback)} <= covered


@pytest.mark.parametrize("name", RESUMING | OTHERS)
def test_a_callback_gives_lightnings_weights_logs_state_and_files(name):
    callback = (RESUMING | OTHERS)[name]()
    assert_same_everything(*both(Net(), max_epochs=4, log_every_n_steps=2, callbacks=[callback]))


@pytest.mark.parametrize("name", RESUMING)
def test_stops_in_mid_epoch_and_in_validation_change_nothing(name):
    model = Net(schedule=None if name in ("thawing", "backbone") else "epoch")
    theirs, ours = both(model, stops=EVERYWHERE, max_epochs=4, callbacks=[RESUMING[name]()])
    assert ours.stops >= 4
    assert_same_training(theirs, ours)
    checkpoints = [[name for name in files(e) if name.endswith(".ckpt")] for e in (theirs, ours)]
    assert checkpoints[0] == checkpoints[1]


@pytest.mark.parametrize("name", MEASURING)
def test_a_callback_that_measures_logs_the_same_names(name):
    theirs, ours = both(Net(), max_epochs=2, log_every_n_steps=1, callbacks=[MEASURING[name]()])
    assert_same_training(theirs, ours)
    assert list(logged(ours)) == list(logged(theirs))


def test_a_batch_size_that_was_found_holds_after_a_resume():
    class Sized(LightningDataModule):
        batch_size = 2

        def train_dataloader(self):
            return DataLoader(points(32), self.batch_size)

        val_dataloader = train_dataloader

    model, finder = Net(), BatchSizeFinder(max_trials=2, steps_per_trial=1)
    del model.hparams["batch_size"]
    theirs, ours = both(model, (Sized(), None), {("train", 8)}, max_epochs=3, callbacks=[finder])
    assert ours.stops == 1
    assert_same_training(theirs, ours)
    found = theirs.callbacks[0].optimal_batch_size
    assert ours.run._directory.facts.read().batch_size == found > 2


def load(path, name):
    """An older torch puts a method in SWALR's state, and then refuses Lightning's own file too."""
    has_method = name == "swa" and "state_dict" not in vars(torch.optim.swa_utils.SWALR)
    return Net.load_from_checkpoint(path, weights_only=False if has_method else None)


@pytest.mark.parametrize("norm", [True, False])
@pytest.mark.parametrize("name", ["swa", "ema", "lambda"])
def test_the_model_is_what_a_callback_left_at_the_end(name, norm):
    theirs, ours = both(Net(norm=norm), max_epochs=4, callbacks=[RESUMING[name]()])
    assert_same_weights(ours.run.model(), theirs.model)
    assert_same_weights(load(ours.run.checkpoint_path(), name), theirs.model)
    assert ours.run.best is None
    assert "model() gives those" in ours.run.remarks[-1]


def test_a_best_that_was_asked_for_comes_before_averaged_weights():
    callbacks = [RESUMING["swa"](), ModelCheckpoint(monitor="val_error")]
    theirs, ours = both(Net(norm=False), max_epochs=4, callbacks=callbacks)
    assert_same_weights(ours.model, theirs.model)
    kept = load(theirs.folder / theirs.callbacks[1].best_model_path, "swa")
    assert_same_weights(ours.run.model(), kept)


class GivingUp(Callback):
    def on_train_batch_end(self, trainer, *args):
        trainer.should_stop = trainer.global_step == 7


@pytest.mark.parametrize(
    ("callback", "cause"),
    [
        (RESUMING["early"](), "EarlyStopping ended the run in epoch 3. Monitored metric val_loss"),
        (GivingUp(), "GivingUp ended the run in epoch 2. It set trainer.should_stop."),
        (Timer({"microseconds": 1}), "Timer ended the run in epoch 1. Its time was up."),
    ],
)
def test_a_run_says_which_callback_ended_it_and_why(callback, cause):
    assert both(Net(), max_epochs=9, callbacks=[callback])[1].run.status.cause.startswith(cause)


def test_a_stop_that_waits_for_min_epochs_outlasts_a_resume():
    class Once(Callback):
        def on_train_batch_end(self, trainer, *args):
            trainer.should_stop |= trainer.global_step == 1

    options = {"max_epochs": 9, "min_epochs": 2, "callbacks": [Once()]}
    assert_same_training(*both(Net(), stops={("train", 3)}, **options))


@pytest.mark.parametrize("stops", [(), EVERYWHERE])
def test_layers_in_eval_mode_stay_there(stops):
    model = Net()
    model.backbone[1].eval()
    theirs, ours = both(model, stops=stops, max_epochs=2)
    assert_same_training(theirs, ours)
    assert not ours.model.backbone[1].running_mean.any()
    assert "keeps backbone.1 in eval mode" in ours.run.remarks[0]


def test_a_module_that_accumulates_by_itself_resumes_with_its_gradients():
    class Manual(Net):
        def __init__(self):
            super().__init__(schedule=None)
            self.automatic_optimization = False

        def training_step(self, batch, number):
            self.manual_backward(torch.nn.functional.mse_loss(self(batch[0]), batch[1]))
            if number % 3 == 2:
                self.optimizers().step()
                self.optimizers().zero_grad()

    theirs, ours = both(Manual(), stops={("train", n) for n in range(4)}, max_epochs=3)
    assert ours.stops >= 3
    assert_same_training(theirs, ours)
