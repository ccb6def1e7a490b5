"""What a rank trains: the model, the data and Lightning's options."""

import sys
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

from livefit.pickling.picklers import Definitions
from livefit.rank.surroundings import TrainerState
from livefit.runs.plan import Plan

SCORED_DATA = "livefit_scored"
"""The option that asks for each sample's score in place of a fit. None is the run's own data."""


class Manner(NamedTuple):
    """All that a rank does differently for `LightningTrainer` and for `Trainer`."""

    seeds_each_batch: bool
    """Otherwise the job draws Lightning's one stream of numbers, which a resume replays."""
    makes_loaders: bool
    keeps_callers_threads: bool
    """Another number of threads would round differently from Lightning."""
    hands_back_trainer: bool
    """Whether the caller gets the trainer's state and rank 0's exception."""
    adds_nothing: bool
    """Whether its output, its loggers and its checkpoints must be just those of Lightning."""


_OUR_OWN = Manner(
    seeds_each_batch=True,
    makes_loaders=True,
    keeps_callers_threads=False,
    hands_back_trainer=False,
    adds_nothing=False,
)
_LIGHTNINGS = Manner(*(not each for each in _OUR_OWN))


@dataclass(frozen=True)
class Job:
    model: Any
    train_data: Any
    val_data: Any
    """The data of `validate`, `test` and `predict`, too."""
    options: dict[str, Any]
    method: str = "fit"
    """The method of Lightning's trainer to call."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Its other arguments, such as `ckpt_path`."""
    plan: Plan | None = None
    """In a new job, what its model has chosen. The manifest stores it."""
    torch_settings: dict[str, object] = field(default_factory=dict)
    """The caller's global settings of torch, such as the default dtype."""
    start: TrainerState | None = None
    """If the job is to go exactly as in Lightning, where the caller's trainer stood."""
    shared: list[Any] | None = None
    """The objects of which a waiting caller wants to hear how they changed."""
    eval_layers: list[str] = field(default_factory=list)
    """In a loaded job, the layers that train in eval mode."""
    heeds_generator: bool = True
    """Whether a loader's own generator decides its order."""
    definitions: Definitions = field(default_factory=dict)
    """In a loaded job, the classes and functions that cannot be imported."""
    functions: list[Any] = field(default_factory=list)
    """In a loaded job, every function that cannot be imported, methods and lambdas too."""
    compiled: dict[str, dict[str, Any]] = field(default_factory=dict)
    """In a loaded job, the options of the layers that the user has compiled in place, by name."""
    surroundings: Any = None
    """In a loaded job, the caller's set-up of logging and warnings, and its modules' values."""
    trainer: Any = None
    """In a loaded job, the uninitialised object that stands where the caller's trainer stood."""

    @property
    def manner(self) -> Manner:
        return _OUR_OWN if self.start is None else _LIGHTNINGS

    def install_definitions(self) -> None:
        """Make the definitions importable by name, since Lightning drops what it cannot pickle."""
        modules: dict[str, ModuleType] = {}
        for (module, name), definition in self.definitions.items():
            if name.isidentifier() and (module == "__main__" or module not in sys.modules):
                setattr(modules.setdefault(module, ModuleType(module)), name, definition)
        sys.modules.update(modules)
