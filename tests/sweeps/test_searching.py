import os
import signal
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping
from optuna_integration import PyTorchLightningPruningCallback
from torch.utils.data import DataLoader, TensorDataset

import livefit as lf
from livefit.files import disk_use
from livefit.plots.numbers import score
from livefit.widgets.sweep_view import SweepView
from support.toys import Regressor, assert_same_weights, points
from support.trials import Held, Scored, by_level, scored, states
from support.views import shown

optuna.logging.set_verbosity(optuna.logging.WARNING)


def test_one_at_a_time_it_tries_what_optuna_tries_and_an_extension_goes_on(cluster):
    def sampler():
        return optuna.samplers.TPESampler(seed=3, n_startup_trials=2)

    def make(trial):
        return scored(trial.suggest_float("level", 0, 1), mode="max")

    search = lf.sweep(
        make, np.int8(4), sampler=sampler(), pruner=False, parallel=np.uint8(1), name="mine"
    ).wait(120)
    plain = optuna.create_study(sampler=sampler(), direction="maximize")
    plain.optimize(lambda trial: trial.suggest_float("level", 0, 1) + 1, 4)
    table = search.table()
    assert list(table.level) == [each.params["level"] for each in plain.trials]
    assert list(table.cost) == pytest.approx([each.value for each in plain.trials])
    assert search.study.best_params == plain.best_params
    assert search.best == search.runs[plain.best_trial.number]
    assert search.best.best.value == search.study.best_value
    assert search.study.trials[0].intermediate_values.keys() == {1, 2}
    assert [run._directory.checkpoints.steps() for run in search.runs] == [[4, 8]] * 4

    with pytest.raises(lf.LivefitError, match="extend"):
        search.resume()
    search.study.enqueue_trial({"level": 0.25})
    again = lf.open_sweep("mine").extend(2).wait(120).table()
    assert list(again.level[:5]) == [*table.level, 0.25]
    assert again.level.is_unique
    assert set(again.state) == {"finished"}
    journal = optuna.storages.journal.JournalFileBackend(str(search.path / "study.log"))
    stored = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(journal))
    assert len(stored.trials) == 6


def test_a_poor_trial_is_pruned_and_can_be_taken_up_and_forked(cluster):
    def make(level):
        return scored(level, 20, max_epochs=3, callbacks=[Held()] * (level > 0))

    grid = lf.grid(make, level=[0, 1], pruner=True, parallel=1).wait(120)
    assert states(grid) == ["finished", "pruned"]
    good, poor = grid.runs
    assert poor.status.cause.startswith("Pruned after validation 1, with cost 2")
    assert poor._directory.checkpoints.last() == poor.step < good.step
    assert grid.study.trials[1].state.name == "PRUNED"

    Path("go").touch()
    assert_same_weights(poor.resume().wait(60).model("last"), good.model("last"))
    assert states(grid) == ["finished", "finished"]
    assert grid.table().cost[1] == pytest.approx(4 / 3)
    fork = good.fork(max_epochs=4).wait(60)
    grid.delete()
    assert lf.list_runs() == [fork]
    assert fork.resume(max_epochs=5).wait(60).best.value == pytest.approx(0.2)


def test_a_grid_seeds_its_weights_takes_any_object_and_averages(cluster):
    def make(kind, seed):
        assert seed != 1 or kind is torch.nn.Tanh, "no such model"
        network = torch.nn.Sequential(torch.nn.Linear(3, 1), kind())
        return lf.LightningTrainer(lf.Supervised(network)), points(4), points(4)

    grid = lf.grid(make, kind=[torch.nn.Tanh, torch.nn.ReLU], seed=np.arange(2)).wait(120)
    table = grid.table()
    assert [*zip(table.kind, table.seed, table.state, strict=True)] == [
        ("Tanh", 0, "finished"),
        ("Tanh", 1, "finished"),
        ("ReLU", 0, "finished"),
        ("ReLU", 1, "failed"),
    ]
    assert "AssertionError: no such model" in table.cause[3]
    torch.manual_seed(1)
    trainer, *data = make(torch.nn.Tanh, 1)
    alone = lf.LightningTrainer(trainer.model, seed=1).fit(*data)
    assert_same_weights(grid.runs[1].model(), alone.model())

    summary = grid.summary().set_index("kind")
    scores = table.val_loss[:2]
    assert list(summary.loc["Tanh"]) == pytest.approx([scores.mean(), scores.std(), 2])
    assert summary["count"]["ReLU"] == 1
    means = lf.compare(grid, over="seed").table().set_index("run")
    assert means["best val_loss"]["kind=Tanh"] == pytest.approx(scores.mean())
    assert means["std"]["kind=Tanh"] == pytest.approx(scores.std())
    with pytest.raises(lf.LivefitError, match="Choose from kind, seed"):
        grid.summary(over="fold")
    with pytest.raises(lf.LivefitError, match="one trial for each combination"):
        grid.extend(1)

    grid.trial(1).resume(max_epochs=2).wait(60)
    with pytest.warns(UserWarning, match="changed by hand: trial 1"):
        assert grid.summary().set_index("kind")["mean"]["Tanh"] == scores[0]
    grid.best.delete()
    assert states(grid).count("deleted") == 1
    assert f"(1 failed), best val_loss {score(grid.best.best.value)}" in repr(grid)


