"""The Dask task that starts one rank's process, and watches it to its end."""

import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from distributed import secede

from livefit.cluster.children import Child
from livefit.cluster.mirror.relay import relaying
from livefit.cluster.mirror.replicas import Seat
from livefit.cluster.turns import standing_in_line
from livefit.cluster.usage import Meter
from livefit.runs.directory import RunDirectory
from livefit.runs.processes import identify
from livefit.runs.status import State, find_loss

_EXIT_SECONDS = 10  # for a rank that has concluded well, to close its loggers
_THAW_SECONDS = 5


def supervise(seats: list[Seat], number: int, rank: int, variables: dict[str, str]) -> None:
    secede()  # the worker's thread stays free for other tasks
    directory = RunDirectory(Path(seats[rank].path))
    if directory.attempt(number).claim(rank, {"worker": identify(), "phase": "waiting"}):
        with relaying(seats, number, rank):
            _Supervisor(directory, number, rank).run(variables)


class _Supervisor:
    def __init__(self, directory: RunDirectory, attempt: int, rank: int) -> None:
        self.directory, self.attempt, self.rank = directory, directory.attempt(attempt), rank
        self.request = self.attempt.request
        self.gpu: str = self.request["ranks"][rank]["gpu"] if self.request["gpu"] else ""
        self._behind: Path | None = None

    def run(self, variables: dict[str, str]) -> None:
        attempt, name = self.attempt, f"rank-{self.rank}"
        try:
            if not self._wait_for(lambda: self._have_turn(range(self.rank))):
                return
            with standing_in_line(str(attempt.path), self.gpu) as first:
                if not self._wait_for(lambda: self._is_first(Path(first()))):
                    return
                attempt.update_rank(self.rank, phase="holding")
                if self._wait_for(lambda: self._have_turn(range(len(self.request["ranks"])))):
                    self._train(variables)
        except Exception as error:
            cause = f"The worker could not run rank {self.rank}: {error}"
            attempt.conclude(State.FAILED, cause, traceback.format_exc())
        finally:
            attempt.sign_off(name)

    def _is_first(self, first: Path) -> bool:
        """If not, it notes which run it waits for."""
        if first not in (self.attempt.path, self._behind):
            self._behind = first
            self.attempt.update_rank(self.rank, behind=first.parents[1].name)
        return first == self.attempt.path

    def _have_turn(self, ranks: range) -> bool:
        records = map(self.attempt.rank, ranks)
        return all(record and record["phase"] != "waiting" for record in records)

    def _wait_for(self, condition: Callable[[], bool]) -> bool:
        """False if the attempt ends first."""
        start = time.monotonic()
        while not self._is_over():
            if condition():
                return True
            # A stop right after the start still gets its checkpoint, if the ranks are free.
            if time.monotonic() - start > 0.25 and self._stop_is_asked():
                self.attempt.conclude(State.STOPPED, "Stopped while it was queued.")
            time.sleep(0.05)
        return False

    def _is_over(self) -> bool:
        self.attempt.beat(f"rank-{self.rank}")
        if (loss := find_loss(self.attempt)) and self.attempt.outcome is None:
            self.attempt.conclude(State.LOST, loss)
        return self.attempt.outcome is not None

    def _stop_is_asked(self) -> bool:
        return self.directory.commands.has_stop(self.request["first_command"])

    def _train(self, variables: dict[str, str]) -> None:
        variables = {**variables, "CUDA_VISIBLE_DEVICES": self.gpu, "MPLBACKEND": "agg"}
        where = {"path": str(self.directory.path), "number": self.attempt.number, "rank": self.rank}
        child = Child("livefit.rank.process:run_rank", variables, **where)
        try:
            while child.wait(0.02) is None and child.pid is None:
                if self._is_over():
                    return
            self.attempt.update_rank(self.rank, phase="training", pid=child.pid)
            self._watch(child)
        finally:
            child.end()

    def _watch(self, child: Child) -> None:
        stalled, thawing_since = False, None
        meter = Meter(child.pid, self.gpu)
        while (code := child.wait(0.2)) is None:
            if self._is_over():
                outcome = self.attempt.outcome or {}
                if outcome.get("state") in (State.FINISHED, State.STOPPED) and not stalled:
                    with self.attempt.beating(f"rank-{self.rank}"):
                        child.wait(_EXIT_SECONDS)
                return
            if usage := meter.read_if_due():
                with suppress(OSError):  # a full disk is the rank's to report
                    self.attempt.update_rank(self.rank, usage=usage)
            if child.is_frozen != stalled:
                stalled = not stalled
                self.attempt.update_rank(self.rank, stalled=stalled)
            if stalled and self._stop_is_asked():
                child.signal_group(signal.SIGCONT)  # thawed, it can still write its checkpoint
                thawing_since = thawing_since or time.monotonic()
                if time.monotonic() - thawing_since > _THAW_SECONDS:
                    cause = f"Rank {self.rank} stayed frozen, and was ended without a checkpoint."
                    self.attempt.conclude(State.STOPPED, cause)
        if self.attempt.outcome is None:
            self._explain_exit(child, code)

    def _explain_exit(self, child: Child, code: int) -> None:
        who, log = f"Rank {self.rank} (pid {child.pid})", self.directory.log(self.rank)
        if child.is_orphaned:
            cause = f"{who} lost its parent, a helper process of its Dask worker (status {code})."
            self.attempt.conclude(State.LOST, cause)
            return
        if code >= 0:
            self.attempt.conclude(State.FAILED, f"{who} exited with status {code}. See {log}.")
            return
        advice = f"See {log}."
        if -code == signal.SIGKILL:
            advice = "If nobody killed it, memory ran out: use a smaller batch_size or patch."
        self.attempt.conclude(
            State.LOST, f"{who} was ended by {signal.Signals(-code).name}. {advice}"
        )
