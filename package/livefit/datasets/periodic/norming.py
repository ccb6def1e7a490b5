"""Finding a field's norm by its name, and applying or undoing it."""

import inspect
import pkgutil
from collections.abc import Callable
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from livefit import norms
from livefit.errors import DataError, OptionError

Norm = Callable[..., Any]

_BUILT_IN = [f"livefit.norms.{name}" for name in norms.__all__]
# torch's functions have no `undo`, so these names stand for livefit's versions.
_TORCH = {f"torch.{name}": name for name in ("log", "log1p", "exp", "expm1", "asinh")}
_MAP2MAP = {"cosmology.dis": "displacement", "cosmology.vel": "velocity"}


def find_norm(norm: Norm | str | None) -> Norm | None:
    found = _resolve_norm(norm) if isinstance(norm, str) else norm
    if found is not None and not callable(found):
        raise OptionError(f"A norm is a function, its dotted name or None, but got {norm!r:.60}.")
    return found


def apply_norm(norm: Norm | None, field: Tensor, *, undo: bool = False) -> Tensor:
    """Apply or undo a norm. The norm may change `field` in place."""
    if norm is None:
        return field
    name = getattr(norm, "__name__", norm)
    if undo and not _can_undo(norm):
        raise OptionError(
            f"The norm {name} cannot be undone. Give it an argument undo=False, or use one of "
            "livefit.norms."
        )
    result = norm(field, undo=True) if undo else norm(field)
    normed = field if result is None else torch.as_tensor(result, dtype=field.dtype)
    if normed.shape != field.shape:
        raise DataError(
            f"The norm {name} turned a field of shape {tuple(field.shape)} into "
            f"{tuple(normed.shape)}. Make it return the same shape, or work in place."
        )
    return normed


def _resolve_norm(name: str) -> Any:
    if name in _TORCH:
        return getattr(norms, _TORCH[name])
    if name in _MAP2MAP and getattr(find_spec("cosmology"), "origin", None) is None:
        return getattr(norms, _MAP2MAP[name])
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        close = get_close_matches(f"livefit.norms.{name.rpartition('.')[2]}", _BUILT_IN, 1, 0.9)
        advice = f"Did you mean {close[0]}?" if close else f"Built in are {', '.join(_BUILT_IN)}."
        raise OptionError(f"The norm {name!r} cannot be found ({error}). {advice}") from error


def _can_undo(norm: Norm) -> bool:
    try:
        return "undo" in inspect.signature(norm).parameters
    except ValueError:  # a function written in C has no signature
        return False
