"""Each of lightning.Trainer's arguments gives Lightning's result, is refused, or is in the docs."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.utils.data import DataLoader

import livefit as lf
from support.oracle import Net, assert_same_everything, assert_same_training, both, files, loaders
from support.toys import points

MANUAL = (Path(__file__).parents[2] / "docs/reference/lightning.md").read_text()


class WithNote(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        super().save_checkpoint(checkpoint, path, storage_options)
        Path(path).with_suffix(".note").touch()


SAME = [
    {"max_epochs": 3, "log_every_n_steps": 2, "gradient_clip_val": 0.1},
    {"max_steps": 7, "gradient_clip_val": 0.05, "gradient_clip_algorithm": "value"},
    {"max_epochs": 2, "accumulate_grad_batches": 2, "val_check_interval": 3},
    {"max_epochs": 3, "check_val_every_n_epoch": None, "val_check_interval": 7},
    {"max_epochs": 4, "check_val_every_n_epoch": 2, "num_sanity_val_steps": 2},
    {"max_epochs": 2, "limit_train_batches": 0.5, "limit_val_batches": 1},
    {"max_epochs": 3, "overfit_batches": 2, "log_every_n_steps": 1},
    {"precision": "bf16-mixed", "detect_anomaly": True, "inference_mode": False},
    {"precision": "64-true", "enable_model_summary": True, "enable_progress_bar": True},
    {"enable_checkpointing": True, "plugins": [WithNote()], "enable_autolog_hparams": False},
    {"enable_checkpointing": True, "logger": False, "default_root_dir": "root"},
    {"profiler": "simple", "benchmark": False, "deterministic": False, "sync_batchnorm": False},
    {"max_epochs": 9, "min_epochs": 4, "callbacks": [EarlyStopping("val_loss", 9, 1)]},
    {"max_epochs": 9, "min_steps": 18, "callbacks": [EarlyStopping("val_loss", 9, 1)]},
    {"limit_test_batches": 1, "limit_predict_batches": 1, "model_registry": None},
    {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1, "use_distributed_sampler": False},
]
REFUSED = [
    ({"accelerator": "cpu"}, "use_gpu"),
    ({"barebones": True}, "needs the hooks"),
    ({"fast_dev_run": True}, "limit_train_batches=1"),
    ({"strategy": "fsdp"}, "must be one of"),
    ({"devices": [0], "use_gpu": False}, "number of ranks"),
    ({"plugins": [LightningEnvironment()]}, "livefit starts the ranks"),
    ({"precision": "12"}, "Lightning refuses.*Precision '12'"),
    ({"gradient_clip_algorithm": "sum"}, "Lightning refuses.*sum"),
    ({"max_time": "an hour"}, "Lightning refuses.*DD:HH:MM:SS"),
    ({"mode": "max"}, "beside a monitor"),
]


def test_every_argument_is_compared_refused_or_among_the_differences():
    table = MANUAL.split("## Differences")[1].split("\n## ")[0]
    covered = {name for options in [*SAME, *(each[0] for each in REFUSED)] for name in options}
    covered |= set(re.findall(r"`(\w+)", table))
    assert set(inspect.signature(Trainer).parameters) <= covered


@pytest.mark.parametrize("options", SAME, ids=lambda options: "-".join(options))
def test_an_option_gives_lightnings_weights_logs_and_files(options):
    assert_same_everything(*both(Net(), **options))


@pytest.mark.parametrize(("options", "reason"), REFUSED)
def test_an_option_is_refused_before_any_run(options, reason):
    with pytest.raises(lf.LivefitError, match=reason):
        lf.LightningTrainer(Net(), **options)


@pytest.mark.slow
@settings(
    max_examples=15,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    options=st.fixed_dictionaries(
        {"max_epochs": st.integers(2, 3)},
        optional={
            "max_steps": st.integers(2, 12),
            "accumulate_grad_batches": st.integers(2, 3),
            "val_check_interval": st.sampled_from([1, 3, 0.5]),
            "limit_train_batches": st.sampled_from([3, 0.8]),
            "limit_val_batches": st.sampled_from([0, 1]),
            "check_val_every_n_epoch": st.just(2),
            "gradient_clip_val": st.just(0.2),
            "log_every_n_steps": st.integers(1, 3),
            "num_sanity_val_steps": st.just(1),
            "callbacks": st.just([ModelCheckpoint(save_top_k=2, monitor="step", save_last=True)]),
        },
    ),
    schedule=st.sampled_from([None, "step", "epoch"]),
    stops=st.sets(st.tuples(st.sampled_from(["train", "val"]), st.integers(1, 6)), max_size=2),
)
def test_any_combination_gives_lightnings_result(options, schedule, stops):
    theirs, ours = both(Net(schedule=schedule), stops=stops, **options)
    (assert_same_training if ours.stops else assert_same_everything)(theirs, ours)


def test_numpy_numbers_serve_as_options():
    plain = {"max_steps": 4, "accumulate_grad_batches": 2, "gradient_clip_val": 0.5}
    numbers = {name: np.array(value)[()] for name, value in plain.items()}
    options = lf.LightningTrainer(Net(), **numbers)._options
    assert [type(options[name]) for name in plain] == [int, int, float]


def test_overfitting_repeats_the_batch_of_a_shuffling_loader():
    data = DataLoader(points(14), 3, shuffle=True), None
    theirs, ours = both(Net(), data, max_epochs=4, overfit_batches=1)
    assert_same_training(theirs, ours)
    assert ours.run.history()["first"].nunique() == 1


class Growing(LightningDataModule):
    def train_dataloader(self):
        return DataLoader(points(6 + 3 * self.trainer.current_epoch), 3)

    def val_dataloader(self):
        return [DataLoader(points(4, seed), 2) for seed in (1, 2)]


@pytest.mark.parametrize(
    "data",
    [
        (Growing(), None),
        (loaders()[0], [loaders()[1], DataLoader(points(7, 2), 2, drop_last=True)]),
    ],
)
def test_data_modules_and_several_loaders(data):
    theirs, ours = both(Net(), data, max_epochs=3, reload_dataloaders_every_n_epochs=1)
    assert_same_everything(theirs, ours)
    assert ours.run.best.name == "val_loss/dataloader_idx_0"


def test_a_dict_of_training_loaders():
    class Two(Net):
        def training_step(self, batch, number):
            return sum(Net.training_step(self, each, number) for each in batch.values())

        def log(self, *args, **options):
            super().log(*args, **options, batch_size=1)

    data = {"a": DataLoader(points(8), 2), "b": DataLoader(points(6, 1), 3)}
    assert_same_everything(*both(Two(), (data, None), max_epochs=2))


class Counting:
    """A loader that keeps its own place, which Lightning stores and restores."""

    def __init__(self):
        self.next = 0

    def __len__(self):
        return 4

    def __iter__(self):
        while self.next < 4:
            self.next += 1
            yield points(3, self.next).tensors
        self.next = 0

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


def test_a_loader_with_a_state_goes_on_where_it_was():
    class Module(LightningDataModule):
        def train_dataloader(self):
            return Counting()

    theirs, ours = both(Net(), (Module(), None), stops={("train", 2)})
    assert ours.stops == 1
    assert_same_training(theirs, ours)


def test_the_loggers_are_the_users_or_lightnings_default():
    class Gan(Net):
        def on_train_epoch_end(self):
            for logger in self.loggers:
                logger.experiment.add_image("made", torch.zeros(1, 2, 2), self.current_epoch)
            self.logger.log_metrics({"loggers": len(self.loggers)}, self.global_step)

    theirs, ours = both(Gan(), logger=None, default_root_dir="root")
    assert_same_training(theirs, ours)
    assert [name[:40] for name in files(ours)] == [name[:40] for name in files(theirs)]
    assert ours.run.history()["loggers"].max() == 1
