"""Calling the optional `livefit_*` methods through which models and datasets reach the core.

docs/reference/hooks.md lists them. livefit's own classes use the same hooks as a user's.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict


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


class Axes(TypedDict):
    """The axes of a dataset's batches, as `livefit_axes` tells them."""

    names: list[str]
    patch: Sequence[int]
    whole_traces: NotRequired[bool]


class Cutting(NamedTuple):
    """How a dataset cuts its arrays into samples, as `livefit_cutting` tells it to a model."""

    space: tuple[int, ...]
    """The size of a section or volume."""
    shape: tuple[int, ...]
    """The size of a sample."""
    is_open: bool
    """Whether the user has left that size open."""
    time_axis: int
    rare: bool | None
    augments: bool
    recut: Callable[..., Any]
    """From a plan's `patch`, `rare` and `zoom`, as keywords, to the same samples cut that way."""
    held_out: Callable[[Geometry | None, bool], Any]
    """From a model's geometry, and whether gaps are to be NaN, to the windows of `predict`."""


class Facts(NamedTuple):
    """What `livefit_facts` tells of a dataset's samples."""

    mapping: Sequence[tuple[Any, int | None]] = ()
    """Pairs of a value or colour in its masks and the class of that."""
    unlabelled: float | None = None
    largest_batch: int | None = None


class OnDevice(NamedTuple):
    """All the inputs and targets of a dataset, each of shape (sections, channels, *space)."""

    pair: Sequence[Any]
    verdicts: dict[str, bool]
    """Here a model keeps what it has found out about them."""


class Resident(list[Any]):
    """A batch that was cut on the device."""

    source: OnDevice


def call_hook(owner: Any, name: str, *arguments: Any, default: Any = None) -> Any:
    """The hook is looked up on the class, so a wrapper that forwards attributes inherits none."""
    if getattr(type(owner), f"livefit_{name}", None) is None:
        return default
    return getattr(owner, f"livefit_{name}")(*arguments)
