"""The states of a run, and its status at one moment."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

Reason = Literal["diverged", "pruned", "needs one rank"] | None


class State(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    PAUSED = "paused"
    STOPPED = "stopped"
    FINISHED = "finished"
    FAILED = "failed"
    LOST = "lost"
    READ_ONLY = "read-only"
    """Another tool's logs. They do not say how training stands, so there is no end to wait for."""

    @property
    def has_ended(self) -> bool:
        return self not in (State.QUEUED, State.STARTING, State.RUNNING, State.PAUSED)

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Status:
    state: State
    step: int = 0
    epoch: int = 0
    """Counted from 0, like Lightning's."""
    epochs: int | None = None
    fraction: float | None = None
    seconds: float = 0
    seconds_left: float | None = None
    commands_obeyed: int = 0
    stalled: bool = False
    cause: str = ""
    """Why the run ended, is stalled or waits, or what was unusual about its start."""
    traceback: str = ""
    stop_unanswered: bool = False
    """A stop has waited for 5 s or more. `stop(force=True)` would end the run."""
    epochs_done: float = 0
    """The epochs trained, with the fraction of the current one if its length is known."""
    reason: Reason = None
    """The kind of the `cause`, where a program may want to act on it."""
    failed_rank: int | None = None


@dataclass(frozen=True)
class Rank:
    host: str
    pid: int | None
    device: str
    device_name: str = ""
    load: float | None = None
    """The load of its GPU or of the machine's cores, from 0 to 1. None unless it is training."""
    memory: int | None = None
    """Bytes in use: on its GPU, or by its process."""
    memory_total: int | None = None
