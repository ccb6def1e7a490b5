"""Putting newer code into a job that was just loaded, so that all references within it hold."""

from collections.abc import Iterable
from types import FunctionType
from typing import Any

from torch import nn


def redefine(loaded: Iterable[Any], definitions: dict[str, Any]) -> None:
    """Give objects the newer classes of their classes' names, and functions their newer code."""
    for item in loaded:
        old = item if type(item) is FunctionType else type(item)
        new: Any = definitions.get(old.__qualname__) if old.__module__ == "__main__" else None
        if isinstance(new, type) and old is not item and new is not old:
            item.__class__ = new
        elif isinstance(new, FunctionType) and old is item and not new.__closure__:
            item.__globals__.update(new.__globals__)
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                setattr(item, name, getattr(new, name))


def take_place_of(old: Iterable[tuple[str, nn.Module]], new: nn.Module) -> None:
    """Make earlier models' layers into aliases of the new one's, since callbacks may hold them."""
    layers = dict(new.named_modules())
    for name, layer in old:
        if name in layers:
            layer.__class__, layer.__dict__ = type(layers[name]), vars(layers[name])
