"""What a rank trains: the model, the data and Lightning's options."""

import sys
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from livefit.pickling.picklers import Definitions
from livefit.runs.plan import Plan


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
    torch_settings: dict[str, Any] = field(default_factory=dict)
    """The caller's global settings of torch, such as the default dtype."""
    start: dict[str, Any] | None = None
    """The fields of a `TrainerState`, if the job is to go exactly as in Lightning."""
    shared: list[Any] | None = None
    """The objects of which a waiting caller wants to hear how they changed."""
    eval_layers: list[str] | None = None
    """In a loaded job, the layers that train in eval mode. Format 1 did not store them."""
    definitions: Definitions = field(default_factory=dict)
    """In a loaded job, the classes and functions that cannot be imported."""
    functions: list[Any] = field(default_factory=list)
    """In a loaded job, every function that cannot be imported, methods and lambdas too."""
    compiled: dict[str, dict[str, Any]] = field(default_factory=dict)
    """In a loaded job, the options of the layers that the user has compiled in place, by name."""
    surroundings: dict[str, Any] = field(default_factory=dict)
    """In a loaded job, the caller's set-up of logging and warnings, and its modules' values."""
    trainer: Any = None
    """In a loaded job, the uninitialised object that stands where the caller's trainer stood."""

    @property
    def is_format_1(self) -> bool:
        return self.eval_layers is None

    @property
    def is_like_lightning(self) -> bool:
        return self.start is not None

    def install_definitions(self) -> None:
        """Make the definitions importable by name, since Lightning drops what it cannot pickle."""
        modules: dict[str, ModuleType] = {}
        for (module, name), definition in self.definitions.items():
            if name.isidentifier() and (module == "__main__" or module not in sys.modules):
                setattr(modules.setdefault(module, ModuleType(module)), name, definition)
        sys.modules.update(modules)


def is_stand_in(module: ModuleType) -> bool:
    """Whether `install_definitions` made it. The caller's module of that name may differ."""
    return module.__spec__ is None and not hasattr(module, "__file__")
