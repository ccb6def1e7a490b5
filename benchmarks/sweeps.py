"""Sweeps: their overhead against Ray Tune's, how soon they find a good score, and the driver."""

import argparse
import importlib
import os
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lightning as L
import numpy as np
import optuna
import psutil
import torch
from measuring import HERE, show, spread
from torch.utils.data import DataLoader, TensorDataset
from tuning import EPOCHS, SEARCHES, Search, Stopwatch

import livefit as lf
from livefit.rank.setup.cores import usable_cores
from livefit.widgets.sweep_view import SweepView

CORES, SHORT_TRIALS = usable_cores(), 8
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}


def make(search: Search, data: tuple[Any, Any], trial: Any, **options: Any) -> Any:
    options = {"max_epochs": EPOCHS, "monitor": "val_loss", "mode": "min", "threads": 1} | options
    return lf.LightningTrainer(search.model(trial), False, search.batch_size, **options), *data


@contextmanager
def sweeping(*arguments: Any, **options: Any) -> Iterator[lf.Sweep]:
    with TemporaryDirectory() as root:
        sweep = lf.sweep(*arguments, root=root, **options)
        try:
            yield sweep
        finally:
            sweep.stop(timeout=120)


def time_of_first_score(sweep: lf.Sweep) -> float:
    while not any(trial.curve for trial in sweep._standing().trials):
        assert not sweep.state.has_ended, sweep
        time.sleep(0.02)
    return time.time()


def livefit_overhead(search: Search, data: Any, seed: int, log: Path) -> tuple[float, float]:
    short = partial(make, search, data, max_epochs=1, callbacks=[Stopwatch(log)])
    sampler, began = optuna.samplers.RandomSampler(seed), time.time()
    with sweeping(short, SHORT_TRIALS, sampler=sampler, pruner=False) as sweep:
        first = time_of_first_score(sweep)
        sweep.wait()
        return first - began, time.time() - began


def ray_overhead(
    search: Search, data: Any, seed: int, log: Path, reuses: bool
) -> tuple[float, float]:
    from ray import tune

    class Report(L.Callback):
        def on_validation_end(self, trainer: Any, _: Any) -> None:
            if not trainer.sanity_checking:
                tune.report({"val_loss": float(trainer.callback_metrics["val_loss"])})

    class Clock(tune.Callback):
        def on_trial_result(self, *_: Any, **__: Any) -> None:
            results.append(time.time())

    def train(config: dict[str, Any], data: Any) -> None:
        torch.set_num_threads(1)
        trainer = L.Trainer(max_epochs=1, callbacks=[Stopwatch(log), Report()], **QUIET)
        loaders = (
            DataLoader(data[0], search.batch_size, shuffle=True),
            DataLoader(data[1], search.batch_size),
        )
        trainer.fit(search.model(optuna.trial.FixedTrial(config["chosen"])), *loaders)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    chosen = [search.model(trial := study.ask()) and trial.params for _ in range(SHORT_TRIALS)]
    results: list[float] = []
    began = time.time()
    tuner = tune.Tuner(
        tune.with_parameters(train, data=data),
        param_space={"chosen": tune.grid_search(chosen)},
        tune_config=tune.TuneConfig(reuse_actors=reuses, max_concurrent_trials=CORES),
        run_config=tune.RunConfig(storage_path=str(log.parent), callbacks=[Clock()], verbose=0),
    )
    assert not tuner.fit().errors
    return results[0] - began, time.time() - began


@contextmanager
def started(rival: str) -> Iterator[float]:
    """Launch the rival's cluster, and yield the seconds that took. Only one runs at a time."""
    ray = None if rival == "livefit" else importlib.import_module("ray")
    began = time.time()
    if ray is None:
        cluster = lf.Cluster.local(use_gpu=False)
        model, data = lf.Supervised(torch.nn.Linear(1, 1)), TensorDataset(*torch.ones(2, 1, 1))
        with TemporaryDirectory() as root:  # the launch ends when its template has torch
            lf.LightningTrainer(model, root=root).start(data).wait()
    else:
        ray.init(
            num_cpus=CORES, include_dashboard=False, log_to_driver=False, logging_level="ERROR"
        )
    try:
        yield time.time() - began
    finally:
        (ray or cluster).shutdown()


