"""Building a checked config's data, model and trainer, or its sweep. This imports torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule

import livefit as lf
from livefit.cli.config.checking import Checker, Values
from livefit.cli.config.model import KINDS, LOSSES, usual_loss
from livefit.cli.config.plan import Plan, check_config
from livefit.cli.config.reading import STORED_NAME
from livefit.cli.config.sweep import SweepPlan, with_values
from livefit.files import write_json
from livefit.imports import trial_folder
from livefit.models.optimizers import checked_optimizer


@dataclass(frozen=True)
class Experiment:
    config: Values
    model: Any
    train_data: Any
    val_data: Any

    def trainer(self, cluster: Any, resume: bool = False) -> Any:
        shared = {name: self.config[name] for name in ("name", "root", "seed", "precision")}
        shared["resume"] = resume
        return lf.LightningTrainer(self.model, cluster=cluster, **shared, **self.config["trainer"])

    def start(self, cluster: Any, resume: bool = False) -> Any:
        return self._noted(self.trainer(cluster, resume).start(self.train_data, self.val_data))

    def finish(self, cluster: Any) -> Any:
        """Start or continue the run of this name, and return only once it has finished."""
        return self.trainer(cluster, True)._fit(self.train_data, self.val_data, self._noted)

    def _noted(self, run: Any) -> Any:
        write_json(run.path / STORED_NAME, self.config, sync=True)
        return run


def build_experiment(plan: Plan) -> Experiment:
    """Build what `plan` describes. Raise at once all the mistakes that only building finds."""
    config, checker = plan.config, Checker(Path.cwd())
    parts, network = (None, None), None
    with checker.trying("data"):
        parts = _split(plan.data.build(), config["split"], config["seed"])
    options = dict(config["optimizer"])
    arguments = {"learning_rate": options.pop("learning_rate"), "loss_fn": _loss(config)}
    with checker.trying("optimizer"):
        arguments["optimizer"] = checked_optimizer(options if options["kind"] else None)
    with checker.trying("model"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(config["seed"] % 2**63)
        shape = dict(config["model"])
        network = getattr(lf, KINDS[shape.pop("kind")])(**shape, **arguments)
    with checker.trying("trainer"):
        lf.LightningTrainer(LightningModule(), **config["trainer"])
    checker.raise_mistakes(plan.source)
    return Experiment(config, network, *parts)


def _split(dataset: Any, split: Values, seed: int) -> tuple[Any, Any]:
    dataset[0]  # a norm that fails should fail here, and not in the run
    if not (split.get("folds") or split["val"]):
        return dataset, None
    return lf.split(dataset, **split, seed=seed if split["shuffle"] else 0)


def _loss(config: Values) -> torch.nn.Module | None:
    """Return the loss, or None for the model's own."""
    options = dict(config["loss"])
    kind = options.pop("kind")
    if kind == usual_loss(config["model"]):
        return None
    return getattr(torch.nn, LOSSES[kind][0])(**options)


def start_sweep(plan: SweepPlan, cluster: Any) -> Any:
    import optuna  # a single run need not wait for it

    samplers = {"tpe": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
    pruners: dict[str, Callable[[], Any]] = {
        "halving": partial(optuna.pruners.SuccessiveHalvingPruner, 1, 3),
        "median": optuna.pruners.MedianPruner,
        "hyperband": optuna.pruners.HyperbandPruner,
        "none": lambda: False,
    }
    options, config = plan.options, plan.first.config
    shared = {name: options[name] for name in ("max_time", "parallel", "per_gpu")}
    shared |= {"cluster": cluster, "root": config["root"], "name": config["name"]}
    shared |= {"pruner": pruners[options["pruner"]]()} if options["pruner"] else {}
    make = partial(make_from_config, plan.given, str(plan.folder), options["search"])
    if options["grid"]:
        return lf.grid(make, **shared, **options["grid"])
    seed = config["seed"] % 2**32
    sampler = samplers[options["sampler"]](seed=seed) if options["sampler"] else None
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
