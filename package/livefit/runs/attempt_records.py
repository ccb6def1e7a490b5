"""What the files of an attempt hold. docs/reference/formats.md says who writes each."""

import time
from dataclasses import replace
from typing import Literal

from pydantic import Field, model_validator

from livefit.records import Record
from livefit.runs.processes import ProcessId
from livefit.runs.state import Reason, State, Status
from livefit.runs.upgrade import upgraded_outcome, upgraded_request

SILENT_SECONDS = 10


class Environment(Record):
    python: str
    prefix: str
    versions: dict[str, str]


class Placement(Record):
    """Where a rank runs: a Dask worker, and one of its GPUs if it has any."""

    host: str
    worker: ProcessId
    cluster: ProcessId | None
    """The host process, if this is the local cluster."""
    name: str = ""
    address: str = ""
    ip: str = ""
    environment: Environment | None = None
    cores: int | None = None
    """The worker's threads. The local cluster has None, and shares out the caller's."""
    threads: int | None = None
    """This rank's share of `cores`."""
    gpu: str = ""
    """An entry for CUDA_VISIBLE_DEVICES."""
    gpu_name: str = ""
    device: str = ""
    """In the caller, torch's name for the device, which may be of any kind."""
    fault: str = ""
    """Why the worker's GPUs do not work."""
    runs: int = 0
    """How many runs were training or queued there when it was chosen."""
    beside: float | None = None
    """The time of a live run's request, if this rank shares that run's place in the queue."""


class Request(Record):
    ranks: list[Placement] = Field(min_length=1)
    gpu: bool
    first_command: int
    """The commands before this one were meant for earlier attempts."""
    time: float
    restarts: int = 0
    in_caller: bool = False
    """Whether the user's own process trains, and stands in for every worker."""
    sweep: str = ""
    """The sweep that placed it. Its trials may share a device, as it counts them itself."""

    _upgraded = model_validator(mode="before")(upgraded_request)


class Usage(Record):
    load: float | None = None
    memory: int | None = None
    memory_total: int | None = None


class RankClaim(Record):
    """Which worker has taken a rank, and what the rank is doing."""

    worker: ProcessId
    phase: Literal["waiting", "holding", "training"]
    """A rank waits in its worker's queue, and then holds the worker until its peers are ready."""
    thread: ProcessId | None = None
    folder: str | None = None
    behind: str = ""
    behind_folder: str = ""
    pid: int | None = None
    began: float = 0
    stalled: bool = False
    usage: Usage | None = None


class Ports(Record):
    """Where rank 0 listens for the other ranks."""

    port: int
    link: int


class Outcome(Record):
    state: State
    cause: str
    traceback: str = ""
    step: int | None = None
    """Where a rank failed, which may be later than its last report."""
    time: float = 0
    reason: Reason = None
    rank: int | None = None
    """The rank whose error it was."""

    _upgraded = model_validator(mode="before")(upgraded_outcome)


class MirrorLink(Record):
    target: str
    host: str
    ip: str
    path: str
    status: Status
    contact: float
    """When the last fetch succeeded."""
    trouble: str = ""
    """Why the last fetch failed."""
    trouble_since: float | None = None
    is_gone: bool = False
    """Whether the scheduler answered, but had no worker left on that machine."""
    lost: bool = False

    def as_last_heard(self) -> Status:
        """A run in a replica goes on training while it is out of touch, so silence is no end."""
        status, silence = self.status, time.time() - self.contact
        if silence < SILENT_SECONDS:
            return status
        cause = f"No word from {self.host} for {silence:.0f} s: "
        cause += self.trouble or "wait(), a dashboard or `livefit watch` fetches the latest"
        if self.lost:
            return replace(status, state=State.LOST, cause=cause, seconds_left=None)
        return replace(status, stalled=True, cause=f"Out of touch; it may be training on. {cause}")