def against_ray(name: str, seeds: int) -> None:
    search = SEARCHES[name]
    data = search.data()
    rivals = {
        "livefit": livefit_overhead,
        "Ray Tune": partial(ray_overhead, reuses=False),
        "Ray Tune, reusing actors": partial(ray_overhead, reuses=True),
    }
    warm, cold, overhead = ({rival: [] for rival in rivals} for _ in range(3))
    for seed in range(seeds):
        for rival, measure in rivals.items():
            with TemporaryDirectory() as folder, started(rival) as launch:
                first, whole = measure(search, data, seed, log := Path(folder, "seconds"))
                training = np.loadtxt(log).sum()
            warm[rival].append(first)
            cold[rival].append(first + launch)
            overhead[rival].append((whole * CORES - training) / SHORT_TRIALS)
    peers = list(rivals)[1:]
    show(f"{name}: core seconds per trial outside training", overhead, dict.fromkeys(peers, "1"))
    show(f"{name}: seconds to the first result", warm, dict.fromkeys(peers, "0.2"))
    show(f"{name}: the same, with the cluster's launch", cold, {})


def busy_shares(sweep: lf.Sweep) -> tuple[float, float]:
    """The shares of the cores' time in which they had a trial, and in which that trained."""
    attempts = [attempt for run in sweep.runs for attempt in run._directory.attempts()]
    spans = [(each.rank(0).began, each.outcome.time) for each in attempts if each.rank(0).began]
    whole = CORES * (max(end for _, end in spans) - sweep._directory.manifest.created)
    return sum(end - start for start, end in spans) / whole, sweep.table().seconds.sum() / whole


def against_random(name: str, seeds: int) -> None:
    search = SEARCHES[name]
    maker = partial(make, search, search.data())
    ratios, busy = [], []
    for seed in range(seeds):
        began, at_random = time.time(), optuna.samplers.RandomSampler(1000 + seed)
        with sweeping(maker, 30, sampler=at_random, pruner=False, seed=seed) as plain:
            theirs, whole = plain.wait().best.best.value, time.time() - began
        deadline = time.time() + whole / 3
        with sweeping(maker, max_time=whole, seed=seed) as sweep:
            load = psutil.cpu_percent(deadline - time.time()) / 100
            ours = min(value for trial in sweep._standing().trials for value in trial.curve)
            sweep.stop(timeout=120)
            ratios.append(ours / theirs)
            busy.append((load, *busy_shares(sweep)))
            print(f"Seed {seed}: {ours:.4g}, against {theirs:.4g} in {whole:.0f} s; {sweep}")
    close = sum(each <= 1.02 for each in ratios)
    print(f"{name}: in a third of the time, {spread(ratios, '.3f')} of the best of 30 at random.")
    print(f"  That is within 2% for {close} of {seeds} seeds; target 4 of 5.")
    loads, held, training = zip(*busy, strict=True)
    print(f"  The cores' load is {spread(loads, '.0%')}.")
    print(f"  Cores have a trial {spread(held, '.0%')} of the time; target 90%.")
    print(f"  They train or validate {spread(training, '.0%')} of the time.", flush=True)


def time_the_view(sweep: lf.Sweep) -> None:
    began = time.perf_counter()
    view = SweepView(lf.open_sweep(sweep.path))
    assert view.widget
    opening, refresh = time.perf_counter() - began, min(timeit.repeat(view._refresh, number=1))
    view._close()
    print(f"The widget of 525 trials opens in {opening:.2f} s, and refreshes in {refresh:.3f} s.")


def driver_cost() -> tuple[float, float]:
    """The driver's CPU milliseconds for each of the 50 trials around the 50th and the 500th."""
    search = SEARCHES["Fashion-MNIST"]
    data = [TensorDataset(*(each[:128].clone() for each in part.tensors)) for part in search.data()]
    with sweeping(partial(make, search, data, max_epochs=3), 525, seed=0) as sweep:
        spent = []
        for trial in (24, 74, 474, 524):
            while not (sweep.path / f"trial-{trial}").exists():
                assert not sweep.state.has_ended, sweep
                time.sleep(0.1)
            driver = psutil.Process(sweep._directory.attempts()[-1].rank(0).pid)
            spent.append(sum(driver.cpu_times()[:2]))
        time_the_view(sweep.wait())
    return 20 * (spent[3] - spent[2]), 20 * (spent[1] - spent[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["ray", "search", "driver"])
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # Ray then stays on loopback and reports nothing, and its workers find these modules.
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    os.environ["PYTHONPATH"] = str(HERE.absolute())
    for name in list(SEARCHES)[:2] if "ray" in given.parts else ():
        against_ray(name, min(given.seeds, 3))
    with started("livefit"):
        for name in SEARCHES if "search" in given.parts else ():
            against_random(name, given.seeds)
        if "driver" in given.parts:
            late, early = driver_cost()
            results = {"trial 500": [late], "trial 50": [early]}
            show("The driver's CPU milliseconds per trial", results, {"trial 50": "2 at most"})
