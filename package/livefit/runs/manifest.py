"""The content of `run.json`, which describes a run without unpickling its job."""

from typing import Any, Literal

from pydantic import Field

from livefit.caller import Caller
from livefit.lightning_packages import LIGHTNING
from livefit.records import Record
from livefit.runs.plan import Plan
from livefit.runs.settings import Settings

Front = Literal["LightningTrainer", "Trainer", "Watch", "CSVLogger", "TensorBoard"]
WATCHED_ONLY = (
    "A plain Lightning trainer made this run, so livefit has neither its job nor its checkpoints. "
    "Use that trainer's own checkpoints, or train with livefit.Trainer."
)
RateChange = tuple[int, float | None]
"""A step, and the learning rate that was held after it. None gives it back to the model."""


class Parent(Record):
    path: str
    step: int


class ModelSummary(Record):
    name: str = Field(alias="class")
    arguments: dict[str, Any] | None
    """What builds the model again, if it is one of livefit's own."""
    loss: Any = None


class ClusterChoice(Record):
    """What finds the run's cluster again. It holds no secret."""

    target: str | None = None
    """The scheduler's address or file. Without one, the other fields choose a local cluster."""
    n_workers: int | None = None
    cpu_only: bool = False
    dashboard: bool = False


class UsersLoader(Record):
    """What is noted if the training data is a loader or a data module."""

    is_fixed: bool
    """Whether livefit cannot change its batch size."""
    val_batch_size: int


class TrialOrigin(Record):
    number: int
    parameters: dict[str, Any]
    settings: Settings
    """As `make` gave them, to tell a later change."""


class Manifest(Record):
    name: str
    parent: Parent | None
    model: ModelSummary
    hyperparameters: dict[str, Any]
    axes: Any
    """What the dataset's `livefit_axes` gave."""
    mapping: list[Any] = Field(default_factory=list)
    """Each value or colour of the masks that it trains on, with its class."""
    samples: int | None
    settings: Settings
    options: dict[str, Any]
    """A summary of the options that go to Lightning."""
    cluster: ClusterChoice
    caller: Caller
    format: int
    livefit: str
    created: float
    loader: UsersLoader | None = None
    typed_rate: float | None = None
    """A learning rate that was typed into the dashboard, and written to the model."""
    earlier_rates: list[RateChange] = Field(default_factory=list)
    """In a fork, the changes that were made to the runs that it came from."""
    earlier_values: list[tuple[int, dict[str, Any]]] = Field(default_factory=list)
    """The same for the values that `set` changed."""
    changed_data: str = ""
    package: str = LIGHTNING
    """Which of Lightning's two packages the job's classes come from."""
    front: Front = "LightningTrainer"
    """The class that made the run."""
    plan: Plan | None = None
    trial: TrialOrigin | None = None
    """What a sweep chose for this run."""
    identity: dict[str, str] = Field(default_factory=dict)
    """With `resume=True`, what tells its data, its layers and their attributes from others."""

    @property
    def is_watched(self) -> bool:
        """Whether another trainer made it, so that it has no job and no checkpoints."""
        return self.front == "Watch" or self.is_foreign

    @property
    def is_foreign(self) -> bool:
        """Whether it stands for another tool's logs, and is stored nowhere."""
        return self.front in ("CSVLogger", "TensorBoard")

    @property
    def fails_on_nan(self) -> bool:
        """Otherwise training goes on with a loss that is not finite, as it does in Lightning."""
        return self.front == "LightningTrainer" or self.settings.max_rewinds > 0
