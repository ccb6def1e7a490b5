"""Calling the optional `livefit_*` methods through which models and datasets reach the core.

docs/hooks.md lists them. livefit's own classes use the same hooks that a user's class can.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Source(NamedTuple):
    """What a model may know of one loader, in `livefit_prepare`."""

    samples: Any
    """Its dataset, with samples as the model gets them, or None if it shows none."""
    collate_fn: Callable[..., Any] | None


class Geometry(NamedTuple):
    """What a model takes, as `livefit_geometry` tells it to `predict`."""

    dims: int
    channels: int | None
    halo: Sequence[int] | None = None
    """How far an output depends on the input along each axis, or None if there is no limit."""
    alignment: Sequence[int] | None = None
    """Tiles begin at multiples of these, so that pooling groups the same samples."""
    spans_traces: bool = False
    """Whether the model must see all of its time axis at once."""
    context: Sequence[int] | None = None
    """Without a halo, how much around a tile is enough, so that tiles need not be blended."""


class Cutting(NamedTuple):
    """How a dataset cuts its arrays into samples, as `livefit_cutting` tells it to a plan."""

    space: tuple[int, ...]
    """The size of a section or volume."""
    shape: tuple[int, ...]
    """The size of a sample."""
    is_open: bool
    """Whether the user has left that size open."""
    time_axis: int
    rare: bool | None
    augments: bool


def call_hook(owner: Any, name: str, *arguments: Any, default: Any = None) -> Any:
    """The hook is looked up on the class, so a wrapper that forwards attributes inherits none."""
    if getattr(type(owner), f"livefit_{name}", None) is None:
        return default
    return getattr(owner, f"livefit_{name}")(*arguments)
