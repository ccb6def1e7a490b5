"""Optuna's Lightning callback, whose trial would be only a copy in a rank."""

import sys
from typing import Any

from livefit.errors import OptionError
from livefit.rank.job import Job
from livefit.rank.trainer_setup import listed


def pruning_callbacks(job: Job) -> list[Any]:
    module = sys.modules.get("optuna_integration.pytorch_lightning")
    kind = getattr(module, "PyTorchLightningPruningCallback", ())
    return [each for each in listed(job.options.get("callbacks")) if isinstance(each, kind)]


def refuse_pruning_callback(job: Job) -> None:
    if pruning_callbacks(job):
        raise OptionError(
            "PyTorchLightningPruningCallback cannot reach your study from the training process. "
            "Let your objective return (trainer, train, val) instead of calling fit(), and pass "
            "it to lf.sweep(objective, trials, pruner=...), which prunes the trials itself."
        )
