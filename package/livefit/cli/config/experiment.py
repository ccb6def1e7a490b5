"""Building a checked config's data, model and trainer. This imports torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule

import livefit as lf
from livefit.cli.config.checking import Checker, Values
from livefit.cli.config.model import KINDS, LOSSES, usual_loss
from livefit.cli.config.plan import Plan
from livefit.cli.config.reading import STORED_NAME
from livefit.files import write_json
from livefit.models.optimizers import checked_optimizer


@dataclass(frozen=True)
class Experiment:
    config: Values
    model: Any
    train_data: Any
    val_data: Any

    def trainer(self, cluster: Any) -> Any:
        shared = {name: self.config[name] for name in ("name", "root", "seed", "precision")}
        return lf.LightningTrainer(self.model, cluster=cluster, **shared, **self.config["trainer"])

    def start(self, cluster: Any) -> Any:
        run = self.trainer(cluster).start(self.train_data, self.val_data)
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
    if (kind := options.pop("kind")) == usual_loss(config["model"]):
        return None
    return getattr(torch.nn, LOSSES[kind][0])(**options)