def test_the_drop_in_trainer_takes_an_optuna_objective_with_its_callback(cluster):
    class Tuned(Scored):
        def __init__(self, trial):
            super().__init__(trial.suggest_int("level", 1, 9))
            self.trial = trial

        def on_train_start(self):
            assert self.trial.suggest_int("level", 1, 9) == self.level

    def make(trial):
        trial.set_user_attr("who", "me")
        callbacks = [PyTorchLightningPruningCallback(trial, monitor="cost")]
        stopping = EarlyStopping("cost", mode="max")
        trainer = lf.Trainer(max_epochs=2, callbacks=[*callbacks, stopping])
        return trainer, Tuned(trial), DataLoader(points(4)), DataLoader(points(1))

    search = lf.sweep(make, 2, pruner=False).wait(120)
    table, study = search.table(), search.study
    assert list(table.cost) == list(table.level + 1)
    assert (study.direction.name, study.trials[0].user_attrs) == ("MAXIMIZE", {"who": "me"})
    assert all((run.path / "lightning_logs/version_0").is_dir() for run in search.runs)
    assert not Path("lightning_logs").exists()

    pruning = PyTorchLightningPruningCallback(optuna.create_study().ask(), monitor="cost")
    with pytest.raises(lf.LivefitError, match=r"pass it to lf\.sweep"):
        lf.LightningTrainer(Scored(), callbacks=[pruning]).start(points(4))


def test_each_kind_of_failure_is_recorded_and_the_rest_go_on(cluster):
    def make(fault):
        if fault == "pruned":
            raise optuna.TrialPruned("Too wide.")
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        options = {"gpu": {"use_gpu": True}, "metric": {"mode": "max"}}.get(fault, {})
        trainer, train, val = scored(**options)
        if fault == "fit":
            trainer.fit(train, val)
        data = TensorDataset(torch.ones(2, 5), torch.ones(2, 1)) if fault == "shape" else train
        return 0.5 if fault == "score" else (trainer, data, val)

    causes = {
        None: "",
        "pruned": "make() pruned it. Too wide.",
        "crash": "by SIGKILL",
        "gpu": "asks for a GPU",
        "metric": "the same monitor= and mode=",
        "fit": "must not start a run",
        "shape": "shapes cannot be multiplied",
        "score": "gave a float",
    }
    table = (grid := lf.grid(make, fault=list(causes), parallel=1).wait(120)).table()
    assert "shapes cannot" in grid.trial(6).status.cause
    with pytest.raises(lf.LivefitError, match="no run of trial 1: it is pruned"):
        grid.trial(1)
    with pytest.warns(UserWarning, match=r"runs\[1\] is trial-4"):
        grid.runs[1]
    assert list(table.state) == ["finished", "pruned", *["failed"] * 6]
    for cause, expected in zip(table.cause, causes.values(), strict=True):
        assert expected in cause


def test_it_stops_when_the_first_few_fail_and_shows_the_line(cluster):
    def make(trial):
        return Path("labels.txt").read_text()

    search = lf.sweep(make, 50, parallel=1)
    with pytest.raises(lf.LivefitError, match=r"(?s)5 trials failed.*labels.txt.*return Path"):
        search.wait(60)
    assert (search.state, search.best, len(search.study.trials)) == ("failed", None, 5)

    class Broken(optuna.samplers.RandomSampler):
        def sample_independent(self, *arguments):
            raise ImportError("No module named 'cmaes'")

    with pytest.raises(lf.LivefitError, match="Its sampler, Broken, failed: ImportError"):
        lf.sweep(by_level, 9, sampler=Broken()).wait(60)

    unscored = lf.sweep(lambda trial: (lf.LightningTrainer(Regressor()), points(2)), 1)
    with pytest.raises(lf.LivefitError, match="finished without a score"):
        unscored.wait(60)


