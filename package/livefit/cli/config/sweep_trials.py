"""Starting the sweep that a config describes, and making its trials. This imports torch."""

from functools import partial
from pathlib import Path
from typing import Any

import optuna

import livefit as lf
from livefit.cli.config.checking import Values
from livefit.cli.config.experiment import build_experiment
from livefit.cli.config.plan import check_config
from livefit.cli.config.reading import STORED_NAME
from livefit.cli.config.sweep import SweepPlan, with_values
from livefit.files import write_json
from livefit.imports import trial_folder

_SAMPLERS = {"tpe": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
_PRUNERS: dict[str, Any] = {
    "halving": partial(optuna.pruners.SuccessiveHalvingPruner, 1, 3),
    "median": optuna.pruners.MedianPruner,
    "hyperband": optuna.pruners.HyperbandPruner,
    "none": lambda: False,
}


def start_sweep(plan: SweepPlan, cluster: Any) -> Any:
    options, config = plan.options, plan.first.config
    shared = {name: options[name] for name in ("max_time", "parallel", "per_gpu")}
    shared |= {"cluster": cluster, "root": config["root"], "name": config["name"]}
    shared |= {"pruner": _PRUNERS[options["pruner"]]()} if options["pruner"] else {}
    make = partial(make_from_config, plan.given, str(plan.folder), options["search"])
    if options["grid"]:
        return lf.grid(make, **shared, **options["grid"])
    seed = config["seed"] % 2**32
    sampler = _SAMPLERS[options["sampler"]](seed=seed) if options["sampler"] else None
    return lf.sweep(make, options["trials"], sampler=sampler, seed=seed, **shared)


def make_from_config(
    given: Values, folder: str, space: Values, trial: Any = None, /, **chosen: Any
) -> Any:
    for place, values in space.items():
        if isinstance(values, list):
            chosen[place] = trial.suggest_categorical(place, values)
        else:
            suggest = trial.suggest_int if type(values["low"]) is int else trial.suggest_float
            chosen[place] = suggest(place, **values)
    config = with_values(given, chosen) | {"name": None}
    experiment = build_experiment(check_config(config, Path(folder), "this trial's config"))
    if run := trial_folder():
        write_json(run / STORED_NAME, experiment.config, sync=True)
    return experiment.trainer(None), experiment.train_data, experiment.val_data
