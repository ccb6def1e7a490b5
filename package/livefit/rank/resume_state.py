"""What a checkpoint holds under "livefit", so that training goes on exactly where it was."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import Field, model_validator
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from livefit.records import Record
from livefit.runs.upgrade import upgraded_resume_state

MetricStates = dict[str, tuple[int, dict[str, object]]]
"""For each torchmetrics object, by its name: the number of its updates, and its state."""


class LoggedSum(TypedDict):
    """What `self.log` has gathered under one key. A torchmetrics object has no `sum`."""

    key: str
    options: dict[str, object]
    sync: bool
    sum: Any
    count: Any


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
    epoch_means: list[list[LoggedSum]] = field(default_factory=list)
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
    metrics: list[MetricStates] = Field(default_factory=list)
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

    _upgraded = model_validator(mode="before")(upgraded_resume_state)


class Checkpoint(TypedDict, total=False):
    """The parts of a Lightning checkpoint that livefit touches. Hooks may add any others."""

    state_dict: Any
    hyper_parameters: Any
    callbacks: dict[str, object]
    optimizer_states: list[Any]
    lr_schedulers: list[Any]
    loops: Any
    livefit: Any
    """The fields of a `ResumeState`, of which final weights have only a few."""
    livefit_frozen: dict[str, list[Any]]
    livefit_loss: Any


class Origin(TypedDict):
    """The fields of a `ResumeState` that say which code it comes from."""

    code: int
    code_changes: int
    optimizers: str
