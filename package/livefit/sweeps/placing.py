"""The driver's dealings with the cluster, through the channel to its keeper."""

import math
import os
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from livefit.cluster.worker_info import LOOK_SECONDS
from livefit.errors import ClusterError
from livefit.launch.template import CHANNEL
from livefit.rank.setup.cores import usable_cores
from livefit.runs.sweep_directory import SweepManifest
from livefit.sweeps.slots import Need, Slot, Slots
from livefit.sweeps.trial_run import TrialRun


class KeeperGoneError(Exception):
    """The keeper's Dask worker has ended."""


class Placer:
    def __init__(self, manifest: SweepManifest) -> None:
        self._manifest, self._cores = manifest, usable_cores()
        self._keeper = Connection(int(os.environ.pop(CHANNEL)))
        self._looked_at = -math.inf
        self.problems: list[str] = []
        """Why some workers take no trials."""
        self.hindrance = ""
        """Why a trial fits on none of the workers that have joined so far."""

    @property
    def is_due(self) -> bool:
        return time.monotonic() > self._looked_at + LOOK_SECONDS[not self._manifest.cluster.target]

    def look(self, trials_left: int | None) -> None:
        manifest = self._manifest
        offered, self.problems = self._ask("workers")
        if not offered and self.problems:
            raise ClusterError(f"No worker can train its trials. {self.problems[0]}")
        self._slots = Slots(offered, self._cores, manifest.per_gpu, manifest.parallel, trials_left)
        self._looked_at = time.monotonic()

    def find(self, need: Need, taken: Sequence[Slot]) -> Slot | None:
        """Raise if the need can never be met. Another cluster than the local one may yet grow."""
        self.hindrance = ""
        try:
            return self._slots.find(need, taken)
        except ClusterError as error:
            if not self._manifest.cluster.target:
                raise
            self.hindrance = str(error)
            return None

    def start(self, trial: TrialRun, slot: Slot) -> bool:
        attempts = trial.attempt.number if trial.attempt else 0
        has_started = self._ask("start", trial.number, attempts, slot)
        trial.look_again()
        if not has_started:
            self._looked_at = -math.inf
        return (trial.attempt.number if trial.attempt else 0) > attempts

    def _ask(self, name: str, *arguments: Any) -> Any:
        try:
            self._keeper.send((name, arguments))
            value, error = self._keeper.recv()
        except (EOFError, OSError):
            raise KeeperGoneError from None
        if error:
            raise error
        return value
