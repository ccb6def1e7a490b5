import lightning
import pytest
import torch
from torch.utils.data import DataLoader
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from support.here import fit_here, train_here
from support.steered import At, Tunable, command
from support.toys import Paced, assert_same_weights, points
from support.views import card_of
from support.waiting import until

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")

VALUES = {
    "dropout.p": 0.0,
    "hparams.beta": 0.5,
    "gain": 2,
    "optimizer.weight_decay": 0.1,
    "trainer.gradient_clip_val": 0.3,
    "encoder.frozen": True,
}
CHANGES = {3: command("set", VALUES), 9: command("set", {"encoder.frozen": False})}


class ByHand(lightning.Callback):
    def on_train_batch_start(self, trainer, module, *args):
        if trainer.global_step == 3:
            module.dropout.p, module.hparams.beta, module.gain = 0, 0.5, 2
            trainer.optimizers[0].param_groups[0]["weight_decay"] = 0.1
            trainer.gradient_clip_val = 0.3
        module.encoder.requires_grad_(not 3 <= trainer.global_step < 9)


def fit(*callbacks, model=None, **options):
    options = {"batch_size": 2, "max_epochs": 3, "callbacks": callbacks} | options
    return fit_here(model or Tunable(), points(8), points(2), **options)


def test_each_kind_of_setting_acts_as_it_would_by_hand_and_is_recorded():
    run = fit(At(CHANGES))
    assert_same_weights(run.model("last"), fit(ByHand()).model("last"))
    assert not torch.equal(run.model("last").head.weight, fit().model("last").head.weight)
    assert run.changes == [(3, VALUES), (9, {"encoder.frozen": False})]
    assert (run.model().gain, run.model().hparams.beta, run.settable["gain"]) == (2, 0.5, 2)
    assert dict(card_of(run)["marks 0"])[9] == "encoder.frozen False"
    assert_same_weights(run.model("last"), fit(lf.ReplayChanges(run.changes)).model("last"))


@pytest.mark.parametrize("stop", [2, 5, 8, 10])
@pytest.mark.parametrize("frozen", [False, True])
def test_settings_hold_across_a_resume_exactly(stop, frozen):
    whole = fit(At(CHANGES), model=Tunable(frozen=frozen))
    broken = fit(At(CHANGES | {stop: command("stop")}), model=Tunable(frozen=frozen))
    assert_same_weights(train_here(broken).model("last"), whole.model("last"))
    assert broken.changes == whole.changes
    assert not torch.equal(whole.model("last").encoder.weight, Tunable().encoder.weight)


def test_the_record_repeats_a_run_in_plain_lightning(cluster):
    def train(kind, callback):
        lightning.seed_everything(0, verbose=False)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = kind(max_epochs=3, callbacks=[callback], enable_model_summary=False, **quiet)
        trainer.fit(model := Tunable(), DataLoader(points(8), 2, shuffle=True))
        return trainer, model

    trainer, steered = train(lf.Trainer, At(CHANGES | {6: command("set_lr", 0.01)}))
    assert_same_weights(steered, train(lightning.Trainer, lf.ReplayChanges(trainer.run.changes))[1])


@pytest.mark.parametrize(
    ("values", "why"),
    [
        ({"droput.p": 0.2}, "no setting droput.p. Did you mean dropout.p"),
        ({"beta": 0.2}, "Did you mean hparams.beta"),
        ({"gain": 2, "dropout.p": "high"}, "takes a number, and not 'high'"),
        ({"dropout.p": 1.5}, "between 0 and 1"),
        ({"hparams.width": 0.5}, "takes a whole number"),
        ({"encoder.frozen": 1}, "takes True or False"),
        ({"encoder.in_features": 4}, "no setting"),
        ({"optimizer.momentum": -1}, "Invalid momentum"),
        ({"hparams.lr": 0.1}, "set 'optimizer.lr'"),
    ],
)
def test_a_wrong_path_or_value_is_refused_and_changes_nothing(values, why):
    run = fit(At({2: command("set", values)}), max_epochs=1)
    assert why in run._directory.replies.read(0).refusal
    assert (run.state, run.changes, run.model().gain) == ("finished", [], 1)


