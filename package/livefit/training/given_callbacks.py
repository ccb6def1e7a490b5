"""The callbacks that the user gave: as they were at first, and those that cannot travel."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from livefit.errors import OptionError
from livefit.rank.job import Job
from livefit.rank.setup.trainer import listed

_AS_GIVEN = "_before_livefit"


@contextmanager
def noting_changes(callbacks: Sequence[Any]) -> Iterator[None]:
    """Remember the attributes that the block replaces with those that a run has ended with."""
    for callback in callbacks:
        _put_back(vars(callback))
    before = [dict(vars(each)) for each in callbacks]
    yield
    for callback, given in zip(callbacks, before, strict=True):
        now = vars(callback)
        taken = {name: e for name, e in now.items() if name not in given or given[name] is not e}
        if taken:
            now[_AS_GIVEN] = given, taken


@contextmanager
def as_given(callbacks: Sequence[Any]) -> Iterator[None]:
    """Hide for a moment the state that an earlier run gave back, so that a new run lacks it."""
    kept = [(vars(each), dict(vars(each))) for each in callbacks if hasattr(each, _AS_GIVEN)]
    try:
        for attributes, _ in kept:
            _put_back(attributes)
        yield
    finally:
        for attributes, before in kept:
            attributes.update(before)


def _put_back(attributes: dict[str, Any]) -> None:
    """Restore the attributes that a run replaced, except those that the user has set since."""
    given, taken = attributes.pop(_AS_GIVEN, ({}, {}))
    for name, value in taken.items():
        if name in attributes and attributes[name] is value:
            del attributes[name]
            attributes.update({name: given[name]} if name in given else {})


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