def test_a_trial_keeps_its_score_if_it_fails_later_and_one_of_nan_is_told_so(cluster):
    class Breaks(Callback):
        def on_train_epoch_start(self, trainer, module):
            assert trainer.current_epoch == 0, "a bug"

    def make(level):
        return scored(float(level), callbacks=[Breaks()] * (level == "0"))

    grid = lf.grid(make, level=["5", "0", "nan"], parallel=1).wait(120)
    table = grid.table()
    assert list(table.state) == ["finished", "failed", "failed"]
    assert (table.cost.idxmin(), grid.best, grid.best.best.value) == (1, grid.trial(1), 1)
    assert grid.best.model().level == 0
    card = shown(SweepView(grid))
    assert (card._part.state["best"], card._still().table[1][:2]) == (1, ["1", "failed"])
    assert table.cause[2].startswith("Its cost was NaN or infinite at every validation.")


def test_a_search_that_repeats_a_seed_counts_it_once(cluster):
    def make(trial):
        return scored(trial.suggest_int("seed", 0, 1))

    search = lf.sweep(make, 5, parallel=1, pruner=False).wait(120)
    assert list(search.summary().iloc[0]) == pytest.approx([1, 0.5**0.5, 2])
    means = lf.compare(search, over="seed").table()
    assert [*zip(means["count"], means["best cost"], strict=True)] == [(2, 1)]


def test_a_sampler_may_end_the_sweep(cluster):
    sampler = optuna.samplers.GridSampler({"level": [0.1, 0.2]})
    search = lf.sweep(by_level, 9, sampler=sampler, parallel=1, pruner=False).wait(120)
    assert sorted(search.table().level) == [0.1, 0.2]
    assert "tried everything" in search.status.cause


def test_large_arrays_and_weights_are_stored_once_but_a_changed_one_is_its_own(cluster):
    data = points(400_000)
    frozen = torch.nn.Linear(1000, 1000).requires_grad_(False)

    def make(number):
        data.tensors[0][7, 0] = number // 2  # no sample of the array would notice this
        trainer, _, val = scored(limit_train_batches=2, max_epochs=1, shuffle=False, batch_size=8)
        trainer.model.frozen = frozen
        return trainer, data, val

    grid = lf.grid(make, number=[0, 1, 2]).wait(120)
    first, same, other = grid.runs
    assert_same_weights(first.model(), same.model())
    assert_same_weights(first.model().frozen, frozen)
    assert not torch.equal(first.model().net[0].weight, other.model().net[0].weight)
    assert disk_use(other.path / "job").own < data.tensors[0].nbytes + 100_000
    for run in (first, same):
        job = disk_use(run.path / "job")
        assert job.own < 100_000 < 10_000_000 < job.shared
    files = [map(Path.stat, run.path.glob("job/*.npy")) for run in grid.runs]
    links = [sorted(each.st_ino for each in own if each.st_size > 2**20) for own in files]
    assert links[0] == links[1]
    assert len({*links[0]} - {*links[2]}) == 1


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (lambda: lf.sweep(by_level), "a budget"),
        (lambda: lf.sweep(by_level, 0), "trials must be a whole number"),
        (lambda: lf.sweep(by_level, max_time="1h"), "seconds or a timedelta"),
        (lambda: lf.sweep(lambda: 0, 1), "must take one trial"),
        (lambda: lf.sweep(by_level, 1, pruner="median"), "MedianPruner"),
        (lambda: lf.sweep(by_level, 1, sampler=optuna.samplers.TPESampler), "RandomSampler"),
        (lambda: lf.grid(scored, level="abc"), "level=['abc']"),
        (lambda: lf.grid(scored, level=[1, 1.0]), "values that differ"),
        (lambda: lf.grid(scored, seed=[0.5]), "seed must be a whole number"),
        (lambda: lf.grid(scored, name=["a"], level=[1]), "grid's own name"),
        (lambda: lf.grid(by_level, level=[1]), "by keyword"),
        (lambda: lf.grid(scored, a=range(1000), b=range(1000)), "at most 100,000"),
        (
            lambda: (lambda lines: lf.sweep(lambda trial: lines, 1))(each for each in ()),
            "It is in the variable lines",
        ),
        (lambda: lf.open_sweep("nowhere"), "is no sweep"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(start, words, tmp_path):
    with pytest.raises(lf.LivefitError) as refusal:
        start()
    assert words in str(refusal.value)
    assert not list(tmp_path.glob("runs/*"))


def test_a_trial_with_another_metric_is_stopped_once_and_for_good(cluster):
    def make(mode):
        return scored(mode=mode, **({"max_epochs": -1} if mode == "max" else {}))

    grid = lf.grid(make, mode=["min", "max"], parallel=1).wait(60)
    assert list(grid.table().state) == ["finished", "failed"]
    assert len(grid.trial(1)._directory.attempts()) == 1