def test_a_hyperparameter_that_nothing_reads_is_pointed_out_and_spoils_no_checkpoint():
    run = fit(
        At({2: command("set", {"hparams.width": 64}), 3: command("set", {"hparams.beta": 1})})
    )
    notes = [run._directory.replies.read(number).note for number in range(2)]
    assert ("may have no effect" in notes[0], notes[1]) == (True, "")
    loaded = Tunable.load_from_checkpoint(run.checkpoint_path("last"))
    assert (loaded.hparams.width, loaded.hparams.beta) == (8, 1)


def test_a_frozen_block_lists_its_layers_as_frozen_and_a_norm_can_be_held_still():
    model = Tunable()
    model.head = torch.nn.Sequential(torch.nn.BatchNorm1d(8), model.head)
    run = fit(At({5: command("set", {"head.frozen": True, "head.0.training": False})}), model=model)
    assert (run.settable["head.1.frozen"], run.settable["encoder.frozen"]) == (True, False)
    assert run.model("last").head[0].num_batches_tracked == 5


def test_a_fork_and_a_new_model_deal_with_values_that_wait(cluster):
    run = fit(At({2: command("set", {"hparams.beta": 9.0}), 3: command("set_lr", 1e-3)}))
    run.set({"gain": 2})
    assert run.settable["gain"] == 2
    model = run.fork(model=Tunable(beta=0.5), max_epochs=4).wait().model("last")
    assert (model.gain, model.hparams.beta) == (2, 0.5)


def test_an_ended_run_checks_values_at_once_and_takes_them_when_resumed():
    run = fit(At({3: command("stop")}))
    for values in ({"gian": 1}, {"gain": float("nan")}, {"gain": print}, ["gain"]):
        with pytest.raises(lf.LivefitError, match="gain"):
            run.set(values)
    arguments = ["set", str(run.path), "gain=3", "encoder.frozen=true", "optimizer.lr=1e-3"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    run.set({"dropout.p": 7})
    values = {"gain": 3, "encoder.frozen": True}
    assert train_here(run).changes == [(3, {"optimizer.lr": 1e-3}), (3, values)]
    assert "dropout.p could not be set" in run.remarks[-1]
    assert "gain=3.0\n" in CliRunner().invoke(app, arguments[:2]).output


def test_two_ranks_are_steered_looked_into_and_rewound_as_one(cluster):
    options = {"devices": 2, "max_epochs": -1, "callbacks": [Paced()]}
    run = lf.LightningTrainer(Tunable(frozen=True), **options).start(points(8), points(2))
    until(lambda: run.step > 2)
    with pytest.raises(lf.LivefitError, match="Did you mean gain"):
        run.set({"gian": 2}, timeout=60)
    run.set({"encoder.frozen": False, "head.frozen": True, "gain": 2}, timeout=60)
    run.checkpoint("thawed", timeout=60)
    step = run.step
    until(lambda: run.step > step + 3)

    def compare_ranks(model):
        weights = model.all_gather(model.encoder.weight.detach())
        print("rank", model.global_rank, "looks")
        return torch.equal(*weights), model.gain, model.encoder.weight.sum()

    are_equal, gain, total = run.call(compare_ranks)
    assert (are_equal, gain) == (True, 2)
    assert total != Tunable().encoder.weight.sum()
    until(lambda: "rank 1 looks" in run.logs(rank=1))
    with pytest.raises(ZeroDivisionError, match="raised on rank 1"):
        run.call(lambda model: 1 / (1 - model.global_rank))

    run.pause(timeout=60)
    first, history = run.model("last"), run.history()
    run.rewind("thawed")
    assert (run.state, run.step <= step) == ("paused", True)
    run.stop(timeout=60)
    fork = run.fork(max_steps=int(history["step"].max()), callbacks=[]).wait()
    assert_same_weights(fork.model("last"), first)
    assert fork.changes == run.changes
