"""What a program does around its calls goes as it does around Lightning's."""

import logging
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import lightning.pytorch as L
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, Timer
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from support.programs import Noisy, assert_same, both, left_by, shuffled
from support.toys import points

QUIET = {"enable_progress_bar": False, "enable_model_summary": False}


class Program:
    """Each action keeps what it was given, and only the end looks at that."""

    def __init__(self, Trainer):
        program = self

        class Scaled(Noisy):
            def training_step(self, batch, number):
                logging.getLogger("lab").warning("step %d", self.global_step)
                return program.config.scale * super().training_step(batch, number)

        class Collecting(L.Callback):
            def on_validation_batch_end(self, trainer, module, outputs, batch, number):
                program.kept.append(number)

            def on_train_epoch_end(self, trainer, module):
                program.data.tensors[0].mul_(0.9)

        self.config, self.kept, self.data = SimpleNamespace(scale=1.0), [], points(12)
        self.Trainer, self.model, self.collecting = Trainer, Scaled(), Collecting()
        self.new_trainer()

    def new_trainer(self):
        callbacks = [self.collecting, EarlyStopping("val_loss"), ModelCheckpoint(save_last=True)]
        options = {"logger": CSVLogger("."), "log_every_n_steps": 2, **QUIET}
        self.trainer = self.Trainer(max_epochs=0, callbacks=callbacks, **options)

    def fit(self):
        self.trainer.fit_loop.max_epochs += 1
        self.trainer.fit(self.model, DataLoader(self.data, 4, shuffle=True), shuffled(8))

    def validate(self):
        self.kept.append(self.trainer.validate(self.model, shuffled(8), verbose=False))

    def test(self):
        self.kept.append(self.trainer.test(self.model, shuffled(8), verbose=False))

    def predict(self):
        self.kept.append(self.trainer.predict(self.model, shuffled(8)))

    def go_on_from_a_file(self):
        if self.trainer.global_step:
            self.trainer.save_checkpoint("saved.ckpt")
            epochs = self.trainer.max_epochs + 1
            self.new_trainer()
            self.trainer.fit_loop.max_epochs = epochs
            self.trainer.fit(self.model, shuffled(), shuffled(8), ckpt_path="saved.ckpt")

    def keep_the_metrics(self):
        self.kept.append(self.trainer.callback_metrics)

    def add_a_hook(self):
        self.model.net[0].register_forward_hook(
            lambda layer, x, y: self.kept.append(y.sum().item())
        )

    def change_a_setting(self):
        self.config.scale /= 2

    def freeze_a_layer(self):
        self.model.net[1].requires_grad_(False).eval()

    def add_a_callback(self):
        self.trainer.callbacks.append(L.callbacks.LearningRateMonitor())

    def draw(self):
        self.kept.append(torch.rand(()))


ACTIONS = [name for name in vars(Program) if not name.startswith("_")]


@settings(max_examples=25)
@given(st.lists(st.sampled_from([*ACTIONS, "fit", "fit"]), min_size=3, max_size=9))
def test_any_sequence_of_calls_and_changes_ends_as_in_lightning(actions):
    def run(Trainer):
        program, handler = Program(Trainer), logging.FileHandler("lab.log")
        logging.getLogger("lab").addHandler(handler)
        try:
            for name in [*actions, "fit"]:
                getattr(program, name)()
        finally:
            logging.getLogger("lab").removeHandler(handler)
            handler.close()
        texts = [each.read_text() for each in (Path("lab.log"), *sorted(Path().rglob("*.csv")))]
        return program.kept, program.data.tensors, texts, left_by(program.trainer, program.model)

    assert_same(*both(run))


def test_a_hook_shares_the_programs_process_and_its_debugger(monkeypatch):
    class Stopping(Noisy):
        def on_train_end(self):
            breakpoint()

    def run(Trainer):
        frames = []
        monkeypatch.setattr(sys, "breakpointhook", lambda: frames.append(sys._getframe(1)))
        Trainer(max_epochs=1, **QUIET).fit(model := Stopping(), shuffled())
        return [(each.f_code.co_name, each.f_locals["self"] is model) for each in frames]

    theirs, ours = both(run)
    assert ours[0] == theirs[0] == [("on_train_end", True)]


def test_the_time_that_was_spent_goes_on_from_a_checkpoint():
    def run(Trainer):
        trainer = Trainer(max_epochs=1, max_time="00:01:00:00", **QUIET)
        trainer.fit(Noisy(), shuffled())
        content = torch.load(path := trainer.checkpoint_callback.best_model_path)
        content["callbacks"][Timer().state_key]["time_elapsed"]["train"] = 3600
        torch.save(content, path)
        trainer = Trainer(max_epochs=3, max_time="00:01:00:00", **QUIET)
        trainer.fit(Noisy(), shuffled(), ckpt_path=path)
        return trainer.global_step

    theirs, ours = both(run)
    assert ours[0] == theirs[0] == 5


@pytest.mark.slow
def test_wandb_keeps_its_run_its_config_and_what_hooks_log(monkeypatch, tmp_path):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    class Logging(Noisy):
        def on_train_epoch_end(self):
            wandb.log({"extra": self.current_epoch})

    def run(Trainer):
        with wandb.init(mode="offline", config={"size": 3}) as record:
            (logger := L.loggers.WandbLogger()).watch(model := Logging(), "all", 1)
            Trainer(max_epochs=2, logger=logger, **QUIET).fit(model, shuffled())
            assert wandb.run is record
            names = sorted(
                name for name in dict(record.summary) if name.startswith(("grad", "par"))
            )
            names = [re.sub(r"graph_\d+", "", each) for each in names]  # it numbers watched models
            return dict(record.config), record.summary["extra"], names, model.state_dict()

    try:
        theirs, ours = both(run)
    finally:
        wandb.teardown()
    assert_same(theirs[0], ours[0])
    assert "gradients/net.0.weight" in ours[0][2]
