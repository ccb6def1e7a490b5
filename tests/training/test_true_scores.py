"""Whatever is done to a run, a score belongs to the model that is handed over with it."""

import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import livefit as lf
from livefit.run.calling import describe_call
from support.here import fit_here
from support.steered import At, Tunable, command
from support.toys import points
from support.waiting import until

TRAIN, VAL = points(8), points(6, seed=1)


class Scored(Tunable):
    def test_step(self, batch, number):
        self.log("test_loss", (self(batch[0]) - batch[1]).square().mean())


class Doubled(Scored):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


def score(model):
    inputs, targets = VAL.tensors
    return pytest.approx((model(inputs) - targets).square().mean().item(), rel=1e-4)


def spoil(model):
    model.head.bias.data += 0.5


class Steering:
    """Between its actions the run is paused or has ended."""

    def __init__(self):
        trainer = lf.LightningTrainer(Scored(rate=0.01), batch_size=2, max_epochs=-1)
        self.run, self.named = trainer.start(TRAIN, VAL), {}
        self.train()

    def train(self, **changes):
        run, before = self.run, self.run.step
        run.resume(timeout=60, **changes)
        until(lambda: run.state == "running" and run.step > before + 8 and run.best)
        run.pause(timeout=60)

    def live(self):
        if self.run.state.has_ended:
            self.train()
        return self.run

    def set(self):
        self.live().set({"gain": 0.8 * self.run.settable["gain"]}, timeout=60)

    def call(self):
        self.live().call(spoil)

    def checkpoint(self):
        self.live().checkpoint(name := f"name {len(self.named)}", timeout=60)
        self.named[name] = score(self.run.model(name))

    def rewind(self):
        self.run.rewind("best")
        self.named = {}

    def stop(self):
        self.run.stop(timeout=60)

    def kill(self):
        os.kill(self.live().ranks[0].pid, signal.SIGKILL)
        until(lambda: self.run.state.has_ended)

    def prune(self):
        self.stop()
        self.run.prune()

    def new_code(self):
        self.stop()
        self.train(model=Doubled(rate=1e-5))

    def fork(self):
        self.stop()
        self.run, self.named = self.run.fork(), {}
        self.train()

    def test(self):
        self.stop()
        assert self.run.test(VAL) == [{"test_loss": pytest.approx(self.run.best.value, rel=1e-4)}]

    def check(self):
        run, model = self.run, self.run.model()
        exported = lf.load_model(run.export("model.safetensors"), into=type(model)())
        for each in (model, exported, run.model(run.best.step)):
            assert run.best.value == score(each)
        if run.test_scores:
            assert run.test_scores["test_loss"] == score(model)
        for name, earlier in self.named.items():
            assert score(run.model(name)).expected == earlier


ACTIONS = (
    *("train", "set", "call", "checkpoint", "rewind"),
    *("stop", "kill", "prune", "new_code", "fork", "test"),
)


@pytest.mark.slow
@pytest.mark.timeout(600)  # its twelve sequences take 190 s on slow cores
@pytest.mark.filterwarnings("ignore:What was changed", "ignore:prune")
@settings(
    max_examples=8,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.sampled_from(ACTIONS), min_size=5, max_size=8))
@example(["rewind", "call", "stop", "test", "rewind", "fork"])
@example(["checkpoint", "call", "checkpoint", "set", "checkpoint", "kill", "prune"])
@example(["set", "train", "new_code", "test", "fork", "test"])
@example(["rewind", "test", "train", "train"])
def test_the_delivered_model_has_the_score_that_is_shown(cluster, actions):
    steering = Steering()
    try:
        for action in actions:
            getattr(steering, action)()
            steering.check()
    finally:
        steering.stop()


def test_a_change_at_the_best_step_is_another_checkpoint():
    def spoil_and_stop(run):
        command("call", describe_call(spoil))(run)
        command("stop")(run)

    run = fit_here(
        Scored(), TRAIN, VAL, batch_size=2, max_epochs=2, callbacks=[AfterEpoch(spoil_and_stop)]
    )
    best, last = run.model("best"), run.model("last")
    assert (run.step, run.best.step, run.best.value) == (4, 4, score(best))
    assert torch.equal(last.head.bias, best.head.bias + 0.5)


