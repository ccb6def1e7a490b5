"""What a checkpoint holds under "livefit", so that training goes on exactly where it was."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from livefit.records import Record


@dataclass(frozen=True)
class Position:
    step: int = 0
    epoch: int = 0
    batch: int = 0
    """Batches done in this epoch."""
    validating: bool = False
    """Whether the validation after the last of those batches has yet to run."""
    total_batches: int = 0
    logged_steps: int = 0
    epoch_batches: int | float | None = None
    ranks: int = 1
    metrics: dict[str, float] = field(default_factory=dict)
    """The last value of each metric, for schedulers and callbacks that monitor one."""
    epoch_means: list[list[dict[str, Any]]] = field(default_factory=list)
    """For each rank, its running sums of what training logs with `on_epoch=True`."""
    loaders: list[list[Any]] = field(default_factory=list)
    """For each rank, the states of the loaders that keep their own place."""
    should_stop: bool = False
    """A callback has asked for the end, which waits for the epoch's end or for a minimum."""
    random: list[list[Any]] = field(default_factory=list)
    """For each rank that draws Lightning's random numbers: their state as the epoch began, and now.
    """


class LayerStates(Record):
    """What training depends on, and a `state_dict` leaves out."""

    eval: list[str]
    frozen: list[str]
    tracking: dict[str, bool]
    """`track_running_stats` of each layer that has it."""
    gradients: list[dict[str, Any]]
    """For each rank, the gradients that were accumulated and not yet applied."""
    metrics: list[dict[str, Any]] = Field(default_factory=list)
    """For each rank, the states of its torchmetrics objects."""


class ResumeState(Record):
    position: Position = Position()
    layers: LayerStates | None = None
    gathered: list[Any] = Field(default_factory=list)
    """For each rank, the plain attributes that training has changed."""
    threads: list[int] | None = None
    logged_rows: dict[int, int] = Field(default_factory=dict)
    """How many rows each CSV logger had written, by its place among the loggers."""
    clock: Any = None
    hand_rate: float | None = None
    applied_rate: float | None = None
    overruled_rates: dict[str, float] = Field(default_factory=dict)
    rate_scale: float = 1
    values: dict[str, Any] = Field(default_factory=dict)
    """What `set` holds, by path."""
    attributes: dict[str, Any] = Field(default_factory=dict)
    """What a delivered model must take over the job's own attributes, by path."""
    adopted: list[str] = Field(default_factory=list)
    code: int = 0
    """How many versions of its code the job had."""
    code_changes: int | None = None
    """How many of those came with new classes or a new model. None stands for all."""
    optimizers: str = ""
    """A digest of how that code sets up its optimizers."""
