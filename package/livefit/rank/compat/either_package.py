"""A trainer that is one of `lightning` or of `pytorch_lightning`, as its model turns out to need.

A module checks its trainer's class, and a trainer its module's, so the loops must be of the
module's package. The two packages hold the same code, so an object can change sides.
"""

from enum import Enum
from functools import cache
from typing import Any

import lightning.pytorch as lightning

from livefit.lightning_packages import (
    LIGHTNING,
    PYTORCH_LIGHTNING,
    class_in,
    in_lightning,
    is_a,
    twin_class,
)


class _Made(lightning.Trainer):
    """It ends the chain of constructors, since that of `pytorch_lightning` has done the work."""

    def __init__(self) -> None:
        pass


def move_to_package(trainer: Any, package: str) -> None:
    """Change the trainer's class, and those of its loops, its strategy and its default parts."""
    given = vars(type(trainer)).get("_as_given", type(trainer))
    kind = given if package == LIGHTNING else _of_pytorch_lightning(given)
    if kind is type(trainer):
        return
    trainer.__class__ = kind
    waiting, met = list(vars(trainer).values()), set()
    while waiting:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += item
        elif id(item) not in met and _is_lightnings_own(item):
            met.add(id(item))
            item.__class__ = twin_class(type(item), package)
            waiting += vars(item).values()


def _is_lightnings_own(item: Any) -> bool:
    is_theirs = in_lightning(type(item).__module__).startswith("lightning.")
    is_given = is_a(item, "LightningModule") or is_a(item, "LightningDataModule")
    return is_theirs and hasattr(item, "__dict__") and not (is_given or isinstance(item, Enum))


@cache
def _of_pytorch_lightning(kind: type) -> type:
    both = type("Trainer", (class_in(PYTORCH_LIGHTNING, "Trainer"), _Made), {})
    return type(kind.__name__, (kind, both), {"_as_given": kind, "__module__": kind.__module__})
