"""The user's private folder, and a local cluster's files in it. Defaults fill in old ones."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field

from livefit.files import absolute
from livefit.records import Record
from livefit.runs.processes import ProcessId


class HostPlan(Record):
    """`plan.json`: what the host process is to start, and why."""

    workers: int
    reason: str
    uuids: list[str] = Field(default_factory=list)
    names: dict[str, str] = Field(default_factory=dict)
    """The name of each GPU, by its entry in `uuids`."""
    has_nvml: bool = False
    obstacle: str | None = None
    """The kind of finding that left the cluster without a GPU."""
    signs: list[Any] = Field(default_factory=list)
    """Values that would change if the obstacle were fixed."""
    idle_seconds: float = 900
    no_workers_seconds: float = 25
    """The host exits if killed workers stay dead for so long, and a new host takes over."""
    dashboard: bool = False
    job: str = ""
    container: dict[str, str] | None = None


class HostRecord(Record):
    """`host.json`: how to reach a host process that has started."""

    address: str
    process: ProcessId
    kind: str
    workers: int
    gpus: int
    certificate: str
    key: str
    remark: str = ""
    dashboard: str | None = None


def private_folder(*names: str) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = absolute(os.environ.get("LIVEFIT_HOME") or f"{cache}/livefit")
    for name in names:
        folder /= name
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)  # it holds keys
    return folder