class AfterEpoch(At):
    def __init__(self, action):
        super().__init__({4: action})

    on_train_batch_end, on_train_epoch_end = Callback.on_train_batch_end, At.on_train_batch_end


def test_a_validation_in_which_a_call_changes_the_model_scores_no_checkpoint():
    steering = At({4: command("call", describe_call(spoil))})
    run = fit_here(Scored(), TRAIN, VAL, batch_size=2, max_epochs=1, callbacks=[steering])
    assert run.best is None
    assert run.history()["val_loss"].count() == 1


class Annealing(Callback):
    def on_train_epoch_end(self, trainer, module):
        module.gain *= 0.9


@pytest.mark.parametrize("callback", [Annealing(), lf.ReplayChanges([(2, {"gain": 0.5})])])
def test_a_model_and_its_export_have_the_attributes_that_were_scored(callback):
    run = fit_here(Scored(), TRAIN, VAL, batch_size=2, max_epochs=4, callbacks=[callback])
    exported = lf.load_model(run.export("model.safetensors"), into=Scored())
    assert exported.gain != 1
    assert run.best.value == score(exported)
    assert run.best.value == score(run.model())


class Caching(Scored):
    def __init__(self):
        super().__init__()
        self.is_cached, self.cache, self.power = False, None, 1

    def forward(self, inputs):
        if not self.is_cached:
            self.is_cached, self.cache = True, torch.ones(1)
        return super().forward(inputs) ** self.power * self.cache


def test_a_flag_stays_with_its_cache_but_a_whole_number_that_was_set_is_delivered():
    replay = lf.ReplayChanges([(1, {"power": 2})])
    run = fit_here(Caching(), TRAIN, VAL, batch_size=2, callbacks=[replay])
    assert run.model().power == 2
    assert run.best.value == score(run.model())


class CompiledForFit(Scored):
    def setup(self, stage):
        if stage == "fit":
            self.encoder = torch.compile(self.encoder, backend="eager")


@pytest.mark.slow
def test_a_network_that_setup_compiles_is_tested_and_exported(cluster):
    run = lf.LightningTrainer(CompiledForFit(), batch_size=2).start(TRAIN, VAL).wait()
    exported = lf.load_model(run.export("model.safetensors"), into=Scored())
    assert run.best.value == score(exported)
    assert run.test(VAL)[0]["test_loss"] == score(exported)


def test_a_command_that_is_not_answered_in_time_says_so(cluster):
    def hang(model):
        until(Path("go on").exists)

    run = lf.LightningTrainer(Scored(), max_epochs=-1).start(TRAIN)
    with pytest.raises(TimeoutError):
        run.call(hang, timeout=0)
    for name, arguments in {"set_lr": [0.1], "checkpoint": [], "pause": []}.items():
        with pytest.warns(UserWarning, match=f"not answered {name}"):
            getattr(run, name)(*arguments, timeout=0.01)
    Path("go on").touch()
    until(lambda: run.state == "paused")
    run.stop(timeout=60)


class Scripted(Scored):
    """Its scores improve for three epochs, and are poor once it has been rewound."""

    def validation_step(self, batch, number):
        self.log("val_loss", 9.0 if Path("rewound").exists() else 1 / self.global_step)


@pytest.mark.parametrize("step", [4, 6])
def test_after_a_rewind_the_users_checkpoint_callback_names_a_file_with_its_score(step):
    def rewind(run):
        Path("rewound").touch()
        command("rewind", step)(run)

    saving = ModelCheckpoint("own", monitor="val_loss")
    steering = At({6: command("checkpoint"), 13: rewind})
    options = {"max_epochs": 4, "num_sanity_val_steps": 0, "enable_progress_bar": False}
    trainer = lf.Trainer(callbacks=[saving, steering], logger=False, **options)
    trainer.fit(Scripted(), DataLoader(TRAIN, 2), DataLoader(VAL))
    stored = torch.load(saving.best_model_path)["global_step"]
    assert (stored, saving.best_model_score) == ((4, 0.25) if step == 4 else (8, 9))
